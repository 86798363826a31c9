//! Docker or podman, through the arguments that both take.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::Duration;

use domain::InstanceId;
use serde::Deserialize;

use super::{
    Container, GENERATION_LABEL, INSTANCE_LABEL, NO_NEW_PRIVILEGES, Renderer, SERVICE_LABEL,
    Storage, Workload, compose, labels, part_name, project_name,
};
use crate::cluster::{Command, Program, System};

const GRACE_SECONDS: &str = "30";
/// A model server's image is tens of gigabytes.
const LONGEST_PULL: Duration = Duration::from_hours(2);

/// The containers of one instance.
pub struct Engine<'a, S> {
    system: &'a S,
    program: Program,
    id: &'a InstanceId,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspection {
    id: String,
    state: State,
    config: Config,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    status: String,
    exit_code: i32,
    #[serde(rename = "OOMKilled")]
    oom_killed: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    labels: BTreeMap<String, String>,
}

impl<'a, S: System> Engine<'a, S> {
    /// Goes by what is installed and not by what answers, so that a slow daemon changes nothing.
    pub async fn find(system: &'a S, id: &'a InstanceId) -> io::Result<Self> {
        for program in [Program::Docker, Program::Podman] {
            match program.with(["--version"]).run(system).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                found => return found.map(|()| Self { system, program, id }),
            }
        }
        Err(io::Error::new(ErrorKind::NotFound, "the node has neither docker nor podman"))
    }

    /// Containers of this generation are kept, as after a reboot.
    pub async fn start(&self, generation: u64, workload: &Workload) -> io::Result<()> {
        let present = self.inspect().await?;
        let is_current = |it: &Inspection| it.label(GENERATION_LABEL) == generation.to_string();
        let is_kept = present.len() == workload.containers.len() && present.iter().all(is_current);
        if !is_kept {
            self.discard(&present).await?;
        }
        match workload.renderer {
            Renderer::Container if is_kept => self.each(&["start"], &present).await,
            // It starts those that are there too, in their order.
            Renderer::Compose => {
                let file = self.file();
                self.system
                    .write_file(&file, &compose::render(self.id, generation, workload))
                    .await?;
                let up = self.program.with([
                    "compose",
                    "--file",
                    &file,
                    "up",
                    "--detach",
                    "--quiet-pull",
                ]);
                self.launch(up, workload).await
            }
            Renderer::Container => {
                for (service, container) in &workload.containers {
                    self.launch(self.prepare(generation, service, container).await?, workload)
                        .await?;
                }
                Ok(())
            }
        }
    }

    pub async fn stop(&self) -> io::Result<()> {
        self.each(&["stop", "-t", GRACE_SECONDS], &self.inspect().await?).await
    }

    pub async fn remove(&self) -> io::Result<()> {
        self.discard(&self.inspect().await?).await?;
        for kind in ["network", "volume"] {
            let listed = self
                .program
                .with([kind, "ls", "--format", "{{.Name}}"])
                .output(self.system)
                .await?;
            for name in listed.lines().filter(|name| name.starts_with(&project_name(self.id))) {
                self.program.with([kind, "rm", name]).slowly().run(self.system).await?;
            }
        }
        Program::Rm.with(["--force", &self.file()]).run(self.system).await
    }

    /// Why the workload does not run, if it does not. What a container prints may be secret, and stays out.
    pub async fn fault(&self, workload: &Workload) -> io::Result<Option<String>> {
        let present = self.inspect().await?;
        Ok(workload.containers.keys().find_map(|service| {
            let Some(found) = present.iter().find(|it| it.label(SERVICE_LABEL) == service) else {
                return Some(format!("the container of {service} was removed on the node"));
            };
            match &found.state {
                State { status, .. } if status == "running" => None,
                State { oom_killed: true, .. } => Some(format!("{service} ran out of memory")),
                State { status, .. } if status == "paused" => {
                    Some(format!("{service} was paused on the node"))
                }
                State { exit_code, .. } => {
                    Some(format!("{service} exited with code {exit_code}; see its logs"))
                }
            }
        }))
    }

    pub async fn logs(&self, service: &str, lines: u32) -> io::Result<String> {
        let (name, count) = (part_name(self.id, service), lines.to_string());
        let output = self
            .system
            .execute(&self.program.with(["logs", "--timestamps", "--tail", &count, &name]))
            .await?;
        if !output.success {
            return Err(output.failure(self.program));
        }
        let mut lines = Vec::from_iter(output.stdout.lines().chain(output.stderr.lines()));
        lines.sort_by_key(|line| line.split(' ').next());
        Ok(lines.into_iter().flat_map(|line| [line, "\n"]).collect())
    }

    /// An engine quotes what it refuses, so secrets are taken out of that before it is cut to size.
    async fn launch(&self, command: Command, workload: &Workload) -> io::Result<()> {
        let mut output = self.system.execute(&Command { limit: LONGEST_PULL, ..command }).await?;
        for secret in workload.containers.values().flat_map(|it| it.secret_env.values()) {
            for spelling in [&secret.replace('$', "$$"), secret] {
                output.stderr = output.stderr.replace(spelling, "(not shown)");
            }
        }
        if output.success { Ok(()) } else { Err(output.failure(self.program)) }
    }

    /// Writes the container's secrets, and gives the command that runs it.
    async fn prepare(
        &self,
        generation: u64,
        service: &str,
        container: &Container,
    ) -> io::Result<Command> {
        if container.secret_env.values().any(|value| value.contains(['\n', '\r'])) {
            return Err(io::Error::other("a secret has a line break"));
        }
        let secrets: String =
            container.secret_env.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        self.system.write_file(&self.file(), &secrets).await?;

        let option = |name: &str, value: String| format!("--{name}={value}");
        let pair = |(name, value)| format!("{name}={value}");
        let mount = |(target, storage): (&String, &Storage)| match storage {
            Storage::Local(name) => {
                option("volume", format!("{}:{target}", part_name(self.id, name)))
            }
            Storage::Shared { mount_point, read_only } => option(
                "volume",
                format!("{mount_point}:{target}:{}", if *read_only { "ro" } else { "rw" }),
            ),
        };
        let run = (self.program.with(["run", "--detach"]))
            .and([option("name", part_name(self.id, service)), option("env-file", self.file())])
            .and([
                option("restart", container.restart_policy().into()),
                option("security-opt", NO_NEW_PRIVILEGES.into()),
            ])
            .and(
                labels(self.id, generation, service)
                    .map(|(name, value)| option("label", format!("{name}={value}"))),
            )
            .and(container.plain_env().map(|it| option("env", pair(it))))
            .and(container.devices().map(|it| option("device", it)))
            .and(container.published().map(|it| option("publish", it)))
            .and(container.storage.iter().map(mount))
            .and(container.shared_memory_mb.map(|it| option("shm-size", format!("{it}m"))))
            .and(container.memory_mb.map(|it| option("memory", format!("{it}m"))))
            .and(container.cpus.map(|it| option("cpus", it.to_string())))
            .and(container.entrypoint.clone().map(|it| option("entrypoint", it)))
            // The engine reads no option after this.
            .and(["--", &container.image])
            .and(&container.args);
        Ok(run)
    }

    async fn discard(&self, containers: &[Inspection]) -> io::Result<()> {
        self.each(&["stop", "-t", GRACE_SECONDS], containers).await?;
        self.each(&["rm", "--force", "--volumes"], containers).await
    }

    async fn each(&self, action: &[&str], containers: &[Inspection]) -> io::Result<()> {
        if containers.is_empty() {
            return Ok(());
        }
        let command =
            self.program.with(action.iter().copied()).and(containers.iter().map(|it| &it.id));
        command.slowly().run(self.system).await
    }

    async fn inspect(&self) -> io::Result<Vec<Inspection>> {
        let filter = format!("label={INSTANCE_LABEL}={}", self.id);
        let ids = self
            .program
            .with(["ps", "--all", "--quiet", "--filter", &filter])
            .output(self.system)
            .await?;
        if ids.trim().is_empty() {
            return Ok(Vec::new());
        }
        let inspect = self.program.with(["container", "inspect"]).and(ids.split_whitespace());
        Ok(serde_json::from_str(&inspect.output(self.system).await?)?)
    }

    /// The Compose project, or a lone container's secrets.
    fn file(&self) -> String {
        format!("{}/{}", self.system.apps_home(), self.id)
    }
}

impl Inspection {
    fn label(&self, name: &str) -> &str {
        self.config.labels.get(name).map_or("", String::as_str)
    }
}
