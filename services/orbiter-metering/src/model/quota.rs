//! Limits, and what is taken of them.

use domain::{Error, NodeId, OrderId, Owner, QuotaBreach, Result};
use proto::metering::v1::QuotaLevel;

/// One value for each resource that quota covers.
#[derive(Clone, Copy, Debug, Default)]
pub struct PerResource<T> {
    pub gpus: T,
    pub nodes: T,
    pub vcpus: T,
    pub clusters: T,
    pub storage_gb: T,
}

/// `None` means unlimited.
pub type Limits = PerResource<Option<i64>>;
pub type Amounts = PerResource<i64>;

impl<T> PerResource<T> {
    /// Each value under its name in the API, always in this order.
    fn named(self) -> impl Iterator<Item = (&'static str, T)> {
        let Self { gpus, nodes, vcpus, clusters, storage_gb } = self;
        [
            ("gpus", gpus),
            ("nodes", nodes),
            ("vcpus", vcpus),
            ("clusters", clusters),
            ("storage_gb", storage_gb),
        ]
        .into_iter()
    }
}

impl Limits {
    pub fn validated(self) -> Result<Self> {
        match self.named().find(|(_, limit)| limit.is_some_and(i64::is_negative)) {
            Some((resource, _)) => Err(Error::invalid(resource, "must be 0 or more")),
            None => Ok(self),
        }
    }
}

/// What an order asks for: the same share for each of its nodes.
#[derive(Debug)]
pub struct Reservation {
    pub order_id: OrderId,
    pub owner: Owner,
    pub node_ids: Vec<NodeId>,
    pub gpus_per_node: u32,
    pub vcpus_per_node: u32,
}

impl Reservation {
    fn amounts(&self) -> Amounts {
        let nodes = i64::try_from(self.node_ids.len()).unwrap_or(i64::MAX);
        Amounts {
            gpus: nodes.saturating_mul(self.gpus_per_node.into()),
            nodes,
            vcpus: nodes.saturating_mul(self.vcpus_per_node.into()),
            ..Amounts::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Quota {
    pub limits: Limits,
    pub used: Amounts,
}

/// Where one resource stands.
pub struct Standing {
    pub resource: &'static str,
    pub limit: Option<i64>,
    pub used: i64,
}

impl Quota {
    pub fn standings(self) -> impl Iterator<Item = Standing> {
        let pairs = self.limits.named().zip(self.used.named());
        pairs.map(|((resource, limit), (_, used))| Standing { resource, limit, used })
    }

    /// A resource that is already over its limit blocks only the orders that want more of it.
    pub fn admit(self, reservation: &Reservation) -> Result<()> {
        for (standing, (_, requested)) in self.standings().zip(reservation.amounts().named()) {
            if let Standing { resource, limit: Some(limit), used } = standing
                && requested > 0
                && requested > limit - used
            {
                let resource = resource.to_owned();
                return Err(Error::quota_exceeded(QuotaBreach {
                    resource,
                    limit,
                    used,
                    requested,
                }));
            }
        }
        Ok(())
    }
}

impl Standing {
    pub fn level(&self) -> QuotaLevel {
        let reaches = |percent: i128| {
            let share = |limit| i128::from(self.used) * 100 >= i128::from(limit) * percent;
            // A tenant that may have none, and has none, is in no trouble.
            self.used > 0 && self.limit.is_some_and(share)
        };
        if reaches(90) {
            QuotaLevel::Critical
        } else if reaches(80) {
            QuotaLevel::Warning
        } else {
            QuotaLevel::Ok
        }
    }
}
