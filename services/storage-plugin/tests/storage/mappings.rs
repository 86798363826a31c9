use std::time::Instant;

use domain::Code;
use futures::future::join_all;
use proto::common::v1::SetupState;

use crate::{
    plugin::{Plugin, request, start},
    site::{Machine, Sim},
};

#[tokio::test(flavor = "multi_thread")]
async fn sixty_four_machines_come_and_go_at_once() {
    let (sim, plugin) = start().await;
    let began = Instant::now();
    let (nodemap, machines) = (plugin.onboard("acme").await, sim.machines().await);
    println!("a directory: {:?}", began.elapsed());

    for (generation, machines) in [(1, &machines[..1]), (2, &machines[..64])] {
        for (tenant, expected) in [("acme", Some(nodemap.clone())), ("", None)] {
            let began = Instant::now();
            join_all(machines.iter().map(|machine| plugin.settle(machine, generation, tenant)))
                .await;
            println!("{} machines to {tenant:?}: {:?}", machines.len(), began.elapsed());
            for machine in machines {
                assert_eq!(sim.nodemap_of(machine).await, expected);
            }
        }
    }
}

#[tokio::test]
async fn generations_only_move_forward() {
    let (sim, plugin) = start().await;
    let (_, globex) = tokio::join!(plugin.onboard("acme"), plugin.onboard("globex"));
    let machine = &sim.machines().await[0];
    let refused = async |generation, tenant| {
        assert_eq!(plugin.map(machine, generation, tenant).await.unwrap_err().code, Code::Conflict);
    };

    plugin.settle(machine, 1, "").await;
    refused(1, "acme").await;
    plugin.settle(machine, 2, "acme").await;
    refused(2, "globex").await;
    plugin.settle(machine, 3, "globex").await;
    refused(2, "").await;
    refused(2, "acme").await;
    assert_eq!(sim.nodemap_of(machine).await.unwrap(), globex);
}

#[tokio::test]
async fn a_machine_without_infiniband_needs_no_lustre() {
    let (sim, plugin) = start().await;
    sim.fault("down").await;
    let machine = Machine { id: "cpu001".into(), address: String::new() };
    for tenant in ["acme", ""] {
        assert!(plugin.settle(&machine, 1, tenant).await.isolation.is_empty());
    }
}

#[tokio::test]
async fn a_stray_range_leaves_a_tenants_nodemap() {
    let (sim, plugin) = start().await;
    let (acme, globex) = tokio::join!(plugin.onboard("acme"), plugin.onboard("globex"));
    for (machine, (tenant, expected)) in
        sim.machines().await.iter().zip([("", None), ("globex", Some(globex))])
    {
        sim.add_range(&acme, &machine.address).await;
        plugin.settle(machine, 1, tenant).await;
        assert_eq!(sim.nodemap_of(machine).await, expected);
    }
}

#[tokio::test]
async fn an_unmapping_does_not_settle_inside_a_wider_range() {
    let (sim, plugin) = start().await;
    let (nodemap, machine) = (plugin.onboard("acme").await, &sim.machines().await[0]);
    let subnet = format!("{}.[0-255]", machine.address.rsplit_once('.').unwrap().0);
    sim.add_range(&nodemap, &subnet).await;
    plugin.stalls(machine, 1, "", "wider range").await;
    sim.exec(&format!("lctl nodemap_del_range --name {nodemap} --range '{subnet}@o2ib'")).await;
    plugin.settle(machine, 1, "").await;
}

#[tokio::test]
async fn the_sites_own_nodemaps_are_left_alone() {
    let (sim, plugin) = start().await;
    plugin.onboard("acme").await;
    let machine = &sim.machines().await[0];
    sim.exec("lctl nodemap_add gateways").await;
    sim.add_range("gateways", &machine.address).await;
    let before = sim.state().await;
    plugin.stalls(machine, 1, "acme", "in another nodemap").await;
    plugin.settle(machine, 1, "").await;
    assert_eq!(sim.state().await, before);
}

#[tokio::test]
async fn an_address_has_one_holder() {
    let (sim, plugin) = start().await;
    let (nodemap, machine) = (plugin.onboard("acme").await, &sim.machines().await[0]);
    plugin.settle(machine, 1, "acme").await;
    let double = Machine { id: "double".into(), address: machine.address.clone() };
    plugin.stalls(&double, 1, "", "the same InfiniBand address").await;
    assert_eq!(sim.nodemap_of(machine).await.unwrap(), nodemap);
}

#[tokio::test]
async fn no_range_is_added_to_a_nodemap_without_its_fileset() {
    let (sim, plugin) = start().await;
    let (nodemap, machine) = (plugin.onboard("acme").await, &sim.machines().await[0]);
    sim.exec(&format!("lctl nodemap_set_fileset --name {nodemap} --fileset clear")).await;
    plugin.stalls(machine, 1, "acme", "lost its fileset").await;
    assert_eq!(sim.nodemap_of(machine).await, None);
}

#[tokio::test]
async fn a_mapping_waits_for_its_directory() {
    let (sim, plugin) = start().await;
    let machine = &sim.machines().await[0];
    plugin.stalls(machine, 1, "acme", "no active directory").await;
    let directory = plugin.reaches(&request("acme", None), SetupState::Active).await;
    plugin.settle(machine, 1, "acme").await;
    assert_eq!(sim.nodemap_of(machine).await.unwrap(), directory.nodemap);
}

#[tokio::test]
async fn a_tenant_from_before_the_site_had_lustre_goes_without_until_it_orders() {
    let sim = Sim::start(Default::default()).await;
    let plugin = Plugin::start(None).await;
    plugin.onboard("acme").await;
    let (plugin, machine) = (
        plugin.restart(|config| config.lustre = Some(sim.settings.clone())).await,
        &sim.machines().await[0],
    );
    plugin.settle(machine, 1, "acme").await;
    assert_eq!(sim.nodemap_of(machine).await, None);

    let directory = plugin.order_gb(1).await.unwrap();
    plugin.settle(machine, 2, "acme").await;
    assert_eq!(sim.nodemap_of(machine).await, Some(directory.nodemap));
}
