//! The nodes that a cluster has, and the pools that say how many it should.

use std::collections::BTreeMap;

use agent::cluster::Taint;
use domain::{Error, FlavorName, NodeId, Result, parse, quoted};
use proto::{baremetal::v1 as baremetal, orchestrator::v1 as api};
use serde::{Deserialize, Serialize};

use super::{Departure, Member, names};

pub const MAX_NODES: usize = 1024;
const MAX_POOLS: usize = 16;
const CONTROL_PLANE: &str = "control-plane";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub pools: Vec<Pool>,
    pub members: Vec<Member>,
    /// The number in the latest name of each pool, and of the control plane.
    numbers: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub name: String,
    pub flavor: Flavor,
    pub count: u32,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// It goes with its last worker.
    pub closing: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flavor {
    pub name: FlavorName,
    pub gpu_model: String,
    pub gpus: u32,
}

impl Flavor {
    pub fn read(flavor: &baremetal::Flavor) -> Result<Self> {
        Ok(Self {
            name: parse("flavor", &flavor.name)?,
            gpu_model: flavor.gpu_model.clone(),
            gpus: flavor.gpu_count,
        })
    }
}

impl Pool {
    pub fn check_count(pools: usize) -> Result<()> {
        if pools > MAX_POOLS {
            Err(Error::invalid("pools", format!("at most {MAX_POOLS} are allowed")))
        } else {
            Ok(())
        }
    }

    /// `within` leads the names of its fields in an error.
    pub fn read(within: &str, pool: api::Pool, flavor: Flavor) -> Result<Self> {
        let field = |name| format!("{within}{name}");
        if pool.name == CONTROL_PLANE {
            return Err(Error::invalid(&field("name"), format!("{CONTROL_PLANE} is reserved")));
        }
        // Slurm takes "all" for every node, and reads a name that starts with a digit as a number.
        if pool.name == "all" || pool.name.starts_with(|it: char| it.is_ascii_digit()) {
            return Err(Error::invalid(
                &field("name"),
                "must start with a letter, and not be \"all\"",
            ));
        }
        Ok(Self {
            name: names::name(&field("name"), &pool.name, 32)?,
            flavor,
            count: pool.worker_count,
            labels: names::labels(&field("labels"), pool.labels)?,
            taints: names::taints(&field("taints"), &pool.taints)?,
            closing: false,
        })
    }
}

impl Roster {
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    pub fn pool_of(&self, member: &Member) -> Option<&Pool> {
        self.pool(member.pool.as_ref()?)
    }

    pub fn pool_mut(&mut self, name: &str) -> Result<&mut Pool> {
        let known = Vec::from_iter(self.pools.iter().map(|pool| &*pool.name)).join(", ");
        let unknown = || {
            Error::invalid(
                "pool",
                format!("{} is unknown; the choices are [{known}]", quoted(name)),
            )
        };
        self.pools.iter_mut().find(|pool| pool.name == name).ok_or_else(unknown)
    }

    pub fn member(&self, id: &NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.node_id == *id)
    }

    pub fn node_ids(&self) -> impl Iterator<Item = &NodeId> {
        self.members.iter().map(|member| &member.node_id)
    }

    pub fn control_plane(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| !member.is_worker())
    }

    pub fn worker_count(&self) -> u32 {
        self.pools.iter().map(|pool| pool.count).fold(0, u32::saturating_add)
    }

    /// Adds a pool, and a member for each of its workers.
    pub fn open(&mut self, pool: Pool) -> Result<()> {
        Pool::check_count(self.pools.len() + 1)?;
        let (name, count) = (pool.name.clone(), pool.count);
        self.pools.push(pool);
        self.recruit_many(Some(&name), count as usize)
    }

    pub fn recruit_many(&mut self, pool: Option<&str>, count: usize) -> Result<()> {
        let staying = self.members.iter().filter(|member| member.stays()).count();
        if staying.saturating_add(count) > MAX_NODES {
            return Err(Error::invalid(
                "worker_count",
                format!("a cluster has at most {MAX_NODES} nodes"),
            ));
        }
        (0..count).for_each(|_| self.recruit(pool, NodeId::generate(), None));
        Ok(())
    }

    pub fn recruit(&mut self, pool: Option<&str>, node_id: NodeId, departure: Option<Departure>) {
        let gpus = pool.and_then(|name| self.pool(name)).map_or(0, |pool| pool.flavor.gpus);
        let group = pool.unwrap_or(CONTROL_PLANE);
        let number = self.numbers.entry(group.to_owned()).or_default();
        *number += 1;
        let member =
            Member::new(node_id, format!("{group}-{number}"), pool.map(str::to_owned), gpus);
        self.members.push(Member { departure, ..member });
    }
}
