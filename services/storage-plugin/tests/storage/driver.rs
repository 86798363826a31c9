//! The driver by itself.

use std::time::Duration;

use domain::{Code, DirectoryId};
use reconcile::Claim;
use serde_json::json;
use simulator::{LustreVersion, SshKeys};
use storage_plugin::{
    config,
    drivers::{
        lustre::{Lustre, Verdict},
        ssh::{Role, Ssh},
    },
    model::{Files, IbAddress, Layout, NodemapName},
};

use crate::site::{Sim, VERSIONS};

fn layout(lustre: &Lustre) -> Layout {
    let tenant = "acme".parse().unwrap();
    let nodemap = NodemapName::derive(&tenant, &DirectoryId::generate());
    lustre.layout(&tenant, nodemap, lustre.first_project())
}

fn claim() -> Claim {
    Claim::lasting(Duration::from_secs(600))
}

#[tokio::test]
async fn every_operation_can_be_repeated_on_each_release() {
    for version in VERSIONS {
        let mut sim = Sim::start(version).await;
        sim.settings.client = Some(sim.settings.mgs.clone());
        sim.settings.mds = Some(sim.settings.mgs.clone());
        sim.settings.lnet = "o2ib0".into();
        let lustre = Lustre::new(&sim.settings).unwrap();
        let (claim, layout) = (&claim(), &layout(&lustre));
        let (nodemap, address) = (&layout.nodemap, IbAddress([10, 250, 0, 1].into()));
        for _ in 0..2 {
            lustre.create_directory(claim, &layout.plot).await.unwrap();
            lustre.set_quota(claim, layout.plot.project, Some(1)).await.unwrap();
            assert_eq!(lustre.create_nodemap(claim, layout).await.unwrap(), Verdict::Holds);
            assert_eq!(lustre.add_range(claim, layout, address).await.unwrap(), Verdict::Holds);
            assert_eq!(lustre.nodemap_of(address).await.unwrap().as_ref(), Some(nodemap));
        }
        for _ in 0..2 {
            assert_eq!(lustre.remove_range(claim, nodemap, address).await.unwrap(), Verdict::Holds);
            assert_eq!(lustre.remove_nodemap(claim, nodemap).await.unwrap(), Verdict::Holds);
            assert_eq!(
                lustre.remove_directory(claim, &layout.plot, Files::Keep).await.unwrap(),
                Verdict::Holds
            );
            lustre.set_quota(claim, layout.plot.project, None).await.unwrap();
        }
        lustre.check_vacant(layout).await.unwrap();
        assert!(!lustre.is_project_used(layout.plot.project).await.unwrap());
    }
}

#[tokio::test]
async fn a_change_counts_only_once_the_mds_shows_it() {
    let mut sim = Sim::start(LustreVersion::default()).await;
    sim.settings.mds = Some(sim.host("mds").await.into());
    let lustre = Lustre::new(&sim.settings).unwrap();
    let (claim, layout) = (&claim(), &layout(&lustre));
    let (nodemap, address) = (&layout.nodemap, IbAddress([10, 250, 0, 1].into()));

    for change in ["create", "add", "remove", "delete"] {
        for (propagation, holds) in [("1h", false), ("0s", true)] {
            sim.conditions(json!({ "propagation": propagation })).await;
            let verdict = match change {
                "create" => lustre.create_nodemap(claim, layout).await,
                "add" => lustre.add_range(claim, layout, address).await,
                "remove" => lustre.remove_range(claim, nodemap, address).await,
                _ => lustre.remove_nodemap(claim, nodemap).await,
            };
            assert_eq!(verdict.unwrap() == Verdict::Holds, holds, "{change}");
        }
    }
}

#[tokio::test]
async fn data_that_appears_after_the_survey_is_left_alone() {
    let sim = Sim::start(LustreVersion::default()).await;
    let lustre = Lustre::new(&sim.settings).unwrap();
    let layout = layout(&lustre);
    sim.exec("mkdir -p /lustre/acme/results").await;
    let before = sim.state().await;
    assert!(!lustre.create_directory(&claim(), &layout.plot).await.unwrap_err().is_transient());
    assert_eq!(
        lustre.remove_directory(&claim(), &layout.plot, Files::Keep).await.unwrap(),
        Verdict::Holds
    );
    assert_eq!(sim.state().await, before);
}

#[tokio::test]
async fn each_gap_in_the_default_nodemap_is_noticed() {
    for command in [
        "lctl nodemap_modify --name default --property admin --value 1",
        "lctl nodemap_modify --name default --property trusted --value 1",
        "lctl nodemap_set_fileset --name default --fileset clear",
        "lctl nodemap_set_fileset --name default --fileset /",
        "lctl nodemap_set_fileset --name default --fileset /missing",
    ] {
        let sim = Sim::start(LustreVersion::default()).await;
        let lustre = Lustre::new(&sim.settings).unwrap();
        assert_eq!(lustre.check_site().await.unwrap(), Verdict::Holds);
        sim.exec(command).await;
        assert_ne!(lustre.check_site().await.unwrap(), Verdict::Holds, "{command}");
    }
}

#[tokio::test]
async fn a_lapsed_claim_writes_nothing() {
    let sim = Sim::start(LustreVersion::default()).await;
    let lustre = Lustre::new(&sim.settings).unwrap();
    let (lapsed, layout, before) =
        (Claim::lasting(Duration::ZERO), layout(&lustre), sim.state().await);
    assert!(lustre.create_directory(&lapsed, &layout.plot).await.unwrap_err().is_transient());
    assert!(lustre.create_nodemap(&lapsed, &layout).await.unwrap_err().is_transient());
    assert_eq!(sim.state().await, before);
}

#[tokio::test]
async fn an_argument_reaches_the_program_as_it_is() {
    let sim = Sim::start(LustreVersion::default()).await;
    let ssh = Ssh::new(Role::MGS, "lustre.mgs", &sim.settings.mgs, &sim.settings).unwrap();
    let name = "it's [a-b] $HOME; *";
    assert_eq!(ssh.run(&["mkdir", &format!("/lustre/{name}")]).await.unwrap().status, 0);
    assert_eq!(sim.state().await["directories"][0]["path"], format!("/lustre/{name}"));
}

#[tokio::test]
async fn a_wrong_key_on_either_side_is_a_lasting_refusal() {
    let sim = Sim::start(LustreVersion::default()).await;
    let elsewhere = tempfile::tempdir().unwrap();
    let other = SshKeys::ensure(elsewhere.path()).unwrap();
    let (mut unknown_host, mut unknown_user) = (sim.settings.clone(), sim.settings.clone());
    unknown_host.mgs.host_key = other.host_key;
    unknown_user.private_key_file = other.client_key;
    for (settings, reason) in
        [(unknown_host, "pinned host key"), (unknown_user, "refused the login")]
    {
        let error = Lustre::new(&settings).unwrap().check_site().await.unwrap_err();
        assert!(!error.is_transient() && error.detail.contains(reason), "{error:?}");
    }
}

#[tokio::test]
async fn a_slow_command_times_out() {
    let mut sim = Sim::start(LustreVersion::default()).await;
    sim.settings.timeout = Duration::from_millis(100);
    sim.fault("slow").await;
    let error = Lustre::new(&sim.settings).unwrap().check_site().await.unwrap_err();
    assert_eq!(error.code, Code::Unavailable);
    assert!(!error.detail.contains("127.0.0.1"));
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    type Spoil = fn(&mut config::Lustre);
    let sim = Sim::start(LustreVersion::default()).await;
    let cases: [(&str, Spoil); 8] = [
        ("source", |settings| settings.source = Some("10.0.0.1@o2ib".into())),
        ("mgs.address", |settings| settings.mgs.address = "127.0.0.1".into()),
        ("mgs.host_key", |settings| settings.mgs.host_key = "ssh-ed25519".into()),
        ("private_key_file", |settings| settings.private_key_file.push("missing")),
        ("mount_point", |settings| settings.mount_point = "/lustre/".into()),
        ("lnet", |settings| settings.lnet = "@o2ib".into()),
        ("first_project_id", |settings| settings.first_project_id = 65_534),
        ("max_channels", |settings| settings.max_channels = 0),
    ];
    for (key, spoil) in cases {
        let mut settings = sim.settings.clone();
        spoil(&mut settings);
        let message = Lustre::new(&settings).err().unwrap().to_string();
        assert!(message.starts_with(&format!("bad setting `lustre.{key}`: ")), "{message}");
    }
}
