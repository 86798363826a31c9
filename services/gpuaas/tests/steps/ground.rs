//! One site under a saboteur, with hardware to spare for every run.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc, time::Duration};

use futures::future::join_all;
use loadtest::{
    api::{Answer, Api},
    audit::{Evidence, Journal, views::MachineState},
    site::{Site, Spec, Stack},
    wait,
};
use parking_lot::Mutex;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};

use crate::saboteur::{CLAIM, Saboteur};

pub const PATIENCE: Duration = Duration::from_mins(6);
pub const MACHINES: &str = "/api/baremetal-manager/machines";
/// The tenant of every run that only needs nodes.
pub const HOST: &str = "host";
const POLL_INTERVAL: Duration = Duration::from_millis(30);
const SPARES: u32 = 500;

pub struct Ground {
    pub site: Site,
    pub saboteur: Arc<Saboteur>,
    /// The site runs one rollout at a time.
    pub rollout_turn: tokio::sync::Mutex<()>,
    operator: Api,
    /// The cabling of machines that are not registered yet.
    spares: Mutex<Vec<Value>>,
    turns: tokio::sync::Mutex<Interval>,
    stack: Option<Stack>,
}

impl Ground {
    pub async fn start() -> Self {
        let (saboteur, workflows) = (Saboteur::start().await, workflows_in_the_source());
        let mut spec = Spec::new(env!("CARGO_BIN_EXE_gpuaas"), 1);
        spec.overrides = "alert-relay.portal = { first_backoff = '10ms', max_backoff = '20ms' }\n\
                          baremetal-manager.deadlines = { enroll = '10m', burn_in = '10m' }\n\
            baremetal-manager.burn_in.needs_approval = true\n\
            baremetal-manager.fleet.survey_interval = '3s'\n\
                          network-manager.patrol_every = '20s'\n\
                          storage-plugin.storage.patrol_every = '3s'\n\
                          prometheus = false\n\
                          orbiter-auth.audit.pending_timeout = '2s'\n"
            .to_owned();
        for service in workflows.keys() {
            let address = saboteur.address;
            spec.overrides +=
                &format!("{service}.reconcile = {{ saboteur = '{address}', sweep = '500ms' }}\n");
        }
        let stack = Stack::start(&spec).await.unwrap();
        let site = Site::clone(&stack);
        for (service, &count) in &workflows {
            let all_declared =
                || async { Ok((saboteur.workflows_of(service) == count).then_some(())) };
            wait::until(&format!("{count} workflows in {service}"), PATIENCE, all_declared)
                .await
                .unwrap();
        }
        tokio::spawn(Arc::clone(&saboteur).execute(site.clone()));

        let spares = Mutex::new(add_spares(&site).await);
        // The portal hears every webhook, and yet each is retried until it is a dead letter.
        site.sim.break_device("portal", "lose_replies").await.unwrap();
        let operator = site.operator().await.unwrap();
        let mut turns = interval(POLL_INTERVAL);
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let ground = Self {
            site,
            saboteur,
            operator,
            spares,
            turns: turns.into(),
            rollout_turn: ().into(),
            stack: Some(stack),
        };
        ground.post("/api/tenants", json!({"tenant_id": HOST, "name": HOST})).await;
        let is_active = |tenant: &Value| tenant["state"] == "ACTIVE";
        ground.watch(HOST, &format!("/api/tenants/{HOST}"), is_active).await;
        ground
    }

    /// For crashes. Until then claims are long, so that a crowded site loses none.
    pub async fn shorten_claims(&self) {
        let shorten = async |service: String| {
            let mut settings = self.site.settings(&service).unwrap();
            settings["reconcile"]["claim"] = format!("{CLAIM:?}").into();
            reconfigure(&self.site, &service, &settings).await;
        };
        join_all(workflows_in_the_source().into_keys().map(shorten)).await;
    }

    pub fn take_spare(&self) -> Value {
        self.spares.lock().pop().expect("a spare machine")
    }

    /// Asks until the answer is neither a server's failure nor "in progress".
    pub async fn ask(&self, method: Method, path: &str, body: Value) -> Answer {
        let api = self.operator.with("idempotency-key", domain::EventId::generate().as_str());
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let is_final = |it: &Answer| it.status < 500 && it.code().as_deref() != Some("IN_PROGRESS");
        let attempt = || async {
            let answer = Some(api.send(method.clone(), path, body.clone()).await?);
            Ok(answer.filter(is_final))
        };
        self.poll(&format!("an answer to {path}"), attempt).await.unwrap()
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.ask(Method::POST, path, body).await.json().unwrap()
    }

    /// Reads a resource until it is as `wanted`.
    pub async fn watch(
        &self,
        who: impl std::fmt::Display,
        path: &str,
        wanted: impl Fn(&Value) -> bool,
    ) -> Value {
        let read = async || self.ask(Method::GET, path, Value::Null).await.json::<Value>();
        match self.poll(path, || async { Ok(Some(read().await?).filter(&wanted)) }).await {
            Ok(resource) => resource,
            Err(error) => panic!("{who}: {error:#}, which is {:#}", read().await.unwrap()),
        }
    }

    /// A hundred runs that each polled at their own pace would starve the site, so they take turns.
    async fn poll<T, F>(&self, what: &str, mut condition: impl FnMut() -> F) -> anyhow::Result<T>
    where
        F: Future<Output = anyhow::Result<Option<T>>>,
    {
        let polling = async {
            loop {
                if let Some(value) = condition().await? {
                    return Ok(value);
                }
                self.turns.lock().await.tick().await;
            }
        };
        let polled = timeout(PATIENCE, polling).await;
        polled.unwrap_or_else(|_| anyhow::bail!("waited in vain for {what}"))
    }

    /// Waits for quiet, and checks all nine guarantees.
    pub async fn audit(&self, mended: bool) -> Evidence {
        let journal = Journal { mended, ..Journal::default() };
        let evidence = Evidence::gather(&self.site, journal, PATIENCE).await.unwrap();
        let violations: Vec<_> = evidence.violations().iter().map(ToString::to_string).collect();
        assert!(violations.is_empty(), "{}", violations.join("\n"));
        evidence
    }

    /// An operator can put right all that was left: no quarantine or dead letter stays.
    pub async fn mend(&self) {
        self.site.sim.break_device("portal", "none").await.unwrap();
        self.post("/api/alerts/dead-letters/replay", json!({})).await;
        let machines = self.audit(false).await.views.machines;
        for machine in machines.iter().filter(|it| it.state == MachineState::Quarantined) {
            let id = &machine.machine_id.0;
            self.site.sim.break_machine(id, "none").await.unwrap();
            self.post(&format!("{MACHINES}/{id}/restore"), json!({})).await;
        }
        self.audit(true).await;
    }
}

impl Drop for Ground {
    fn drop(&mut self) {
        if let Some(stack) = self.stack.take_if(|_| std::thread::panicking()) {
            eprintln!("the site's files are kept: {:?}", stack.keep());
        }
    }
}

async fn reconfigure(site: &Site, child: &str, settings: &Value) {
    let path = site.dir.join(format!("config/{child}.toml"));
    fs::write(path, toml::to_string(settings).unwrap()).unwrap();
    site.restart(child, Signal::TERM).await.unwrap();
}

/// Grows the simulated site, and gives the machines that dev mode has not registered.
async fn add_spares(site: &Site) -> Vec<Value> {
    let registered: Vec<Value> = site.sim.list("/cabling").await.unwrap();
    let mut settings = site.settings("simulator").unwrap();
    settings["machines"] = SPARES.into();
    reconfigure(site, "simulator", &settings).await;
    let cabling = || async { Ok(site.sim.list::<Value>("/cabling").await.ok()) };
    let all = wait::until("the simulator", PATIENCE, cabling).await.unwrap();
    all.into_iter().filter(|machine| !registered.contains(machine)).rev().collect()
}

/// How many workflows each service has, so that none can go unnoticed for never having started.
fn workflows_in_the_source() -> BTreeMap<String, usize> {
    fn count(path: &Path) -> usize {
        match fs::read_dir(path) {
            Ok(entries) => entries.map(|entry| count(&entry.unwrap().path())).sum(),
            Err(_) => fs::read_to_string(path).unwrap().matches("Workflow for ").count(),
        }
    }
    let services = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let counted = domain::Service::ALL
        .iter()
        .map(|service| (service.to_string(), count(&services.join(service.name()).join("src"))));
    counted.filter(|&(_, count)| count > 0).collect()
}
