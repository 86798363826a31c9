//! Slurm's own clients, run in the pod of its controller.

use std::{collections::BTreeMap, io};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Blocker, Blockers, Command, Program, System, kubectl::kubectl};

pub const JOBS_PER_PAGE: usize = 4000;
/// No free text is among them, since sacct escapes nothing.
const FIELDS: &str = "JobIDRaw,State,Submit,Start,End,ElapsedRaw,AllocTRES,Account,User";
/// Each takes a call. Any further busy node shows no job numbers.
const MOST_NODES_ASKED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SlurmTask {
    /// Fetch each [`SlurmNode`], by name. It fails unless GPUs are accounted.
    ListNodes,
    /// Keep new jobs off the nodes, and fetch the [`Blockers`]. With `force` those jobs end.
    Drain {
        nodes: Vec<String>,
        force: bool,
    },
    Resume {
        node: String,
    },
    /// Fetch a page of `sacct`'s lines for the jobs that overlap a span. Times are Unix seconds.
    ListJobs {
        from: DateTime<Utc>,
        to: DateTime<Utc>,
        page: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct SlurmNode {
    /// As sinfo has it, such as `idle`, `draining` or `down*`.
    pub state: String,
    pub gpus: u32,
    pub gpus_used: u32,
}

impl SlurmNode {
    pub fn takes_jobs(&self) -> bool {
        !self.state.contains('*')
            && self.is(&["idle", "mixed", "allocated", "completing", "planned", "reserved"])
    }

    fn is(&self, states: &[&str]) -> bool {
        states.iter().any(|state| self.state.starts_with(state))
    }
}

impl SlurmTask {
    pub(super) async fn perform(&self, system: &impl System) -> io::Result<String> {
        match self {
            Self::ListNodes => {
                check_accounting(system).await?;
                Ok(serde_json::to_string(&nodes(system).await?)?)
            }
            Self::Drain { nodes, force } => {
                Ok(serde_json::to_string(&drain(system, nodes, *force).await?)?)
            }
            Self::Resume { node } => {
                // scontrol refuses to resume a node that is in service.
                if nodes(system).await?.get(node).is_some_and(|it| it.is(&["drain", "down"])) {
                    update(system, &[node], &["State=RESUME"]).await?;
                }
                Ok(String::new())
            }
            Self::ListJobs { from, to, page } => {
                let [from, to] =
                    [from, to].map(|time| time.format("%Y-%m-%dT%H:%M:%S").to_string());
                // All users, no steps, and every run of a requeued job.
                let sacct = slurm(["sacct", "-a", "-X", "-D", "-n", "-P", "--noconvert"]);
                let lines =
                    sacct.and(["-S", &from, "-E", &to, "-o", FIELDS]).output(system).await?;
                let lines = lines.split_inclusive('\n');
                Ok(lines.skip(page.saturating_mul(JOBS_PER_PAGE)).take(JOBS_PER_PAGE).collect())
            }
        }
    }
}

/// A directory on the node's own disk would be lost with the node.
pub async fn make_directories(
    system: &impl System,
    mount_point: &str,
    parent: &str,
    owned: &BTreeMap<String, u32>,
) -> io::Result<()> {
    if !system.execute(&Program::Findmnt.with(["--mountpoint", mount_point])).await?.success {
        return Err(io::Error::other(format!("{mount_point} is not mounted")));
    }
    // Root is squashed there and cannot chown, so each user makes its own.
    Program::Mkdir.with(["--parents", "--mode=1777", parent]).run(system).await?;
    for (name, id) in owned {
        let user = Program::Setpriv.with([format!("--reuid={id}"), format!("--regid={id}")]);
        user.and([
            "--clear-groups",
            "mkdir",
            "--parents",
            "--mode=2770",
            &format!("{parent}/{name}"),
        ])
        .run(system)
        .await?;
    }
    Ok(())
}

/// Otherwise every job would show no GPUs, and nothing would say so.
async fn check_accounting(system: &impl System) -> io::Result<()> {
    let settings = slurm(["scontrol", "show", "config"]).output(system).await?;
    let tracked = settings.lines().find_map(|line| line.strip_prefix("AccountingStorageTRES"));
    if tracked.is_some_and(|list| list.split([' ', ',']).any(|name| name == "gres/gpu")) {
        Ok(())
    } else {
        Err(io::Error::other("Slurm does not account GPUs: AccountingStorageTRES lacks gres/gpu"))
    }
}

async fn nodes(system: &impl System) -> io::Result<BTreeMap<String, SlurmNode>> {
    let sinfo = slurm([
        "sinfo",
        "--Node",
        "--noheader",
        "--all",
        "--Format=NodeList:|,StateLong:|,Gres:|,GresUsed:|",
    ]);
    let node = |line: &str| match line.split('|').map(str::trim).collect::<Vec<_>>()[..] {
        [name, state, all, used, ..] => Some((
            name.into(),
            SlurmNode { state: state.into(), gpus: gpus(all), gpus_used: gpus(used) },
        )),
        _ => None,
    };
    Ok(sinfo.output(system).await?.lines().filter_map(node).collect())
}

/// From a list such as `gpu:h100:8(S:0,1),shard:4`.
fn gpus(gres: &str) -> u32 {
    let count = |entry: &str| {
        let entry = entry.strip_prefix("gpu:")?.trim_start_matches("(null):");
        entry.split('(').next()?.rsplit(':').next()?.parse::<u32>().ok()
    };
    gres.split(',').filter_map(count).fold(0, u32::saturating_add)
}

async fn drain(system: &impl System, names: &[String], force: bool) -> io::Result<Blockers> {
    let known = nodes(system).await?;
    let (state, reached) = if force { ("State=DOWN", "down") } else { ("State=DRAIN", "drain") };
    // scontrol refuses a whole list for one name that it does not know.
    let open = Vec::from_iter(
        names.iter().filter(|&name| known.get(name).is_some_and(|it| !it.is(&[reached]))),
    );
    let known = if open.is_empty() {
        known
    } else {
        update(system, &open, &[state, "Reason=gpuaas is removing or upgrading it"]).await?;
        nodes(system).await?
    };

    let mut blockers = Blockers::new();
    let is_busy =
        |name: &&String| !force && known.get(*name).is_some_and(|it| it.is(&["draining"]));
    for (nth, name) in names.iter().filter(is_busy).enumerate() {
        let jobs = if nth < MOST_NODES_ASKED {
            slurm(["squeue", "--noheader", "--all", "--format=job %i", "--nodelist", name])
                .output(system)
                .await?
        } else {
            "its jobs".into()
        };
        let running = |job: &str| Blocker { name: job.into(), reason: "it is running".into() };
        blockers.insert(name.clone(), jobs.lines().take(20).map(running).collect());
    }
    Ok(blockers)
}

async fn update(system: &impl System, nodes: &[&String], settings: &[&str]) -> io::Result<()> {
    let names = Vec::from_iter(nodes.iter().map(|name| name.as_str())).join(",");
    slurm(["scontrol", "update", &format!("NodeName={names}")])
        .and(settings.iter().copied())
        .run(system)
        .await
}

/// Local times would be ambiguous twice a year.
fn slurm<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Command {
    let pod = ["exec", "--namespace=slurm", "slurm-controller-0", "--container=slurmctld", "--"];
    kubectl(pod).and(["env", "TZ=UTC", "SLURM_TIME_FORMAT=%s"]).and(arguments)
}
