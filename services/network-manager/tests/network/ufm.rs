//! The traps of UFM.

use network_manager::{Config, config::Qos};
use serde_json::json;
use simulator::MissingPartition;

use crate::{
    patrol::assert_intact,
    site::{STORAGE, Site, Truth, joined, parked},
};

#[tokio::test]
async fn a_partition_that_vanishes_with_its_last_member_comes_back_with_its_qos() {
    for style in [MissingPartition::EmptyObject, MissingPartition::NotFound] {
        let without_storage = |config: &mut Config| {
            let ufm = config.ufm.as_mut().unwrap();
            ufm.storage_guids.clear();
            ufm.qos = Some(Qos { mtu_limit: 4, service_level: 3, rate_limit: 400.0 });
        };
        let site = Site::with(|it| it.ufm_missing_partition = style, without_storage).await;
        let (machine, network) = (&site.machines().await[0], site.create("acme").await);
        for generation in 1..=2 {
            site.settle(joined(machine, generation, &network)).await;
            let partition = &site.control("devices/ufm").await["partitions"][0];
            assert_eq!(partition["pkey"], network.pkey);
            let qos = json!({ "mtu_limit": 4, "service_level": 3, "rate_limit": 400.0 });
            assert_eq!(partition["qos_conf"], qos);

            site.settle(parked(machine, generation)).await;
            assert_eq!(site.control("devices/ufm").await["partitions"], json!([]));
            assert_intact(&site.inspect("acme").await);
        }
        assert_eq!(site.pools().await.items.last().unwrap().used, 1);
    }
}

#[tokio::test]
async fn members_come_and_go_without_touching_the_others() {
    let site = Site::start().await;
    let (machines, network) = (site.machines().await, site.create("acme").await);
    for machine in &machines[..2] {
        site.settle(joined(machine, 1, &network)).await;
    }
    let reach = format!("reach?from={}&to={}", machines[0].machine_id, machines[1].machine_id);
    assert_eq!(site.control(&reach).await["infiniband"], true);

    site.settle(parked(&machines[0], 1)).await;
    let left = [&STORAGE.map(String::from)[..], &machines[1].ib_guids].concat();
    assert_eq!(site.members(&network.pkey).await, left);
}

#[tokio::test]
async fn keys_and_guids_are_compared_as_numbers() {
    let site =
        Site::with(|_| {}, |it| (it.pools.pkeys.first, it.pools.pkeys.last) = (0x1a4, 0x1a4)).await;
    let (machine, network) = (&site.machines().await[0], site.create("acme").await);
    for (generation, habit, spelling) in
        [(1, "odd_pkeys", "0x81A4"), (2, "odd_guids", "0x000002C903")]
    {
        site.steer("ufm/settings", json!({ habit: true })).await;
        site.settle(joined(machine, generation, &network)).await;
        assert_intact(&site.inspect("acme").await);
        assert!(site.ufm.has_said(spelling), "{spelling}");
        site.settle(parked(machine, generation)).await;
        assert_eq!(site.truth(machine).await, Truth::parked());
    }
}

#[tokio::test]
async fn a_change_counts_only_once_it_is_enforced() {
    let site = Site::start().await;
    let machine = &site.machines().await[0];
    let (old, new) = (site.create("old").await, site.create("new").await);
    site.steer("ufm/settings", json!({ "lag": "1s" })).await;
    for (generation, network) in [(1, &old), (2, &new)] {
        site.settle(joined(machine, generation, network)).await;
        assert_eq!(site.truth(machine).await, Truth::joined(network));
    }
}

#[tokio::test]
async fn a_port_that_goes_down_is_blamed_on_its_own_machine() {
    let site = Site::start().await;
    let (machines, network) = (site.machines().await, site.create("acme").await);
    // With this the driver has listed all ports, while that one was up.
    site.settle(joined(&machines[2], 1, &network)).await;
    site.steer(
        &format!("machines/{}/faults", machines[0].machine_id),
        json!({ "kind": "ib_down" }),
    )
    .await;

    let broken = joined(&machines[0], 1, &network);
    tokio::join!(
        site.held_up_by(broken.clone(), "no host port"),
        site.settle(joined(&machines[1], 1, &network)),
    );
    assert!(site.place(&broken).await.unwrap().machine_at_fault);
}
