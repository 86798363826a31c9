//! Docker, as far as the agent uses it. No container runs: see [`super::echo`] for what answers.
//!
//! An image whose repository ends in `/missing` cannot be pulled, and one in `/crash` exits at once.

use std::collections::{BTreeMap, BTreeSet};

use agent::cluster::System;
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::SimulatedHost;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Docker {
    pub containers: BTreeMap<String, Container>,
    pub volumes: BTreeSet<String>,
    pub networks: BTreeSet<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Container {
    image: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    devices: Vec<String>,
    ports: Vec<String>,
    /// Each source, by its target.
    mounts: BTreeMap<String, String>,
    /// `None` while it runs.
    exit_code: Option<i32>,
    starts: u32,
}

impl SimulatedHost {
    pub async fn docker(&self, words: &[&str]) -> Result<String> {
        match words {
            ["run", "--detach", rest @ ..] => {
                let at = rest.iter().position(|word| *word == "--").context("no image is named")?;
                let (image, args) = rest[at + 1..].split_first().context("no image is named")?;
                let (name, mut container) = self.read_options(&rest[..at]).await?;
                (container.image, container.args) =
                    (image.to_string(), args.iter().map(ToString::to_string).collect());
                self.write(|disk| disk.docker.create(name, container))??;
            }
            ["compose", "--file", path, "up", "--detach", "--quiet-pull"] => {
                let project = self.read_text(path).await?;
                ensure!(!project.replace("$$", "").contains('$'), "a variable is not set");
                let project = serde_json::from_str(&project.replace("$$", "$"))?;
                self.write(|disk| disk.docker.compose(&project))??;
            }
            _ => return self.write(|disk| disk.docker.command(words))?,
        }
        Ok(String::new())
    }

    async fn read_options(&self, options: &[&str]) -> Result<(String, Container)> {
        let (mut name, mut container) = (String::new(), Container::default());
        for option in options {
            match option.split_once('=').unwrap_or_default() {
                ("--name", value) => name = value.into(),
                ("--env", value) => container.env.extend(pair(value)),
                ("--env-file", path) => {
                    container.env.extend(self.read_text(path).await?.lines().filter_map(pair))
                }
                ("--label", value) => container.labels.extend(pair(value)),
                ("--device", value) => container.devices.push(value.into()),
                ("--publish", value) => container.ports.push(value.into()),
                ("--volume", value) => {
                    let ([source, target] | [source, target, "ro" | "rw"]) =
                        Vec::from_iter(value.split(':'))[..]
                    else {
                        bail!("invalid volume specification: {value}")
                    };
                    container.mounts.insert(target.into(), source.into());
                }
                (
                    "--restart" | "--security-opt" | "--shm-size" | "--memory" | "--cpus"
                    | "--entrypoint",
                    _,
                ) => {}
                _ => bail!("unknown flag: {option}"),
            }
        }
        Ok((name, container))
    }
}

impl Docker {
    /// None comes back by itself, as under podman.
    pub fn lose_power(&mut self) {
        self.containers
            .values_mut()
            .for_each(|container| _ = container.exit_code.get_or_insert(255));
    }

    pub fn listener(&self, port: u16) -> Option<&str> {
        let prefix = format!("127.0.0.1:{port}:");
        let listens = |it: &Container| {
            it.exit_code.is_none() && it.ports.iter().any(|it| it.starts_with(&prefix))
        };
        self.containers
            .iter()
            .find(|(_, container)| listens(container))
            .map(|(name, _)| name.as_str())
    }

    fn command(&mut self, words: &[&str]) -> Result<String> {
        let lines =
            |names: &BTreeSet<String>| names.iter().map(|name| format!("{name}\n")).collect();
        match words {
            ["--version"] => return Ok("Docker version 28.2.2 (simulated)".into()),
            ["ps", "--all", "--quiet", "--filter", filter] => {
                let (label, value) =
                    filter.strip_prefix("label=").and_then(pair).context("invalid filter")?;
                let found =
                    self.containers.iter().filter(|(_, it)| it.labels.get(&label) == Some(&value));
                return Ok(lines(&found.map(|(name, _)| name.clone()).collect()));
            }
            ["container", "inspect", names @ ..] => {
                let found = names.iter().map(|name| Ok(self.container(name)?.inspect(name)));
                return Ok(found.collect::<Result<Value>>()?.to_string());
            }
            ["logs", "--timestamps", "--tail", _, name] => return Ok(self.container(name)?.log()),
            ["volume", "ls", "--format", "{{.Name}}"] => return Ok(lines(&self.volumes)),
            ["network", "ls", "--format", "{{.Name}}"] => return Ok(lines(&self.networks)),
            ["volume", "rm", name] => {
                ensure!(
                    !self.containers.values().any(|it| it.mounts.values().any(|it| it == name)),
                    "volume is in use"
                );
                ensure!(self.volumes.remove(*name), "no such volume: {name}");
            }
            ["network", "rm", name] => {
                ensure!(self.networks.remove(*name), "no such network: {name}")
            }
            ["start", names @ ..] => names.iter().try_for_each(|name| self.start(name))?,
            ["stop", "-t", _, names @ ..] => {
                for name in names {
                    self.container(name)?.exit_code.get_or_insert(0);
                }
            }
            ["rm", "--force", "--volumes", names @ ..] => {
                self.containers.retain(|name, _| !names.contains(&name.as_str()))
            }
            _ => bail!("the simulator does not know the arguments {words:?}"),
        }
        Ok(String::new())
    }

    fn compose(&mut self, project: &Value) -> Result<()> {
        #[derive(Deserialize)]
        struct Service {
            container_name: String,
            image: String,
            #[serde(default)]
            command: Vec<String>,
            environment: BTreeMap<String, String>,
            labels: BTreeMap<String, String>,
            devices: Vec<String>,
            ports: Vec<String>,
            volumes: Vec<Volume>,
        }
        #[derive(Deserialize)]
        struct Volume {
            source: String,
            target: String,
        }

        self.networks.insert(format!(
            "{}_default",
            project["name"].as_str().context("the project has no name")?
        ));
        let mount = |Volume { source, target }| {
            (
                target,
                project["volumes"][&source]["name"].as_str().map_or(source.clone(), str::to_owned),
            )
        };
        for service in BTreeMap::<String, Service>::deserialize(&project["services"])?.into_values()
        {
            let Service {
                container_name,
                image,
                command: args,
                environment: env,
                labels,
                devices,
                ports,
                volumes,
            } = service;
            if self.containers.get(&container_name).is_some_and(|it| it.labels == labels) {
                self.start(&container_name)?;
                continue;
            }
            let mounts = volumes.into_iter().map(mount).collect();
            self.create(
                container_name,
                Container {
                    image,
                    args,
                    env,
                    labels,
                    devices,
                    ports,
                    mounts,
                    ..Container::default()
                },
            )?;
        }
        Ok(())
    }

    fn create(&mut self, name: String, container: Container) -> Result<()> {
        ensure!(
            !container.image.contains("/missing@"),
            "Error response from daemon: manifest for {} not found",
            container.image
        );
        ensure!(
            !self.containers.contains_key(&name),
            "Conflict. The container name {name:?} is already in use"
        );
        self.volumes
            .extend(container.mounts.values().filter(|source| !source.starts_with('/')).cloned());
        self.containers.insert(name.clone(), Container { exit_code: Some(128), ..container });
        self.start(&name)
    }

    fn start(&mut self, name: &str) -> Result<()> {
        for published in self.container(name)?.ports.clone() {
            let port = published.split(':').nth(1).unwrap_or_default().parse()?;
            ensure!(
                self.listener(port).is_none_or(|it| it == name),
                "Bind for {published} failed: port is already allocated"
            );
        }
        let container = self.container(name)?;
        container.starts += u32::from(container.exit_code.is_some());
        container.exit_code = container.image.contains("/crash@").then_some(1);
        Ok(())
    }

    fn container(&mut self, name: &str) -> Result<&mut Container> {
        self.containers.get_mut(name).with_context(|| format!("No such container: {name}"))
    }
}

impl Container {
    fn inspect(&self, name: &str) -> Value {
        let status = if self.exit_code.is_none() { "running" } else { "exited" };
        let state =
            json!({"Status": status, "ExitCode": self.exit_code.unwrap_or(0), "OOMKilled": false});
        json!({"Id": name, "State": state, "Config": {"Image": self.image, "Labels": self.labels}})
    }

    fn log(&self) -> String {
        let end = self.exit_code.map_or("listening".into(), |code| format!("exiting with {code}"));
        format!(
            "2030-01-01T00:00:00.000000000Z simulating {}\n2030-01-01T00:00:01.000000000Z {end}\n",
            self.image
        )
    }
}

fn pair(text: &str) -> Option<(String, String)> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into()))
}
