//! The clients: customers, guests, an operator, an accountant, and a crowd that races for quota.

mod accountant;
mod actions;
mod alerts;
mod apps;
mod clusters;
mod guests;
mod nodes;
mod operator;
mod outcasts;
mod probes;
mod race;
mod storage;
mod tenants;
mod vpcs;

use std::{
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use fastrand::Rng;
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::{nodes::Wish, outcasts::Outcast, tenants::Tenant};
use super::{
    PATIENCE,
    portal::{Portal, Token},
};
use crate::{
    audit::{Journal, journal::Key, views::NodeState},
    site::{Intake, Site},
    wait,
};

/// Many, and each in no hurry, so that those who wait out a fault leave others to carry on.
const CUSTOMERS: u64 = 48;
const GUESTS: usize = 4;
const FIRST_TENANTS: usize = 3;
/// Milliseconds between two faults.
pub const USUAL_PACE: u64 = 900;

pub struct Workload {
    pub(super) portal: Portal,
    operator: Token,
    /// Those that are ACTIVE, and stay so.
    tenants: Mutex<Vec<Arc<Tenant>>>,
    /// It is not among them, since its nodes are not its own to release.
    cluster_tenant: OnceLock<Tenant>,
    /// Nor is this one, whose nodes nobody else may switch off.
    team: OnceLock<apps::Team>,
    guests: AtomicUsize,
    outcasts: Mutex<Vec<Outcast>>,
    races: AtomicUsize,
    /// Stands for a password in a tenant's cloud-init data.
    canary: String,
    site: Site,
    intake: Intake,
}

impl Workload {
    /// Does a little of everything while all is calm, so that the first fault has something to
    /// break. Each tenant but the guests is left with two ACTIVE nodes, a released one, a volume
    /// and a VPC.
    pub async fn open(site: &Site, gpuaas: &Path, seed: u64) -> Result<Self> {
        let rng = &mut Rng::with_seed(seed);
        let portal = Portal::new(site)?;
        let operator =
            portal.log_in("platform", json!({"roles": ["Platform Super Admin"]})).await?;
        let canary = format!("canary{:032x}", rng.u128(..));
        portal.journal.lock().secrets.insert(("a tenant's user_data".into(), canary.clone()));
        let workload = Self {
            portal,
            operator,
            tenants: Mutex::default(),
            cluster_tenant: OnceLock::new(),
            team: OnceLock::new(),
            guests: AtomicUsize::new(0),
            outcasts: Mutex::default(),
            races: AtomicUsize::new(0),
            canary,
            site: site.clone(),
            intake: Intake::open(site, gpuaas).await?,
        };
        try_join_all((0..FIRST_TENANTS).map(|nth| workload.settle_in(nth))).await?;
        workload.tenants.lock().sort_by(|one, other| one.id.cmp(&other.id));
        workload.keep_books(&*workload.any_tenant(rng)?, rng).await?;
        workload.host_first_guests(rng).await?;
        workload.publish_app().await?;
        workload.found_first_cluster().await?;
        workload.follow_feed().await?;
        while workload.portal.journal.lock().probes.is_empty() {
            workload.probe(rng).await?;
        }
        Ok(workload)
    }

    pub fn journal(&self) -> Journal {
        self.portal.journal.lock().clone()
    }

    /// The pauses are those of the usual `pace`, and grow with it. Once `over`, each client finishes
    /// what it has begun.
    pub(super) async fn run(
        &self,
        mut rng: Rng,
        pace: Duration,
        over: &CancellationToken,
    ) -> Result<()> {
        let racer = self.onboard("racer", race::LIMIT).await?;
        let stretch = (pace.as_millis() as u64).max(USUAL_PACE);
        let mut every =
            |millis: u64| Routine { rng: rng.fork(), millis: millis * stretch / USUAL_PACE, over };
        // Longer pauses alone would not spare a slow site, because a customer that retries takes none.
        let customers = (CUSTOMERS * USUAL_PACE).div_ceil(stretch);
        let customers = (0..customers).map(|_| every(4_000).run(async |rng| self.shop(rng).await));
        let customers = try_join_all(customers);
        let guests = (0..GUESTS).map(|_| every(4_000).run(async |rng| self.host_guest(rng).await));
        tokio::try_join!(
            customers,
            try_join_all(guests),
            every(5_000).run(async |rng| self.dismiss(&*self.any_tenant(rng)?).await),
            every(7_000).run(async |rng| self.add_tenant(rng).await),
            every(2_000).run(async |rng| self.change_quota(rng).await),
            every(2_000).run(async |rng| self.keep_books(&*self.any_tenant(rng)?, rng).await),
            every(3_000).run(async |_| self.mend().await),
            every(1_500).run(async |rng| self.act_on_a_node(rng).await),
            every(1_500).run(async |rng| self.act_on_a_node(rng).await),
            every(2_000).run(async |rng| self.meddle(rng).await),
            every(1_000).run(async |rng| self.use_storage(rng).await),
            every(1_000).run(async |rng| self.use_storage(rng).await),
            every(2_000).run(async |rng| self.use_vpc(rng).await),
            every(2_000).run(async |rng| self.use_vpc(rng).await),
            every(1_000).run(async |rng| self.use_cluster(rng).await),
            every(500).run(async |rng| self.use_app(rng).await),
            every(1_000).run(async |rng| self.probe(rng).await),
            every(3_000).run(async |rng| self.fake_a_fault(rng).await),
            every(3_000).run(async |rng| self.subscribe_for_a_while(rng).await),
            every(500).run(async |_| self.follow_feed().await),
            every(12_000).run(async |_| self.race(&racer).await),
        )?;
        Ok(())
    }

    /// How many races had a winner.
    pub(super) fn races(&self) -> usize {
        self.races.load(Ordering::Relaxed)
    }

    async fn settle_in(&self, nth: usize) -> Result<()> {
        let tenant = self.onboard(&format!("tenant-{nth}"), 8).await?;
        let (user, key) = (&tenant.admin, Key::Idempotency);
        self.subscribe_for_good(&tenant).await?;
        self.keep_volume(&tenant, user, 1).await?;
        self.link(&tenant, 0).await?;
        for count in [1, 2] {
            self.place(&tenant, user, Wish { count, waves: &[2], ..Wish::one(key) }).await?;
        }
        let all_up = || async {
            Ok(Some(self.list(user, NodeState::Active).await?).filter(|nodes| nodes.len() == 3))
        };
        let nodes = wait::until("the first nodes", PATIENCE, all_up).await?;
        self.release(&user.token, &nodes[0].node_id, false).await?;
        self.tenants.lock().push(Arc::new(tenant));
        Ok(())
    }

    async fn shop(&self, rng: &mut Rng) -> Result<()> {
        let tenant = self.any_tenant(rng)?;
        if rng.bool() { self.order(&tenant, rng).await } else { self.give_back(&tenant, rng).await }
    }

    fn any_tenant(&self, rng: &mut Rng) -> Result<Arc<Tenant>> {
        rng.choice(self.tenants.lock().iter()).cloned().context("there is no tenant")
    }
}

/// One client's own dice and tempo.
struct Routine<'a> {
    rng: Rng,
    /// The mean pause between two acts.
    millis: u64,
    over: &'a CancellationToken,
}

impl Routine<'_> {
    async fn run(mut self, act: impl AsyncFn(&mut Rng) -> Result<()>) -> Result<()> {
        loop {
            let pause = Duration::from_millis(self.rng.u64(..2 * self.millis));
            if self.over.run_until_cancelled(sleep(pause)).await.is_none() {
                return Ok(());
            }
            act(&mut self.rng).await?;
        }
    }
}
