use std::time::Duration;

use devstack::testing::eventually;
use domain::Service;
use network_manager::{Config, config::Telemetry};
use proto::{
    events::v1::{Event, Measurement, measurement::Amount},
    network::v1::{Network, PlaceMachineRequest},
};
use serde_json::json;

use crate::{
    relay::Relay,
    site::{Inbox, Site, joined, parked, staged},
};

struct Metered {
    site: Site,
    telemetry: Relay,
    inbox: Inbox,
    machines: Vec<PlaceMachineRequest>,
    acme: Network,
}

fn telemetry(config: &mut Config) -> &mut Telemetry {
    config.ufm.as_mut().unwrap().telemetry.as_mut().unwrap()
}

impl Metered {
    /// The first machine has joined, and has been read.
    async fn start(adjust: fn(&mut Telemetry)) -> Self {
        let mut site = Site::start().await;
        let relay = Relay::to(site.at.ufm_telemetry, site.http.clone()).await;
        let settings = telemetry(&mut site.config);
        (settings.url, settings.every) = (relay.url.parse().unwrap(), Duration::from_millis(50));
        adjust(settings);
        site.restart().await;

        let (machines, acme) = (site.machines().await, site.create("acme").await);
        site.settle(joined(&machines[0], 1, &acme)).await;
        let inbox = site.inbox_of(Service::OrbiterMetering).await;
        let metered = Self { site, telemetry: relay, inbox, machines, acme };
        metered.await_reading().await;
        metered
    }

    /// One may be under way, the next sees the present, and the third shows that it was counted.
    async fn await_reading(&self) {
        let readings = || self.telemetry.script().replies.len();
        let wanted = readings() + 3;
        eventually("a reading", || async { (readings() >= wanted).then_some(()) }).await;
    }

    async fn send(&self, machine: usize, bytes: u64) {
        let path = format!("machines/{}/traffic", self.machines[machine].machine_id);
        self.site.steer(&path, json!({ "bytes": bytes })).await;
        self.await_reading().await;
    }

    async fn disturb(&self, kind: &str) {
        let path = format!("machines/{}/counters", self.machines[0].machine_id);
        self.site.steer(&path, json!({ "kind": kind })).await;
        self.await_reading().await;
    }

    fn billed(&self, tenant: &str, project: &str) -> u64 {
        let bytes = |event: Event| match event.data.unwrap().to_msg::<Measurement>().unwrap().amount
        {
            Some(Amount::InfinibandBytes(bytes)) => bytes,
            other => panic!("{other:?}"),
        };
        let events = self.inbox.events().into_iter();
        events.filter(|it| it.tenant_id == tenant && it.project_id == project).map(bytes).sum()
    }

    /// Events come in order, so whatever was billed wrongly before is in this sum.
    async fn assert_billed(&self, tenant: &str, project: &str, bytes: u64) {
        let enough = || async { Some(self.billed(tenant, project)).filter(|&it| it >= bytes) };
        assert_eq!(eventually("the usage", enough).await, bytes);
    }
}

#[tokio::test]
async fn bytes_go_to_whoever_held_the_port_and_only_while_they_did() {
    let it @ Metered { site, machines, acme, .. } = &Metered::start(|_| {}).await;
    let globex = site.create("globex").await;
    it.send(0, 1003).await;

    site.settle(parked(&machines[0], 1)).await;
    it.send(0, 50_000).await;
    site.settle(staged(&machines[0], 2, &globex)).await;
    it.await_reading().await;
    it.send(0, 60_000).await;
    site.settle(joined(&machines[0], 2, &globex)).await;
    it.await_reading().await;
    it.send(0, 20).await;
    it.assert_billed("globex", "main", 20).await;

    for (generation, project, bytes) in [(1, "vision", 300), (2, "speech", 4000)] {
        let wish = joined(&machines[1], generation, acme);
        site.settle(PlaceMachineRequest { project_id: project.into(), ..wish }).await;
        it.await_reading().await;
        it.send(1, bytes).await;
        it.assert_billed("acme", project, bytes).await;
    }
    assert_eq!((it.billed("acme", "main"), it.billed("acme", "vision")), (1003, 300));
}

#[tokio::test]
async fn counting_survives_a_reset_an_outage_and_a_restart() {
    let mut it = Metered::start(|_| {}).await;
    it.send(0, 8000).await;

    // The next reading shows the reset and the bytes since, together.
    it.disturb("freeze").await;
    it.disturb("reset").await;
    it.send(0, 800).await;
    it.disturb("normal").await;
    it.assert_billed("acme", "main", 8800).await;

    it.site.fault("ufm", "down").await;
    it.send(0, 80).await;
    it.site.restart().await;
    it.site.fault("ufm", "none").await;
    it.assert_billed("acme", "main", 8880).await;
}

#[tokio::test]
async fn an_unreadable_counter_is_not_taken_for_a_reset() {
    let it = Metered::start(|_| {}).await;
    it.send(0, 8000).await;
    it.disturb("garble").await;
    it.send(0, 800).await;
    it.disturb("normal").await;
    it.assert_billed("acme", "main", 8800).await;
}

#[tokio::test]
async fn an_impossible_saturated_or_falsely_low_reading_is_never_billed() {
    let it = Metered::start(|_| {}).await;
    it.send(0, 8 * 1111).await;
    for wrong in [",9000000000000000000,", ",18446744073709551615,", ",0,"] {
        it.telemetry.script().rewrite = Some((",1111,", wrong));
        it.await_reading().await;
        it.telemetry.script().rewrite = None;
        it.await_reading().await;
    }
    it.send(0, 5).await;
    it.assert_billed("acme", "main", 8 * 1111 + 5).await;
}

#[tokio::test]
async fn a_counter_of_words_is_multiplied() {
    let in_words = |it: &mut Telemetry| {
        (it.counter, it.bytes_per_count) = ("PortXmitData".into(), 4.try_into().unwrap());
    };
    let it = Metered::start(in_words).await;
    it.send(0, 3200).await;
    it.assert_billed("acme", "main", 3200).await;
}
