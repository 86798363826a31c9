//! The records are set back, while the fabrics keep what was done since.

use std::time::Duration;

use devstack::testing::{self, eventually};
use domain::{Code, NetworkId, Port};
use futures::TryStreamExt;
use mongodb::{Client, bson::Document};
use network_manager::{Config, recovery::Recovery};
use proto::{common::v1::SetupState, network::v1::PlaceMachineRequest};
use reconcile::recovery::Rehoming;
use secrecy::{ExposeSecret, SecretString};

use crate::site::{Site, Truth, joined, parked, staged};

/// Copies the records into a database that no loop has seen.
async fn copy_records(site: &Site) -> SecretString {
    let open =
        async |url: &str| Client::with_uri_str(url).await.unwrap().default_database().unwrap();
    let url = testing::mongodb().await;
    let (from, to) = (open(site.config.database.url.expose_secret()).await, open(&url).await);
    for name in from.list_collection_names().await.unwrap().iter().filter(|it| *it != "writers") {
        let found = from.collection::<Document>(name).find(Document::new()).await.unwrap();
        for document in found.try_collect::<Vec<_>>().await.unwrap() {
            to.collection::<Document>(name).insert_one(document).await.unwrap();
        }
    }
    url.into()
}

/// Returns the remedies that were accepted, and the records that were replaced.
async fn restore(
    site: &mut Site,
    old: SecretString,
    taken: &PlaceMachineRequest,
) -> (String, SecretString) {
    site.stop();
    let replaced = std::mem::replace(&mut site.config.database.url, old);
    let port = |it: &proto::common::v1::SwitchPort| Port {
        switch: it.switch.clone(),
        name: it.port.clone(),
    };
    let rehomings = [Rehoming {
        machine_id: taken.machine_id.parse().unwrap(),
        generation: 1000,
        ports: taken.ports.iter().map(port).collect(),
        guids: taken.ib_guids.iter().map(|guid| guid.parse().unwrap()).collect(),
        ib_address: None,
        home: None,
    }];
    let recovery = Recovery::compare(&site.config).await.unwrap();
    let remedies = recovery.differences().into_iter().map(|it| it.remedy).collect();
    let now = domain::time::now();
    recovery.accept(&rehomings, store::hold::Gap { since: now, until: now }).await.unwrap();
    site.restart().await;
    (remedies, replaced)
}

#[tokio::test]
async fn a_deleted_network_does_not_take_its_pkey_back_from_the_next_tenant() {
    let one_pkey = |it: &mut Config| {
        (it.pools.pkeys.first, it.patrol_every) = (0x7ffe, Duration::from_secs(1));
    };
    let mut site = Site::with(|_| {}, one_pkey).await;
    let (machine, gone) = (site.machines().await.remove(0), site.create("gone").await);
    site.settle(staged(&machine, 1, &gone)).await;
    site.settle(joined(&machine, 1, &gone)).await;
    let old = copy_records(&site).await;

    site.settle(parked(&machine, 1)).await;
    site.remove(&gone).await;
    let heir = site.create("heir").await;
    site.settle(staged(&machine, 2, &heir)).await;
    site.settle(joined(&machine, 2, &heir)).await;
    let objects = site.objects().await;

    let (remedies, lost) = restore(&mut site, old, &machine).await;
    assert!(remedies.contains("Fail it") && remedies.contains("reserve"), "{remedies}");
    let id = gone.network_id.parse().unwrap();
    eventually("the old network to fail", || async {
        (site.ensure("gone", &id).await.unwrap().state() == SetupState::Failed).then_some(())
    })
    .await;
    site.settle(parked(&machine, 1000)).await;
    assert_eq!(site.truth(&machine).await, Truth::parked());
    assert_eq!(site.objects().await, objects);
    let refusal = site.ensure("next", &NetworkId::generate()).await.unwrap_err();
    assert_eq!(refusal.code, Code::NoCapacity, "{refusal:?}");

    // The lost records stand in for an operator who removes the objects by hand.
    let restored = std::mem::replace(&mut site.config.database.url, lost);
    site.restart().await;
    site.settle(parked(&machine, 2)).await;
    site.remove(&heir).await;
    site.config.database.url = restored;
    site.restart().await;
    eventually("the pools to be empty", || async {
        site.pools().await.items.iter().all(|pool| pool.used == 0).then_some(())
    })
    .await;
    assert_eq!(site.create("next").await.pkey, heir.pkey);
}

#[tokio::test]
async fn a_warm_vrf_that_was_taken_since_is_not_given_out_again() {
    let mut site = Site::with(|_| {}, |it| it.pools.warm_vrfs = 1).await;
    eventually("a warm VRF", || async { (site.pools().await.warm_vrfs == 1).then_some(()) }).await;
    let (old, machine) = (copy_records(&site).await, site.machines().await.remove(0));
    let first = site.create("first").await;
    assert!(first.vrf.starts_with("warm-"));
    site.settle(staged(&machine, 1, &first)).await;
    site.settle(joined(&machine, 1, &first)).await;

    restore(&mut site, old, &machine).await;
    assert_ne!(site.create("second").await.vrf, first.vrf);
    assert!(site.truth(&machine).await.vlans.is_empty());
}

#[tokio::test]
async fn a_link_that_was_made_since_leaves_the_firewall_and_can_be_made_again() {
    let mut site = Site::start().await;
    let (machine, vpc) = (site.machines().await.remove(0), "10.20.0.0/16");
    let kept = site.linked("kept", vpc).await;
    site.create("acme").await;
    let (old, rules) = (copy_records(&site).await, site.rule_names().await);
    let lost = site.admin("acme").link("vpc", vpc).await;
    site.linked("newer", vpc).await;

    let (remedies, _) = restore(&mut site, old, &machine).await;
    assert_eq!(remedies.matches("link that VPC again").count(), 2, "{remedies}");
    assert_eq!(site.rule_names().await, rules);
    let subinterface = format!("ethernet1/2.{}", lost.vlans.unwrap().reserved);
    assert!(!site.firewall().await.to_string().contains(&subinterface));
    assert!(site.lets_in(&kept, "10.20.3.4", 22).await);
    let again = site.admin("acme").link("vpc", vpc).await;
    assert!(site.firewall().await.to_string().contains(&subinterface));
    assert!(site.lets_in(&again, "10.20.3.4", 22).await);
}
