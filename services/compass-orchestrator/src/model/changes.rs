//! What a tenant may ask of a running cluster. Most of it yields the roster that would follow.

use std::cmp::Reverse;

use domain::{Error, NodeId, Result};

use super::{Cluster, Departure, Drain, Member, Observation, Phase, Pool, Roster, Stage, Upgrade};

pub struct Scale {
    /// `None` for the whole cluster.
    pub pool: Option<String>,
    pub count: Option<u32>,
    pub remove: Vec<NodeId>,
    pub drain: Drain,
}

impl Cluster {
    pub fn scaled(
        &self,
        Scale { pool, count, remove, drain }: &Scale,
        seen: &Observation,
    ) -> Result<Roster> {
        let mut roster = self.changeable_roster()?;
        for id in remove {
            let is_meant = |it: &&mut Member| {
                it.node_id == *id && it.is_worker() && (pool.is_none() || it.pool == *pool)
            };
            let member = roster.members.iter_mut().find(is_meant).ok_or_else(|| {
                let whose =
                    pool.as_ref().map_or("this cluster".into(), |name| format!("the pool {name}"));
                Error::invalid("remove_node_ids", format!("{id} is no worker of {whose}"))
            })?;
            let was_counted =
                !matches!(member.departure, Some(Departure::Surplus | Departure::Removed));
            (member.departure, member.drain) =
                (Some(Departure::Removed), Some(drain.over(member.drain)));
            let its_pool = member.pool.clone().unwrap_or_default();
            let its_pool = roster.pool_mut(&its_pool)?;
            its_pool.count = its_pool.count.saturating_sub(was_counted.into());
        }

        let first = roster.pools.iter().find(|pool| !pool.closing).map(|pool| pool.name.clone());
        let (name, total) = (pool.clone().or(first).unwrap_or_default(), roster.worker_count());
        let target = roster.pool_mut(&name)?;
        if target.closing {
            return Err(Error::conflict(format!("the pool {name} is being removed")));
        }
        let Some(count) = count else { return Ok(roster) };
        let elsewhere = if pool.is_some() { 0 } else { total - target.count };
        target.count = count.checked_sub(elsewhere).ok_or_else(|| {
            Error::invalid(
                "worker_count",
                format!("the pools other than {name} have {elsewhere} workers; name a `pool`"),
            )
        })?;
        roster.fit(&name, *drain, seen)?;
        self.with_room_for(roster)
    }

    pub fn with_pool(&self, pool: &Pool) -> Result<Roster> {
        let mut roster = self.changeable_roster()?;
        match roster.pool(&pool.name) {
            Some(known) if known == pool => {}
            Some(_) => {
                return Err(Error::conflict(format!(
                    "the pool {} exists, with other settings",
                    pool.name
                )));
            }
            None => roster.open(pool.clone())?,
        }
        self.with_room_for(roster)
    }

    pub fn without_pool(&self, name: &str, drain: Drain, seen: &Observation) -> Result<Roster> {
        let mut roster = self.changeable_roster()?;
        let pool =
            roster.pool_mut(name).map_err(|_| Error::not_found("pool", domain::quoted(name)))?;
        (pool.count, pool.closing) = (0, true);
        if roster.pools.iter().all(|pool| pool.closing) {
            return Err(Error::conflict("a cluster keeps one pool; scale it to 0 instead"));
        }
        roster.fit(name, drain, seen).map(|()| roster)
    }

    pub fn replacing(&self, id: &NodeId, drain: Drain, seen: &Observation) -> Result<Roster> {
        let mut roster = self.changeable_roster()?;
        let member = roster.members.iter_mut().find(|it| it.node_id == *id);
        let member = member.ok_or_else(|| Error::not_found("node", id))?;
        if matches!(member.departure, Some(Departure::Surplus | Departure::Removed)) {
            return Err(Error::conflict(format!("{} is leaving the cluster already", member.name)));
        }
        if member.address.is_none() && !member.lease_over {
            return Err(Error::conflict(format!("{} has no machine yet", member.name)));
        }
        if !member.is_worker() && member.departure != Some(Departure::Exchanged) {
            self.check_quorum_without(member, seen)?;
        }
        if member.lease_over {
            // Its quota is gone, so this takes an order.
            member.departure = Some(Departure::Removed);
            let pool = member.pool.clone();
            roster.recruit_many(pool.as_deref(), 1)?;
        } else {
            (member.departure, member.drain) =
                (Some(Departure::Exchanged), Some(drain.over(member.drain)));
        }
        Ok(roster)
    }

    /// A repeat changes how the remaining nodes are drained.
    pub fn begin_upgrade(&mut self, upgrade: Upgrade) -> Result<()> {
        let (from, to) = (self.blueprint()?.version, upgrade.to);
        let oldest = self
            .roster
            .members
            .iter()
            .filter(|it| it.has_joined())
            .filter_map(|it| it.version)
            .min();
        let refuse = |problem: String| Err(Error::invalid("kubernetes_version", problem));
        if to < from {
            return refuse(format!("{to} is older than the cluster's {from}"));
        }
        if let Some(oldest) = oldest.filter(|oldest| to.minor > oldest.minor + 1) {
            let next = oldest.minor + 1;
            return refuse(format!(
                "{oldest} to {to} skips a minor version; upgrade all nodes to 1.{next} first"
            ));
        }
        if self.upgrade.as_ref().is_some_and(|it| it.to == to) && self.operation_error.is_none() {
            for member in self.roster.members.iter_mut().filter(|it| it.stage == Stage::Vacating) {
                member.drain = Some(Drain::within(upgrade.drain_time, upgrade.force));
            }
            self.upgrade = Some(upgrade);
            return Ok(());
        }
        self.changeable_roster()?;
        if self.phase == Phase::Changing || self.proposal.is_some() {
            return Err(self.is("SCALING; wait for that to end"));
        }
        if oldest == Some(to) {
            return Ok(());
        }
        if let Some(trouble) = &self.census.trouble {
            return Err(self.is(&format!("DEGRADED ({trouble}); repair it first")));
        }
        (self.upgrade, self.phase, self.operation_error) = (Some(upgrade), Phase::Upgrading, None);
        Ok(())
    }

    /// The agent checks this again with etcd itself, at the last moment.
    fn check_quorum_without(&self, member: &Member, seen: &Observation) -> Result<()> {
        let all = self.blueprint()?.control_plane_count;
        let others = self.roster.control_plane().filter(|it| it.node_id != member.node_id);
        let healthy =
            others.filter(|it| it.departure.is_none() && seen.heard && seen.is_fit(it)).count();
        if healthy > all / 2 {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "replacing {} would break etcd's quorum: {healthy} other control-plane nodes of {all} are known to be healthy",
            member.name
        )))
    }

    fn changeable_roster(&self) -> Result<Roster> {
        self.check_live()?;
        self.blueprint()?;
        match self.phase {
            Phase::Running | Phase::Changing => Ok(self.roster.clone()),
            Phase::Upgrading => Err(self.is("being upgraded")),
            _ => Err(self.is("not ACTIVE yet")),
        }
    }

    /// A node that is leaving keeps its pods' addresses until it is gone.
    fn with_room_for(&self, roster: Roster) -> Result<Roster> {
        let nodes = roster.members.iter().filter(|member| !member.lease_over).count();
        self.blueprint()?.subnets.check_room(nodes).map(|()| roster)
    }
}

impl Roster {
    /// Brings a pool's members to its count. A worker that is only draining is kept before another
    /// is ordered.
    fn fit(&mut self, name: &str, drain: Drain, seen: &Observation) -> Result<()> {
        let count = self.pool_mut(name)?.count as usize;
        let mut candidates = Vec::new();
        for member in self.members.iter_mut().filter(|it| it.pool.as_deref() == Some(name)) {
            match member.departure {
                Some(Departure::Lost) => member.departure = Some(Departure::Removed),
                Some(Departure::Surplus) if member.is_past_return() => {}
                Some(Departure::Removed) => {
                    member.drain = member.drain.map(|present| drain.over(Some(present)))
                }
                None | Some(Departure::Surplus | Departure::Exchanged) => candidates.push(member),
            }
        }
        // The most worth keeping come first. Of two that are alike, that is the older.
        candidates.sort_by_key(|member| {
            let used = seen
                .slurm_gpus_used
                .get(&member.name)
                .or(seen.nodes.get(&member.name).map(|it| &it.gpus_used));
            Reverse((member.departure.is_none(), seen.is_fit(member), used.copied()))
        });
        let missing = count.saturating_sub(candidates.len());
        for (rank, member) in candidates.into_iter().enumerate() {
            (member.departure, member.drain) = match (member.departure, rank < count) {
                (Some(Departure::Exchanged), true) => continue,
                (Some(Departure::Exchanged), false) => {
                    (Some(Departure::Removed), Some(drain.over(member.drain)))
                }
                (_, true) => (None, None),
                (_, false) => (Some(Departure::Surplus), Some(drain.over(member.drain))),
            };
        }
        self.recruit_many(Some(name), missing)
    }
}
