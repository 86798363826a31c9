//! Slurm's clients in the pod of its controller: real ones if the settings name them, or a model of
//! what the chart's values would give.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use chrono::{NaiveDateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::api::Client;
use super::programs::unknown;
use super::{Cluster, kubelets, list, real, text};

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Slurm {
    /// The nodes that take no jobs, and whether each is down.
    closed: BTreeMap<String, bool>,
    /// Numbered from 1.
    pub jobs: Vec<Job>,
}

/// Times are Unix seconds.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Job {
    pub node: String,
    pub gpus: u32,
    pub start: i64,
    /// `None` until it is cancelled.
    pub end: Option<i64>,
}

pub(super) async fn exec(client: &Client, command: &[&str]) -> Result<String> {
    let ["env", "TZ=UTC", "SLURM_TIME_FORMAT=%s", program, words @ ..] = command else {
        return unknown(command);
    };
    let release = client.site.read().serving(&client.cluster)?.releases.get("slurm").cloned();
    let values = release
        .context("Error from server (NotFound): pods \"slurm-controller-0\" not found")?
        .values;
    ensure!(
        ["sacct", "scontrol", "sinfo", "squeue"].contains(program),
        "env: '{program}': No such file or directory"
    );
    if let Some(dir) = &client.site.config.kubernetes.slurm_programs {
        return real::run(
            &dir.join(program),
            words,
            (dir, &[("TZ", "UTC"), ("SLURM_TIME_FORMAT", "%s")]),
            "",
        )
        .await;
    }
    let nodes = client.get("/api/v1/nodes").await?.unwrap_or_default();
    let mut world = client.site.write();
    let Cluster { slurm, .. } = world.cluster_mut(&client.cluster)?;
    slurm.answer(&values, list(&nodes["items"]), program, words)
}

impl Slurm {
    fn answer(
        &mut self,
        values: &Value,
        nodes: &[Value],
        program: &str,
        words: &[&str],
    ) -> Result<String> {
        let (now, tracked) = (
            Utc::now().timestamp(),
            text(&values["controller"]["extraConfMap"]["AccountingStorageTRES"]),
        );
        // A slurmd runs on each Node that a node set selects.
        let selects = |set: &&Value, node: &Value| {
            let selector = set["podSpec"]["nodeSelector"].as_object();
            selector.is_some_and(|it| {
                it.iter().all(|(key, value)| node["metadata"]["labels"][key] == *value)
            })
        };
        let slurmds = BTreeMap::from_iter(nodes.iter().filter_map(|node| {
            let set = values["nodesets"].as_object()?.values().find(|set| selects(set, node))?;
            Some((
                text(&node["metadata"]["name"]),
                (
                    kubelets::is_ready(node),
                    set["extraConfMap"]["Gres"][0].as_str().unwrap_or("(null)"),
                ),
            ))
        }));
        Ok(match (program, words) {
            ("scontrol", ["show", "config"]) => {
                format!("AccountingStorageTRES   = cpu,mem,energy,node,billing,{tracked}\n")
            }
            ("scontrol", ["update", names, state, rest @ ..]) => {
                let names = Vec::from_iter(names.trim_start_matches("NodeName=").split(','));
                ensure!(
                    names.iter().all(|name| slurmds.contains_key(name)),
                    "slurm_update error: Invalid node name specified"
                );
                names
                    .iter()
                    .try_for_each(|name| self.update(name, state, !rest.is_empty(), now))
                    .map(|()| String::new())?
            }
            (
                "sinfo",
                [
                    "--Node",
                    "--noheader",
                    "--all",
                    "--Format=NodeList:|,StateLong:|,Gres:|,GresUsed:|",
                ],
            ) => {
                let line = |(name, (responds, gres)): (&str, (bool, &str))| {
                    let used = self
                        .running_on(name, now)
                        .map(|(_, job)| job.gpus)
                        .reduce(|all, one| all + one);
                    let state = match (self.closed.get(name), used) {
                        (Some(true), _) => "down",
                        (Some(false), Some(_)) => "draining",
                        (Some(false), None) => "drained",
                        (None, Some(_)) => "mixed",
                        (None, None) => "idle",
                    };
                    format!(
                        "{name}|{state}{}|{gres}|gpu:(null):{}(IDX:N/A)|\n",
                        if responds { "" } else { "*" },
                        used.unwrap_or(0)
                    )
                };
                slurmds.into_iter().map(line).collect()
            }
            ("squeue", ["--noheader", "--all", "--format=job %i", "--nodelist", node]) => {
                self.running_on(node, now).map(|(id, _)| format!("job {id}\n")).collect()
            }
            (
                "sacct",
                ["-a", "-X", "-D", "-n", "-P", "--noconvert", "-S", from, "-E", to, "-o", fields],
            ) => {
                ensure!(
                    values["accounting"]["enabled"] == true,
                    "Slurm accounting storage is disabled"
                );
                let time = |text| {
                    NaiveDateTime::parse_from_str(text, "%Y-%m-%dT%H:%M:%S")
                        .map(|it| it.and_utc().timestamp())
                };
                let (from, to, tracks_gpus) =
                    (time(from)?, time(to)?, tracked.split(',').any(|it| it == "gres/gpu"));
                let overlapping = (1..)
                    .zip(&self.jobs)
                    .filter(|(_, job)| job.start < to && job.end.is_none_or(|end| end >= from));
                overlapping
                    .map(|(id, job)| job.line(id, fields, tracks_gpus, now))
                    .collect::<Result<_>>()?
            }
            _ => return unknown(words),
        })
    }

    fn update(&mut self, node: &str, state: &str, has_reason: bool, now: i64) -> Result<()> {
        if state == "State=RESUME" {
            return self
                .closed
                .remove(node)
                .map(drop)
                .context("slurm_update error: Invalid node state specified");
        }
        ensure!(
            has_reason && ["State=DRAIN", "State=DOWN"].contains(&state),
            "You must specify a reason when DOWNING or DRAINING a node"
        );
        let is_down = state == "State=DOWN";
        self.closed.insert(node.into(), is_down);
        self.jobs
            .iter_mut()
            .filter(|job| is_down && job.node == node)
            .for_each(|job| job.cancel(now));
        Ok(())
    }

    fn running_on<'a>(&'a self, node: &'a str, now: i64) -> impl Iterator<Item = (usize, &'a Job)> {
        (1..).zip(&self.jobs).filter(move |(_, job)| job.node == node && job.ended(now).is_none())
    }
}

impl Job {
    pub fn cancel(&mut self, now: i64) {
        self.end = self.ended(now).or(Some(now));
    }

    fn ended(&self, now: i64) -> Option<i64> {
        self.end.filter(|&end| end <= now)
    }

    fn line(&self, id: usize, fields: &str, tracks_gpus: bool, now: i64) -> Result<String> {
        let (end, gpus) = (self.ended(now), self.gpus);
        let field = |name| {
            Ok(match name {
                "JobIDRaw" => id.to_string(),
                "State" => if end.is_some() { "COMPLETED" } else { "RUNNING" }.into(),
                "Submit" | "Start" => self.start.to_string(),
                "End" => end.map_or("Unknown".into(), |end| end.to_string()),
                "ElapsedRaw" => (end.unwrap_or(now) - self.start).to_string(),
                "AllocTRES" if tracks_gpus => {
                    format!("billing=1,cpu=1,gres/gpu:h100={gpus},gres/gpu={gpus},node=1")
                }
                "AllocTRES" => "billing=1,cpu=1,node=1".into(),
                "Account" | "User" => "root".into(),
                other => anyhow::bail!("sacct: error: Invalid field requested: {other:?}"),
            })
        };
        Ok(fields.split(',').map(field).collect::<Result<Vec<String>>>()?.join("|") + "\n")
    }
}
