use std::collections::BTreeSet;

use devstack::testing::eventually;
use domain::{Code, NetworkId};
use ipnet::Ipv4Net;
use network_manager::{Config, config::Span};
use proto::{common::v1::SetupState, network::v1::Network};

use crate::site::{Site, Truth, joined, staged};

fn vlans(network: &Network) -> BTreeSet<u32> {
    let vlans = network.vlans.unwrap();
    [vlans.control_plane, vlans.gpu_worker, vlans.load_balancer, vlans.reserved].into()
}

async fn await_warm(site: &Site, count: u64) {
    eventually("the warm VRFs", || async { (site.pools().await.warm_vrfs == count).then_some(()) })
        .await;
}

#[tokio::test]
async fn pools_say_how_full_they_are_without_their_reserved_values() {
    let around_the_shared =
        |it: &mut Config| it.pools.network_vlans = Span { first: 895, last: 908 };
    let site = Site::with(|_| {}, around_the_shared).await;
    assert_eq!(site.pools().await.networks_left, 3);
    let first = site.linked("acme", "10.20.0.0/16").await;
    let second = site.admin("acme").link("second", "10.21.0.0/16").await;

    let pools = site.pools().await;
    let levels: Vec<_> =
        pools.items.iter().map(|it| (&*it.name, it.size, it.used, it.free)).collect();
    assert_eq!(
        levels,
        [
            ("vrf_vlans", 300, 2, 298),
            ("network_vlans", 12, 8, 4),
            ("vrf_vnis", 9001, 2, 8999),
            ("network_vnis", 19001, 8, 18993),
            ("subnets", 1024, 2, 1022),
            ("pkeys", 32511, 1, 32510),
        ]
    );
    assert_eq!(pools.networks_left, 1);

    let third = site.create("globex").await;
    let drawn = BTreeSet::from_iter([&first, &second, &third].into_iter().flat_map(vlans));
    assert!(drawn.into_iter().eq((895..=900).chain(903..=908)));
    assert_eq!(site.pools().await.networks_left, 0);
}

#[tokio::test]
async fn each_exhausted_pool_is_named_and_nothing_is_kept() {
    let narrowings: [(_, fn(&mut Config)); 5] = [
        ("vrf_vlans", |it| it.pools.vrf_vlans = Span { first: 900, last: 902 }),
        ("vrf_vnis", |it| it.pools.vrf_vnis.last = 50_000),
        ("network_vnis", |it| it.pools.network_vnis.last = 30_006),
        ("subnets", |it| it.pools.subnets = "10.128.0.0/19".parse().unwrap()),
        ("pkeys", |it| it.pools.pkeys.first = 0x7ffe),
    ];
    for (name, narrow) in narrowings {
        let site = Site::with(|_| {}, narrow).await;
        site.create("first").await;
        let before = site.pools().await;
        let error = site.ensure("second", &NetworkId::generate()).await.unwrap_err();
        assert!(error.code == Code::NoCapacity && error.detail.contains(name), "{error}");
        assert_eq!(site.pools().await, before);
    }
}

#[tokio::test]
async fn one_tenant_cannot_empty_the_pools() {
    let site = Site::with(|_| {}, |it| it.pools.networks_per_tenant = 2.try_into().unwrap()).await;
    let (admin, _) = (site.admin("acme"), site.linked("acme", "10.20.0.0/16").await);
    let second = admin.link("second", "10.21.0.0/16").await;
    let error = admin.ask("third", "10.22.0.0/16").await.unwrap_err();
    assert!(error.code == Code::NoCapacity && error.detail.contains("at most 2"), "{error}");
    admin.delete(&second).await;
    admin.link("third", "10.22.0.0/16").await;
}

#[tokio::test]
async fn values_are_reused_only_once_every_device_was_read_back_without_them() {
    let site = Site::with(|_| {}, |it| it.pools.network_vlans.last = 2307).await;
    let (admin, _) = (site.admin("acme"), site.linked("acme", "10.20.0.0/16").await);
    let old = admin.link("second", "10.21.0.0/16").await;
    let assert_still_held = async || {
        let refusal = site.ensure("globex", &NetworkId::generate()).await.unwrap_err();
        assert_eq!(refusal.code, Code::NoCapacity);
    };

    site.fault("panos", "read_only").await;
    admin.ask_to_delete(&old).await.unwrap();
    admin.held_up_by(&old, "no right").await;
    assert_still_held().await;

    // Until then, the fabric's half of the link may still be on its way out.
    let reserved = format!("{}-rsv", old.vrf);
    eventually("the firewall's ports to leave", || async {
        let ports = site.on_fabric("networks", &reserved).await["ports"].clone();
        ports.as_array().unwrap().is_empty().then_some(())
    })
    .await;
    site.fault("ndfc", "read_only").await;
    site.fault("panos", "none").await;
    admin.until(&old, "NDFC's refusal", |it| it.reason.starts_with("NDFC refused")).await;
    assert_still_held().await;

    site.fault("ndfc", "none").await;
    admin.until(&old, "the deletion", |it| it.state() == SetupState::Deleted).await;
    assert_eq!(vlans(&site.linked("globex", "10.21.0.0/16").await), vlans(&old));
}

#[tokio::test]
async fn a_new_block_avoids_the_tenants_vpcs() {
    let site = Site::with(|_| {}, |it| it.pools.subnets = "10.128.0.0/17".parse().unwrap()).await;
    let (admin, default) = (site.admin("acme"), site.create("acme").await);
    let blocks = site.config.pools.subnets.subnets(19).unwrap().map(|it| it.to_string());
    let free: Vec<_> = blocks.filter(|block| *block != default.block).collect();

    admin.link("first", &free[0]).await;
    assert_eq!(admin.link("second", &free[1]).await.block, free[2]);
}

#[tokio::test]
async fn the_smallest_worker_subnet_holds_the_largest_order_and_a_reinstall_keeps_its_address() {
    let site = Site::with(|_| {}, |it| it.pools.worker_prefix = 21).await;
    let (machine, network) = (&site.machines().await[0], site.create("acme").await);
    assert!(network.worker_cidr.parse::<Ipv4Net>().unwrap().hosts().count() > 1024 + 10);

    let address = site.settle(joined(machine, 1, &network)).await.address;
    assert_eq!(site.settle(staged(machine, 2, &network)).await.address, address);
    assert_eq!(site.truth(machine).await, Truth::parked());
    assert_eq!(site.settle(joined(machine, 2, &network)).await.address, address);
}

#[tokio::test]
async fn a_tenant_takes_a_warm_vrf_and_the_pool_refills() {
    let site = Site::with(|_| {}, |it| it.pools.warm_vrfs = 2).await;
    await_warm(&site, 2).await;
    let (warm, left) = (site.objects().await, site.pools().await.networks_left);
    assert_eq!(left, 175);

    // A VRF that had to be made now would be refused.
    site.fault("ndfc", "read_only").await;
    let network = site.create("acme").await;
    assert!(warm.contains(&network.vrf), "{}", network.vrf);
    site.fault("ndfc", "none").await;

    let machine = &site.machines().await[0];
    site.settle(joined(machine, 1, &network)).await;
    assert_eq!(site.truth(machine).await, Truth::joined(&network));
    await_warm(&site, 2).await;
    assert_eq!(site.pools().await.networks_left, left - 1);
}

#[tokio::test]
async fn a_used_vrf_never_returns_to_the_warm_pool_and_a_smaller_pool_is_trimmed() {
    let mut site = Site::start().await;
    let before = (site.objects().await, site.pools().await);
    site.config.pools.warm_vrfs = 1;
    site.restart().await;
    await_warm(&site, 1).await;
    let network = site.create("acme").await;
    assert!(network.vrf.starts_with("warm-"), "{}", network.vrf);
    site.remove(&network).await;
    assert!(!site.objects().await.contains(&network.vrf));

    await_warm(&site, 1).await;
    site.config.pools.warm_vrfs = 0;
    site.restart().await;
    eventually("the spare to go", || async {
        ((site.objects().await, site.pools().await) == before).then_some(())
    })
    .await;
}
