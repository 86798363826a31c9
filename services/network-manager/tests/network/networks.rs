use std::{collections::BTreeSet, time::Duration};

use devstack::testing::eventually;
use domain::{Code, NetworkId};
use futures::future::join_all;
use network_manager::{Config, config::Span};
use proto::common::v1::{IsolationLayer, SetupState};
use simulator::MissingPartition;

use crate::site::{STORAGE, Site, Truth, joined, parked};

fn room_for_one(config: &mut Config) {
    config.pools.network_vlans = Span { first: 899, last: 904 };
    config.pools.pkeys = Span { first: 0x1a4, last: 0x1a4 };
}

#[tokio::test]
async fn a_network_is_created_once_and_removed_without_trace() {
    let site = Site::start().await;
    let before = site.objects().await;
    let network = site.create("acme").await;

    let ours = ["", "-cp", "-gpu", "-lb", "-rsv"].map(|suffix| format!("{}{suffix}", network.vrf));
    let ours: BTreeSet<_> = ours.into_iter().chain([network.pkey.clone()]).collect();
    assert_eq!(&site.objects().await - &before, ours);
    assert_eq!(site.members(&network.pkey).await, STORAGE);
    assert!(network.isolation().eq([IsolationLayer::Vrf, IsolationLayer::Pkey]));

    site.ndfc.take_writes();
    let id = network.network_id.parse().unwrap();
    assert_eq!(site.ensure("acme", &id).await.unwrap().vlans, network.vlans);
    assert_eq!(site.ndfc.take_writes(), [""; 0]);

    site.remove(&network).await;
    assert_eq!(site.objects().await, before);
}

#[tokio::test]
async fn a_network_removed_first_is_never_created() {
    let site = Site::start().await;
    let id = NetworkId::generate();
    assert_eq!(site.ask_to_remove("acme", id.as_str()).await.unwrap().state(), SetupState::Deleted);
    assert_eq!(site.ensure("acme", &id).await.unwrap().state(), SetupState::Deleted);
    assert_eq!(site.ndfc.take_writes(), [""; 0]);
}

#[tokio::test]
async fn lookalike_tenants_arriving_together_share_nothing() {
    let tight = |config: &mut Config| config.pools.network_vlans = Span { first: 2300, last: 2315 };
    let site = Site::with(|_| {}, tight).await;
    let networks = join_all(["a.b", "a-b", "A.B", "ab"].map(|tenant| site.create(tenant))).await;

    let mut seen = BTreeSet::new();
    for network in &networks {
        let vlans = network.vlans.unwrap();
        let vlans = [vlans.control_plane, vlans.gpu_worker, vlans.load_balancer, vlans.reserved];
        seen.extend(vlans.map(|vlan| vlan.to_string()));
        seen.extend([&network.vrf, &network.pkey, &network.worker_cidr].map(String::clone));
    }
    assert_eq!(seen.len(), 4 * 7);

    let theirs = &networks[0].network_id;
    assert_eq!(site.resolve("ab", theirs).await.unwrap_err().code, Code::NotFound);
    assert_eq!(site.ask_to_remove("ab", theirs).await.unwrap_err().code, Code::NotFound);
}

#[tokio::test]
async fn ids_that_differ_late_or_are_short_get_names_of_their_own_on_every_device() {
    let site = Site::start().await;
    let long = "a-tenant-with-a-very-long-name-that-goes-on-and-on-and-on-and-o";
    let tenants = [format!("{long}1"), format!("{long}2"), "Acme".into(), "acme".into()];
    let networks = join_all(tenants.iter().map(|it| site.linked(it, "10.20.0.0/16"))).await;
    assert_eq!(BTreeSet::from_iter(networks.iter().map(|it| &it.vrf)).len(), 4);
    assert_eq!(BTreeSet::from_iter(site.rule_names().await).len(), 1 + 4 * 4);

    let id = "n.1".parse().unwrap();
    let settled = eventually("the network to settle", || async {
        site.ensure("x", &id).await.ok().filter(|it| it.state() != SetupState::Pending)
    });
    assert_eq!(settled.await.state(), SetupState::Active);
}

#[tokio::test]
async fn a_tenants_networks_share_one_partition_and_the_first_is_the_default() {
    let site = Site::with(|it| it.ufm_missing_partition = MissingPartition::NotFound, |_| {}).await;
    let (first, second) = (site.create("acme").await, site.create("acme").await);
    assert_eq!(first.pkey, second.pkey);
    assert_eq!(site.resolve("acme", "").await.unwrap().network_id, first.network_id);

    site.remove(&first).await;
    assert_eq!(site.members(&second.pkey).await, STORAGE);
    site.remove(&second).await;
    assert!(!site.objects().await.contains(&second.pkey));
    assert_eq!(site.resolve("acme", "").await.unwrap_err().code, Code::NotFound);
}

#[tokio::test]
async fn an_exhausted_pool_is_named_and_refills_after_a_removal() {
    let site = Site::with(
        |_| {},
        |config| {
            room_for_one(config);
            config.pools.vrf_vlans = Span { first: 2000, last: 2001 };
        },
    )
    .await;
    let first = site.create("first").await;
    let vlans = first.vlans.unwrap();
    let vlans = [vlans.control_plane, vlans.gpu_worker, vlans.load_balancer, vlans.reserved];
    assert_eq!(BTreeSet::from(vlans), [899, 900, 903, 904].into());

    // The second refusal would name the VRF VLANs, had the first kept the one that it drew.
    for _ in 0..2 {
        let refusal = site.ensure("second", &NetworkId::generate()).await.unwrap_err();
        assert_eq!(refusal.code, Code::NoCapacity);
        assert!(refusal.detail.contains("network_vlans"), "{refusal}");
    }
    site.remove(&first).await;
    assert_eq!(site.create("second").await.pkey, "0x1a4");
}

#[tokio::test]
async fn a_rejected_creation_is_torn_down() {
    let site = Site::with(|_| {}, room_for_one).await;
    let before = site.objects().await;
    for (device, name) in [("ndfc", "NDFC"), ("ufm", "UFM")] {
        site.fault(device, "reject").await;
        let network = site.try_create("acme").await;
        assert_eq!(network.state(), SetupState::Failed);
        assert!(network.reason.starts_with(&format!("{name} refused")), "{}", network.reason);
        assert_eq!(site.objects().await, before);
        site.fault(device, "none").await;
    }
    site.create("other").await;
}

#[tokio::test]
async fn a_foreign_partition_is_neither_adopted_nor_deleted() {
    let site = Site::with(|_| {}, room_for_one).await;
    let guid = site.machines().await[0].ib_guids[0].clone();
    site.plant_partition("0x1a4", &guid).await;

    let network = site.try_create("acme").await;
    assert_eq!(network.state(), SetupState::Failed);
    assert_eq!(network.reason, "PKey 0x1a4 is already in use on UFM");
    assert_eq!(site.members("0x1a4").await, [guid]);
}

#[tokio::test]
async fn no_partition_is_made_while_the_default_one_is_open() {
    let site = Site::start().await;
    site.ufm.script().rewrite = Some(("limited", "full"));
    let network = site.try_create("acme").await;
    assert_eq!(network.state(), SetupState::Failed);
    assert!(network.reason.contains("not limited"), "{}", network.reason);
    assert_eq!(site.ufm.take_writes(), [""; 0]);
}

#[tokio::test]
async fn writes_whose_replies_are_lost_are_read_back_and_not_repeated() {
    let site = Site::start().await;
    let (before, machine) = (site.objects().await, &site.machines().await[0]);
    site.ndfc.script().lose_write_replies = true;
    site.ufm.script().lose_write_replies = true;

    let network = site.create("acme").await;
    assert_eq!((site.ndfc.take_writes().len(), site.ufm.take_writes().len()), (5, 1));
    site.settle(joined(machine, 1, &network)).await;
    assert_eq!(site.truth(machine).await, Truth::joined(&network));
    site.settle(parked(machine, 1)).await;
    assert_eq!(site.truth(machine).await, Truth::parked());

    site.ndfc.script().lose_write_replies = false;
    site.remove(&network).await;
    assert_eq!(site.objects().await, before);
}

#[tokio::test]
async fn a_silent_device_means_waiting_and_not_failure() {
    let site = Site::start().await;
    site.fault("ndfc", "lose_replies").await;
    let id = NetworkId::generate();
    let reaches = |state: SetupState, reason: &'static str| {
        let (site, id) = (&site, &id);
        eventually(reason, move || async move {
            let network = site.ensure("acme", id).await.unwrap();
            (network.state() == state && network.reason == reason).then_some(())
        })
    };
    reaches(SetupState::Pending, "NDFC is not answering").await;
    assert_eq!(site.resolve("acme", "").await.unwrap_err().code, Code::Conflict);
    site.fault("ndfc", "none").await;
    reaches(SetupState::Active, "").await;
}

#[tokio::test]
async fn an_expired_login_is_renewed() {
    let site = Site::with(|it| it.delays.ndfc_token = Duration::from_millis(300), |_| {}).await;
    eventually("a second login", || async {
        site.remove(&site.create("acme").await).await;
        (site.ndfc.script().logins > 1).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_wrong_password_is_not_tried_over_and_over() {
    let site = Site::with(|_| {}, |config| config.ndfc.password = "wrong".into()).await;
    let id = NetworkId::generate();
    eventually("the logins to pause", || async {
        let network = site.ensure("acme", &id).await.unwrap();
        assert_eq!(network.state(), SetupState::Pending);
        network.reason.contains("NDFC's login").then_some(())
    })
    .await;
    assert_eq!(site.ndfc.script().logins, 3);
}
