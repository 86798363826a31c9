use std::net::Ipv4Addr;

use network_manager::Config;
use proto::network::v1::{RuleAction::Deny, RuleDirection::Inbound};
use serde_json::json;
use tokio::net::TcpSocket;
use url::Url;

use crate::{
    patrol::assert_intact,
    site::{Site, Truth, joined},
    user::rule,
};

#[tokio::test]
async fn every_driver_leaves_a_dead_address_for_its_standby() {
    // Ours, so that nothing else can be there, and not listening.
    let dead = TcpSocket::new_v4().unwrap();
    dead.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let demote = |url: &mut Url, standbys: &mut Vec<Url>| {
        standbys.push(url.clone());
        url.set_port(Some(dead.local_addr().unwrap().port())).unwrap();
    };
    let first_is_dead = |Config { ndfc, ufm, panos, .. }: &mut Config| {
        let (ufm, panos) = (ufm.as_mut().unwrap(), panos.as_mut().unwrap());
        demote(&mut ndfc.url, &mut ndfc.standby_urls);
        demote(&mut ufm.url, &mut ufm.standby_urls);
        // The passive peer comes second, and the active one last.
        demote(&mut panos.url, &mut panos.standby_urls);
    };
    let site = Site::with(|_| {}, first_is_dead).await;

    let (machine, network) = (&site.machines().await[0], site.linked("acme", "10.20.0.0/16").await);
    site.settle(joined(machine, 1, &network)).await;
    assert_eq!(site.truth(machine).await, Truth::joined(&network));
    assert_intact(&site.inspect("acme").await);
}

#[tokio::test]
async fn the_firewalls_may_swap_roles_and_back() {
    let site = Site::start().await;
    let (admin, network) = (site.admin("acme"), site.linked("acme", "10.20.0.0/16").await);
    for port in [22, 23] {
        site.steer("panos/failover", json!({})).await;
        admin.apply(&network, &[rule(Deny, Inbound, "", &port.to_string())], None).await;
        assert!(!site.lets_in(&network, "10.20.1.1", port).await);
    }
}

#[tokio::test]
async fn a_passive_firewall_without_a_peer_is_waited_for() {
    let site = Site::with(|_| {}, |it| it.panos.as_mut().unwrap().standby_urls.clear()).await;
    let (admin, _) = (site.admin("acme"), site.create("acme").await);
    site.steer("panos/failover", json!({})).await;
    let network = admin.ask("vpc", "10.20.0.0/16").await.unwrap();
    admin.held_up_by(&network, "not the active one").await;
    site.steer("panos/failover", json!({})).await;
    assert!(site.lets_in(&admin.in_force(&network).await, "10.20.1.1", 22).await);
}
