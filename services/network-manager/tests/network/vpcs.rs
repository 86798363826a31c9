use std::collections::BTreeSet;

use domain::Code;
use futures::future::join_all;
use proto::{
    common::v1::{IsolationLayer, SetupState},
    network::v1::CreateVpcRequest,
};

use crate::site::{Site, Truth, joined, parked, staged};

#[tokio::test]
async fn the_first_vpc_takes_the_default_network_and_each_further_one_gets_its_own() {
    let site = Site::start().await;
    let (admin, default) = (site.admin("acme"), site.create("acme").await);
    let before = (site.objects().await, site.firewall().await["running"].clone());

    let first = admin.link("first", "10.20.0.0/16").await;
    assert_eq!((&first.network_id, first.is_default), (&default.network_id, true));
    assert!(first.isolation().any(|layer| layer == IsolationLayer::Firewall));
    let second = admin.link("second", "10.21.0.0/16").await;
    let third = admin.link("third", "192.168.0.0/24").await;
    assert_eq!(
        (&*second.vpc_id, &*second.cidr, second.is_default),
        ("second", "10.21.0.0/16", false)
    );
    assert_eq!(second.pkey, first.pkey);
    assert_eq!(BTreeSet::from([&first.vrf, &second.vrf, &third.vrf]).len(), 3);
    assert_eq!(site.resolve("acme", "").await.unwrap().network_id, default.network_id);
    let listed = BTreeSet::from_iter(admin.list().await.into_iter().map(|it| it.vpc_id));
    assert!(listed.iter().eq(["first", "second", "third"]));

    for network in [&second, &third] {
        assert_eq!(admin.delete(network).await.state(), SetupState::Deleted);
        assert_eq!(admin.ask_to_delete(network).await.unwrap().state(), SetupState::Deleted);
    }
    let unlinked = admin.delete(&first).await;
    assert_eq!((unlinked.state(), &unlinked.firewall), (SetupState::Active, &None));
    assert_eq!(admin.list().await.len(), 1);
    assert_eq!((site.objects().await, site.firewall().await["running"].clone()), before);

    assert_eq!(admin.ask_to_delete(&first).await.unwrap_err().code, Code::Conflict);
    assert_eq!(admin.link("fourth", "10.21.0.0/16").await.network_id, default.network_id);
}

#[tokio::test]
async fn racing_requests_make_one_network_for_each_vpc_and_never_overlap() {
    let site = Site::start().await;
    let admin = site.admin("acme");
    site.linked("acme", "10.20.0.0/16").await;

    let repeats = join_all((0..4).map(|_| admin.ask("same", "10.21.0.0/16"))).await;
    assert_eq!(BTreeSet::from_iter(repeats.into_iter().map(|it| it.unwrap().network_id)).len(), 1);
    let rivals = join_all(["a", "b", "c"].map(|id| admin.ask(id, "10.22.0.0/16"))).await;
    let refusals: Vec<_> = rivals.into_iter().filter_map(|it| Some(it.err()?.code)).collect();
    assert_eq!(refusals, [Code::Conflict; 2]);
    assert_eq!(admin.list().await.len(), 3);
}

#[tokio::test]
async fn a_bad_cidr_or_id_is_refused_by_name() {
    let site = Site::start().await;
    let (admin, _) = (site.admin("acme"), site.create("acme").await);
    for (cidr, words) in [
        ("", "not an IPv4 CIDR"),
        ("10.20.0.0/33", "not an IPv4 CIDR"),
        ("010.20.0.0/16", "not an IPv4 CIDR"),
        ("fd00::/64", "not an IPv4 CIDR"),
        ("10.20.0.0/16</ip-netmask>", "not an IPv4 CIDR"),
        ("10.20.0.1/16", "its network is 10.20.0.0/16"),
        ("0.0.0.0/0", "8 to 30"),
        ("10.20.0.1", "8 to 30"),
        ("127.0.0.0/16", "loopback"),
        ("169.254.0.0/24", "link-local"),
        ("224.0.0.0/8", "multicast"),
    ] {
        let error = admin.ask("vpc", cidr).await.unwrap_err();
        assert_eq!(error.code, Code::InvalidArgument, "{cidr}");
        assert!(error.detail.starts_with("cidr") && error.detail.contains(words), "{error}");
    }
    for id in ["", "a']/..", "<a/>", "a\"b"] {
        let error = admin.ask(id, "10.20.0.0/16").await.unwrap_err();
        assert!(
            error.code == Code::InvalidArgument && error.detail.starts_with("vpc_id"),
            "{error}"
        );
    }
    assert_eq!(admin.list().await[0].vpc_id, "");
}

#[tokio::test]
async fn overlap_is_refused_within_a_tenant_only() {
    let site = Site::start().await;
    let (admin, network) = (site.admin("acme"), site.linked("acme", "10.20.0.0/16").await);
    for (id, cidr, words) in [
        ("inner", "10.20.5.0/24", "overlaps 10.20.0.0/16 of VPC vpc"),
        ("outer", "10.16.0.0/12", "overlaps 10.20.0.0/16 of VPC vpc"),
        ("workers", &network.worker_cidr, "of network"),
        ("vpc", "10.30.0.0/16", "already linked, as 10.20.0.0/16"),
    ] {
        let error = admin.ask(id, cidr).await.unwrap_err();
        assert!(error.code == Code::Conflict && error.detail.contains(words), "{error}");
    }
    assert_eq!(site.linked("globex", "10.20.0.0/16").await.cidr, network.cidr);
}

#[tokio::test]
async fn a_network_in_use_is_not_deleted() {
    let site = Site::start().await;
    let (admin, machines) = (site.admin("acme"), site.machines().await);
    let default = site.linked("acme", "10.20.0.0/16").await;
    let second = admin.link("second", "10.21.0.0/16").await;
    site.settle(staged(&machines[0], 1, &default)).await;
    site.settle(joined(&machines[1], 1, &second)).await;

    for network in [&default, &second] {
        let error = admin.ask_to_delete(network).await.unwrap_err();
        assert!(error.code == Code::Conflict && error.detail.contains("in use"), "{error}");
    }
    assert_eq!(site.truth(&machines[1]).await, Truth::joined(&second));
    site.settle(parked(&machines[1], 1)).await;
    assert_eq!(admin.delete(&second).await.state(), SetupState::Deleted);
}

#[tokio::test]
async fn only_its_tenant_sees_a_network_and_only_its_maker_changes_it() {
    let site = Site::start().await;
    site.create("acme").await;
    let network = site.project_admin("acme", "vision").link("vpc", "10.20.0.0/16").await;

    let stranger = site.admin("globex");
    assert_eq!(stranger.list().await, []);
    assert_eq!(stranger.get(&network).await.unwrap_err().code, Code::NotFound);
    let order = CreateVpcRequest { tenant_id: "acme".into(), ..stranger.order("x", "10.9.0.0/16") };
    assert_eq!(stranger.send(order).await.unwrap_err().code, Code::Forbidden);

    let neighbour = site.project_admin("acme", "speech");
    assert_eq!(neighbour.get(&network).await.unwrap().vpc_id, "vpc");
    for (user, code) in [(stranger, Code::NotFound), (neighbour, Code::Forbidden)] {
        assert_eq!(user.set(&network, &[], Some(true)).await.unwrap_err().code, code);
        assert_eq!(user.ask_to_delete(&network).await.unwrap_err().code, code);
    }
    site.admin("acme").apply(&network, &[], Some(true)).await;
}

#[tokio::test]
async fn a_tenants_removal_takes_all_its_vpcs_along() {
    let site = Site::start().await;
    let before =
        (site.objects().await, site.firewall().await["running"].clone(), site.pools().await);
    let (admin, default) = (site.admin("acme"), site.linked("acme", "10.20.0.0/16").await);
    admin.apply(&admin.link("second", "10.21.0.0/16").await, &[], Some(true)).await;
    admin.ask("unfinished", "10.22.0.0/16").await.unwrap();

    site.remove(&default).await;
    let after =
        (site.objects().await, site.firewall().await["running"].clone(), site.pools().await);
    assert_eq!(after, before);
    assert_eq!(admin.ask("late", "10.23.0.0/16").await.unwrap_err().code, Code::Conflict);
}

#[tokio::test]
async fn without_a_firewall_a_vpc_is_only_a_record() {
    let site = Site::with(|_| {}, |config| config.panos = None).await;
    let (admin, network) = (site.admin("acme"), site.linked("acme", "10.20.0.0/16").await);
    assert!(network.isolation().eq([IsolationLayer::Vrf, IsolationLayer::Pkey]));
    for (nat, words) in [(None, "no firewall"), (Some(true), "no egress NAT")] {
        let error = admin.set(&network, &[], nat).await.unwrap_err();
        assert!(error.code == Code::Conflict && error.detail.contains(words), "{error}");
    }
    assert_eq!(admin.ask_to_delete(&network).await.unwrap().vpc_id, "");
}
