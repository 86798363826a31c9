//! Checks a request before anything is stored.

use std::{collections::BTreeSet, time::Duration};

use domain::{
    ClusterId, Code, Error, NetworkId, NodeId, Owner, Result, parse, parse_optional, quoted,
};
use proto::{
    baremetal::v1::{self as baremetal, ClusterOrder, ClusterOrderPart},
    network::v1::Network,
    orchestrator::v1::{self as api, ClusterKind},
    storage::v1::Access,
};

use super::Api;
use crate::model::{
    Addon, AddonName, Blueprint, Cluster, Drain, Flavor, Kind, MAX_NODES, Make, Pool, Roster,
    Subnets, names,
};

const DEFAULT_POOL: &str = "workers";
const LONGEST_NAME: usize = 63;

impl Api {
    pub(super) async fn plan(
        &self,
        owner: Owner,
        mut request: api::CreateClusterRequest,
    ) -> Result<Cluster> {
        let (config, id, kind) = (&self.site.config, ClusterId::generate(), kind(request.kind()));
        let name = names::name("cluster_name", &request.cluster_name, LONGEST_NAME)?;
        let control_plane_count = match request.control_plane_count.unwrap_or(1) {
            count @ (1 | 3 | 5) => count as usize,
            _ => {
                return Err(Error::invalid(
                    "control_plane_count",
                    "must be 1, 3 or 5, since etcd needs a majority",
                ));
            }
        };
        let (pools, addons) = (pools(&mut request)?, addons(kind, &request.addons)?);
        let version = config.software.version(&request.kubernetes_version)?;
        let usual = Subnets { pods: config.subnets.pods, services: config.subnets.services };
        let subnets = usual.with(&request.pod_subnet, &request.service_subnet)?;
        parse_optional::<NetworkId>("network_id", &request.network_id)?;
        let network = self.site.peers.network(&owner, &request.network_id).await?;
        self.check_subnets(subnets, &network)?;

        let os_image = if request.os_image.is_empty() {
            config.software.os_image.clone()
        } else {
            request.os_image
        };
        let mut parts = Vec::from_iter(
            pools.iter().map(|(within, pool)| part(&format!("{within}flavor"), &pool.flavor)),
        );
        let own_flavor = Some(&request.control_plane_flavor).filter(|it| !it.is_empty());
        parts.extend(
            own_flavor.map(|it| part("control_plane_flavor", it)).or(parts.first().cloned()),
        );
        let order = ClusterOrder {
            ssh_keys: request.ssh_keys,
            labels: request.labels.clone(),
            ..order(&id, &owner, &network.network_id, &os_image, parts)
        };
        let checked = self.site.peers.check_order(order).await?;
        let mut flavors = checked.flavors.iter().map(Flavor::read).collect::<Result<Vec<_>>>()?;
        let control_plane_flavor =
            flavors.pop().ok_or_else(|| Error::internal("a checked order has no flavors"))?;

        let mut roster = Roster::default();
        roster.recruit_many(None, control_plane_count)?;
        for ((within, pool), flavor) in pools.into_iter().zip(flavors) {
            roster.open(Pool::read(&within, pool, flavor)?)?;
        }
        subnets.check_room(roster.members.len())?;
        let blueprint = Blueprint {
            network_id: parse("network_id", &network.network_id)?,
            os_image,
            ssh_keys: checked.ssh_keys,
            subnets,
            control_plane_flavor,
            control_plane_count,
            version,
            state_mount: self.state_mount(kind, &owner, &request.state_volume_id).await?,
            database_password: (kind == Kind::Slurm)
                .then(|| self.site.new_password(&id))
                .transpose()?,
        };
        let addon = |name| Addon {
            name,
            version: config.software.chart_version(name),
            installed: false,
            tried_since: None,
        };
        let cluster = Cluster::new(id, (owner, name), kind, Make::Built(blueprint.into()), roster);
        Ok(Cluster {
            labels: request.labels,
            auto_replace: request.auto_replace.unwrap_or(true),
            addons: addons.into_iter().map(addon).collect(),
            ..cluster
        })
    }

    pub(super) fn adoption(
        &self,
        owner: Owner,
        request: &api::RegisterClusterRequest,
    ) -> Result<Cluster> {
        let name = names::name("cluster_name", &request.cluster_name, LONGEST_NAME)?;
        if request.gpu_type.chars().count() > LONGEST_NAME
            || request.gpu_type.contains(char::is_control)
        {
            return Err(Error::invalid(
                "gpu_type",
                format!("must be one line of at most {LONGEST_NAME} characters"),
            ));
        }
        let make =
            Make::Adopted { awaited_nodes: request.node_count, gpu_type: request.gpu_type.clone() };
        let mut cluster = Cluster::new(
            ClusterId::generate(),
            (owner, name),
            Kind::Kubernetes,
            make,
            Roster::default(),
        );
        self.site.keep_admin_kubeconfig(&mut cluster, &request.kubeconfig_secret).map(|()| cluster)
    }

    pub(super) async fn pool(
        &self,
        cluster: &Cluster,
        request: api::AddPoolRequest,
    ) -> Result<Pool> {
        let api::AddPoolRequest { name, flavor, worker_count, labels, taints, .. } = request;
        let checked = self.flavor(cluster, &flavor).await?;
        Pool::read(
            "",
            api::Pool { name, flavor, worker_count, labels, taints },
            Flavor::read(&checked)?,
        )
    }

    /// A node that still works is not given up unless a machine is free to follow it.
    pub(super) async fn check_spare(&self, cluster: &Cluster, node_id: &NodeId) -> Result<()> {
        let seen = self.store().observation(&cluster.id).await?;
        let Some(member) =
            cluster.roster.member(node_id).filter(|it| it.departure.is_none() && seen.is_fit(it))
        else {
            return Ok(());
        };
        let name = &cluster
            .roster
            .pool_of(member)
            .map_or(&cluster.blueprint()?.control_plane_flavor, |pool| &pool.flavor)
            .name;
        if self.flavor(cluster, name.as_str()).await?.available > 0 {
            return Ok(());
        }
        Err(Error::new(
            Code::NoCapacity,
            format!("{} still works, and no {name} is free to take its place", member.name),
        ))
    }

    async fn flavor(&self, cluster: &Cluster, name: &str) -> Result<baremetal::Flavor> {
        let Blueprint { network_id, os_image, .. } = cluster.blueprint()?;
        let order = order(
            &cluster.id,
            &cluster.owner,
            network_id.as_str(),
            os_image,
            vec![part("flavor", name)],
        );
        Ok(self.site.peers.check_order(order).await?.flavors.pop().unwrap_or_default())
    }

    /// A job cannot move as a pod does, so at its deadline it ends.
    pub(super) fn drain(
        &self,
        cluster: &Cluster,
        seconds: Option<u32>,
        force: bool,
    ) -> Result<Drain> {
        let drain = Drain::within(
            self.drain_time(cluster, seconds, force)?,
            force || cluster.kind == Kind::Slurm,
        );
        Ok(Drain { is_stated: force || seconds.is_some(), ..drain })
    }

    pub(super) fn drain_time(
        &self,
        cluster: &Cluster,
        seconds: Option<u32>,
        force: bool,
    ) -> Result<Duration> {
        let deadlines = self.site.config.deadlines;
        let usual = match cluster.kind {
            _ if force => Duration::ZERO,
            Kind::Kubernetes => deadlines.drain,
            Kind::Slurm => deadlines.jobs,
        };
        drain_seconds(seconds, usual)
    }

    fn check_subnets(&self, subnets: Subnets, network: &Network) -> Result<()> {
        let own = [("the nodes' network", &network.block), ("the tenant's VPC", &network.cidr)];
        let own = own.into_iter().filter_map(|(what, text)| Some((what, text.parse().ok()?)));
        let reserved =
            self.site.config.subnets.reserved.iter().map(|&it| ("a subnet of the site's", it));
        subnets.check(&Vec::from_iter(own.chain(reserved)))
    }

    async fn state_mount(
        &self,
        kind: Kind,
        owner: &Owner,
        volume_id: &str,
    ) -> Result<Option<String>> {
        match (kind, volume_id) {
            (Kind::Kubernetes, "") => return Ok(None),
            (Kind::Kubernetes, _) => {
                return Err(Error::invalid("state_volume_id", "is only for a Slurm cluster"));
            }
            (Kind::Slurm, _) => {}
        }
        let mut mounts = self.site.peers.mounts(owner).await?.into_iter();
        match mounts.find(|it| it.volume_id == volume_id && it.access() == Access::ReadWrite) {
            Some(mount) => Ok(Some(mount.mount_point)),
            None if volume_id.is_empty() => Err(Error::conflict(
                "Slurm keeps its state on shared storage, and this project has no tenant directory; create one, or name a state_volume_id",
            )),
            None => Err(Error::invalid(
                "state_volume_id",
                format!("{} is no volume that the project may write to", quoted(volume_id)),
            )),
        }
    }
}

pub(super) fn kind(kind: ClusterKind) -> Kind {
    if kind == ClusterKind::Slurm { Kind::Slurm } else { Kind::Kubernetes }
}

pub(super) fn worker_count(count: i64, least: u32) -> Result<u32> {
    let count = u32::try_from(count).ok().filter(|&it| it >= least && (it as usize) < MAX_NODES);
    count.ok_or_else(|| {
        Error::invalid("worker_count", format!("must be from {least} to {}", MAX_NODES - 1))
    })
}

pub(super) fn drain_seconds(seconds: Option<u32>, usual: Duration) -> Result<Duration> {
    match seconds {
        None => Ok(usual),
        Some(seconds @ ..=86_400) => Ok(Duration::from_secs(seconds.into())),
        Some(_) => Err(Error::invalid("drain_seconds", "must be from 0 to 86400")),
    }
}

/// Each with what leads the names of its fields.
fn pools(request: &mut api::CreateClusterRequest) -> Result<Vec<(String, api::Pool)>> {
    let named = std::mem::take(&mut request.pools).into_iter().enumerate();
    let mut pools = Vec::from_iter(named.map(|(index, pool)| (format!("pools[{index}]."), pool)));
    if pools.is_empty() || !request.flavor.is_empty() || request.worker_count.is_some() {
        let required =
            |field| Error::invalid(field, "is required, unless `pools` has all the workers");
        if request.flavor.is_empty() {
            return Err(required("flavor"));
        }
        let worker_count =
            worker_count(request.worker_count.ok_or_else(|| required("worker_count"))?, 1)?;
        let pool = api::Pool {
            name: DEFAULT_POOL.into(),
            flavor: request.flavor.clone(),
            worker_count,
            ..api::Pool::default()
        };
        pools.insert(0, (String::new(), pool));
    }
    let mut names = BTreeSet::new();
    if let Some((within, pool)) = pools.iter().find(|(_, pool)| !names.insert(&pool.name)) {
        return Err(Error::invalid(
            &format!("{within}name"),
            format!("{} is taken by another pool", quoted(&pool.name)),
        ));
    }
    if pools.iter().all(|(_, pool)| pool.worker_count == 0) {
        return Err(Error::invalid("pools", "need one worker at least"));
    }
    Pool::check_count(pools.len()).map(|()| pools)
}

fn addons(kind: Kind, names: &[String]) -> Result<BTreeSet<AddonName>> {
    let mut addons = BTreeSet::from(AddonName::ALWAYS);
    addons.extend(AddonName::FOR_SLURM.into_iter().filter(|_| kind == Kind::Slurm));
    for name in names {
        let known =
            name.parse().ok().filter(|it| addons.contains(it) || AddonName::OPTIONAL.contains(it));
        addons.insert(known.ok_or_else(|| {
            let choices = AddonName::OPTIONAL.map(|it| it.to_string()).join(", ");
            Error::invalid(
                "addons",
                format!("{} is unknown; the choices are [{choices}]", quoted(name)),
            )
        })?);
    }
    Ok(addons)
}

fn part(field: &str, flavor: &str) -> ClusterOrderPart {
    ClusterOrderPart { field: field.into(), flavor: flavor.into(), ..ClusterOrderPart::default() }
}

fn order(
    id: &ClusterId,
    owner: &Owner,
    network_id: &str,
    os_image: &str,
    parts: Vec<ClusterOrderPart>,
) -> ClusterOrder {
    ClusterOrder {
        cluster_id: id.to_string(),
        tenant_id: owner.tenant_id.to_string(),
        project_id: owner.project_id.to_string(),
        network_id: network_id.into(),
        os_image: os_image.into(),
        parts,
        ..ClusterOrder::default()
    }
}
