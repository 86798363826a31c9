//! The Lustre driver, through a real OpenSSH server.

use std::time::Duration;

use domain::DirectoryId;
use futures::future::try_join_all;
use reconcile::Claim;
use serde_json::{Value, json};
use simulator::Simulator;
use storage_plugin::{
    drivers::{
        lustre::{Lustre, Verdict},
        ssh::{Role, Ssh},
    },
    model::{Files, IbAddress, NodemapName},
};
use tempfile::TempDir;

use crate::{
    harness::text,
    sshd::{Sshd, generate_key},
};

/// The simulated Lustre, behind OpenSSH.
struct Server {
    sshd: Sshd,
    simulator: Simulator,
    dir: TempDir,
}

impl Server {
    async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let config = simulator::Config::on_free_ports(dir.path().join("simulator"), 1);
        let simulator = Simulator::start(config).await.unwrap();
        let sshd = Sshd::start(dir.path(), simulator.addresses().control).await;
        Self { sshd, simulator, dir }
    }

    /// Reads a control route, which bypasses SSH.
    async fn sim(&self, path: &str) -> Value {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let url = format!("http://{}{path}", self.simulator.addresses().control);
        http.get(url).send().await.unwrap().json().await.unwrap()
    }
}

#[tokio::test]
async fn a_tenants_storage_is_created_mapped_and_removed() {
    let server = Server::start().await;
    let lustre = Lustre::new(&server.sshd.settings).unwrap();
    let (claim, tenant) = (&Claim::lasting(Duration::from_secs(600)), "acme".parse().unwrap());
    let nodemap = &NodemapName::derive(&tenant, &DirectoryId::generate());
    let layout = &lustre.layout(&tenant, nodemap.clone(), lustre.first_project());
    assert_eq!(lustre.check_site().await.unwrap(), Verdict::Holds);
    let before = server.sim("/devices/lustre").await;

    lustre.create_directory(claim, &layout.plot).await.unwrap();
    lustre.set_quota(claim, layout.plot.project, Some(100)).await.unwrap();
    assert_eq!(lustre.create_nodemap(claim, layout).await.unwrap(), Verdict::Holds);
    let state = server.sim("/devices/lustre").await;
    assert_eq!(state["directories"][0]["path"], "/lustre/acme");
    assert_eq!(state["directories"][0]["project"], layout.plot.project.0);
    assert_eq!(state["nodemaps"][0]["fileset"], "/acme");
    assert_eq!(state["quotas"][0]["project"], layout.plot.project.0);
    assert_eq!(state["quotas"][0]["block_hard"], 100 << 20, "in KiB");

    let machine = server.sim("/cabling").await["items"][4].take();
    let address = IbAddress(text(&machine["ib_address"]).parse().unwrap());
    let hardware = format!("/machines/{}", text(&machine["machine_id"]));
    assert_eq!(lustre.add_range(claim, layout, address).await.unwrap(), Verdict::Holds);
    assert_eq!(server.sim(&hardware).await["nodemap"], nodemap.as_str());
    assert_eq!(lustre.remove_range(claim, nodemap, address).await.unwrap(), Verdict::Holds);
    assert_eq!(server.sim(&hardware).await["nodemap"], json!(null));

    assert_eq!(lustre.remove_nodemap(claim, nodemap).await.unwrap(), Verdict::Holds);
    assert_eq!(
        lustre.remove_directory(claim, &layout.plot, Files::Keep).await.unwrap(),
        Verdict::Holds
    );
    lustre.set_quota(claim, layout.plot.project, None).await.unwrap();
    assert_eq!(server.sim("/devices/lustre").await, before);
}

#[tokio::test]
async fn a_burst_beyond_the_servers_ten_sessions_gets_each_its_own_answer() {
    let server = Server::start().await;
    let settings = &server.sshd.settings;
    let ssh = &Ssh::new(Role::MGS, "lustre.mgs", &settings.mgs, settings).unwrap();
    let paths: Vec<_> = (0..24).map(|index| format!("/lustre/missing-{index:02}")).collect();
    let burst = paths.iter().map(|path| async move { ssh.run(&["rmdir", path]).await });
    for (path, output) in paths.iter().zip(try_join_all(burst).await.unwrap()) {
        assert!(output.status == 1 && output.stderr.contains(path), "{path}: {output:?}");
    }
}

#[tokio::test]
async fn a_wrong_key_on_either_side_is_refused() {
    let server = Server::start().await;
    let (mut wrong_host, mut wrong_user) =
        (server.sshd.settings.clone(), server.sshd.settings.clone());
    wrong_user.private_key_file = server.dir.path().join("stranger");
    wrong_host.mgs.host_key = generate_key(&wrong_user.private_key_file, "ed25519").await;
    for (settings, cause) in [(wrong_host, "pinned host key"), (wrong_user, "refused the login")] {
        let error = Lustre::new(&settings).unwrap().check_site().await.unwrap_err();
        assert!(!error.is_transient() && error.detail.contains(cause), "{error:?}");
    }
}
