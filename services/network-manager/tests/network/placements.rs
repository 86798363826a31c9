use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use devstack::testing::eventually;
use domain::Code;
use futures::future::join_all;
use ipnet::Ipv4Net;
use proto::common::v1::{IsolationLayer, SetupState};

use crate::site::{STORAGE, Site, Truth, joined, parked, staged};

#[tokio::test]
async fn a_lease_is_staged_joined_and_parked() {
    let site = Site::start().await;
    let (before, machine) = (site.objects().await, &site.machines().await[0]);
    let network = site.create("acme").await;
    site.settle(parked(machine, 0)).await;
    assert_eq!(site.truth(machine).await, Truth::parked());

    let _ = (site.ndfc.take_writes(), site.ufm.take_writes());
    let seat = site.place(&staged(machine, 1, &network)).await.unwrap();
    assert!(seat.settled);
    assert_eq!([site.ndfc.take_writes(), site.ufm.take_writes()].concat(), [""; 0]);
    let address: Ipv4Net = seat.address.parse().unwrap();
    assert_eq!(address.trunc().to_string(), network.worker_cidr);
    assert!(address.contains(&seat.gateway.parse::<Ipv4Addr>().unwrap()));
    assert_eq!(seat.vlan, network.vlans.unwrap().gpu_worker);

    assert_eq!(site.settle(joined(machine, 1, &network)).await, seat);
    assert_eq!(site.truth(machine).await, Truth::joined(&network));

    assert_eq!(site.settle(parked(machine, 1)).await.address, "");
    assert_eq!(site.truth(machine).await, Truth::parked());
    assert_eq!(site.members(&network.pkey).await, STORAGE);

    site.remove(&network).await;
    assert_eq!(site.objects().await, before);
}

#[tokio::test]
async fn late_and_malformed_wishes_are_refused() {
    let site = Site::start().await;
    let machine = &site.machines().await[0];
    let (ours, theirs) = (site.create("ours").await, site.create("theirs").await);
    site.settle(joined(machine, 2, &ours)).await;

    let mut borrowed = joined(machine, 3, &theirs);
    borrowed.tenant_id = "ours".into();
    let mut smuggled = parked(machine, 3);
    smuggled.ports[0].port = "Ethernet1/1,Ethernet1/2".into();
    for (request, code) in [
        (parked(machine, 1), Code::Conflict),
        (staged(machine, 2, &ours), Code::Conflict),
        (joined(machine, 2, &theirs), Code::Conflict),
        (borrowed, Code::NotFound),
        (smuggled, Code::InvalidArgument),
    ] {
        assert_eq!(site.place(&request).await.unwrap_err().code, code, "{request:?}");
    }
    assert_eq!(site.truth(machine).await, Truth::joined(&ours));
}

#[tokio::test]
async fn a_machine_joins_nothing_until_it_has_left_both_fabrics() {
    let site = Site::start().await;
    let machine = &site.machines().await[0];
    let (old, new) = (site.create("old").await, site.create("new").await);
    site.settle(joined(machine, 1, &old)).await;

    site.fault("ufm", "down").await;
    site.held_up_by(joined(machine, 2, &new), "UFM is not answering").await;
    assert_eq!(
        site.truth(machine).await,
        Truth { pkeys: vec![old.pkey.clone()], ..Truth::parked() }
    );
    let draining = site.ask_to_remove("old", &old.network_id).await.unwrap();
    assert_eq!((draining.state(), &*draining.phase), (SetupState::Deleting, "DRAINING"));

    site.fault("ufm", "none").await;
    site.settle(joined(machine, 2, &new)).await;
    assert_eq!(site.truth(machine).await, Truth::joined(&new));
    site.remove(&old).await;
}

#[tokio::test]
async fn a_join_cut_short_by_a_restart_is_undone_by_parking() {
    let mut site = Site::with(|it| it.delays.fabric = Duration::from_secs(1), |_| {}).await;
    let machine = &site.machines().await[0];
    let network = site.create("acme").await;

    let deploying = eventually("a deployment", || async {
        site.ndfc.take_writes().into_iter().find(|path| path.ends_with("networks/deployments"))
    });
    tokio::select! {
        _ = site.settle(joined(machine, 1, &network)) => panic!("settled before deploying"),
        _ = deploying => {}
    }
    site.restart().await;
    site.settle(parked(machine, 1)).await;
    assert_eq!(site.truth(machine).await, Truth::parked());
}

#[tokio::test]
async fn a_large_order_takes_a_handful_of_deployments() {
    let slow_and_large = |world: &mut simulator::Config| {
        world.machines = 128;
        world.delays.fabric = Duration::from_secs(2);
    };
    let site = Site::with(slow_and_large, |_| {}).await;
    let (machines, network) = (site.machines().await, site.create("acme").await);

    let seats = join_all(machines.iter().map(|it| site.settle(joined(it, 1, &network)))).await;
    let writes = site.ndfc.take_writes();
    let deployments = writes.iter().filter(|path| path.ends_with("/deployments")).count();
    assert!(deployments <= 6, "{writes:#?}");
    assert_eq!(seats.iter().map(|seat| &seat.address).collect::<BTreeSet<_>>().len(), 128);
    for machine in &machines {
        assert_eq!(site.truth(machine).await, Truth::joined(&network));
    }
}

#[tokio::test]
async fn bad_cabling_holds_up_only_its_own_machine() {
    let site = Site::start().await;
    let (mut machines, network) = (site.machines().await, site.create("acme").await);
    machines[0].ports[0].port = "Ethernet9/999".into();
    machines[1].ports[0].switch = "NOSUCHSWITCH".into();
    machines[2].ib_guids[0] = "00000000deadbeef".into();
    let reasons = ["NDFC refused", "no switch NOSUCHSWITCH", "no host port 00000000deadbeef"];
    let (bad, good) = machines.split_at(reasons.len());

    tokio::join!(
        join_all(
            bad.iter().zip(reasons).map(|(it, why)| site.held_up_by(joined(it, 1, &network), why))
        ),
        join_all(good.iter().map(|it| site.settle(joined(it, 1, &network)))),
    );
    for machine in good {
        assert_eq!(site.truth(machine).await, Truth::joined(&network));
    }
}

#[tokio::test]
async fn a_shared_network_that_is_not_isolated_is_not_attached() {
    let site = Site::start().await;
    let machine = &site.machines().await[0];
    site.ndfc.script().rewrite = Some(("Isolated", "Normal"));
    site.held_up_by(parked(machine, 0), "provisioning is not of type Isolated").await;
    assert_eq!(site.ndfc.take_writes(), [""; 0]);
}

#[tokio::test]
async fn a_site_without_infiniband_says_so() {
    let site = Site::with(|_| {}, |config| config.ufm = None).await;
    let (machine, network) = (&site.machines().await[0], site.create("acme").await);
    assert_eq!(network.pkey, "");
    assert!(network.isolation().eq([IsolationLayer::Vrf]));
    assert!(site.settle(joined(machine, 1, &network)).await.isolation().eq([IsolationLayer::Vrf]));
    assert_eq!(site.truth(machine).await, Truth::joined(&network));
}
