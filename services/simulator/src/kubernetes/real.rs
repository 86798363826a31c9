//! A real etcd, API server, scheduler and controller manager on loopback, and their clients.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cluster_agent::{Api, Https, Method, Token};
use devstack::ports::{self, Port};
use devstack::{Package, Process, Signal, Supervisor};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::files;
use crate::world::Site;

const ETCD: Package = Package { name: "etcd", version: "3.4.16" };
const SERVER: Package = Package { name: "kubernetes-server", version: "1.34.3" };
const CLIENT: Package = Package { name: "kubernetes-client", version: "1.34.3" };
pub(super) const KUBECONFIG: &str = "admin.conf";
/// Holds the URL of the cluster's etcd.
pub(super) const ETCD_URL: &str = "etcd.url";

/// Dropping it ends the processes.
pub(super) struct ControlPlane {
    pub supervisor: Supervisor,
    pub admin: Https,
    _ports: [Port; 3],
}

pub(super) fn home(site: &Site, cluster: &str) -> PathBuf {
    site.config.dir.join("kubernetes").join(cluster)
}

pub(super) async fn start(site: &Arc<Site>, name: &str) -> Result<ControlPlane> {
    let (dir, known) = (home(site, name), site.read().clusters.get(name).and_then(|it| it.port));
    // Kubeconfigs name it, so it cannot move.
    let port = match known {
        Some(number) => ports::reserve(number, "a cluster's API server").await?,
        None => ports::pick()?,
    };
    let cluster = site.write().cluster_mut(name).map(|cluster| {
        cluster.port = Some(port.number());
        cluster.clone()
    })?;
    let (url, keys, ports) = (cluster.url(), &cluster.keys, [port, ports::pick()?, ports::pick()?]);
    let [port, clients, peers] = ports.each_ref().map(Port::number);
    let [clients, peers] = [clients, peers].map(|port| format!("http://127.0.0.1:{port}"));
    for (file, content) in [
        ("server.pem", &keys.certificate),
        ("server.key", &keys.key),
        ("tokens.csv", &format!("{},kubernetes-admin,admin,system:masters\n", keys.admin_token)),
        (KUBECONFIG, &cluster.admin_kubeconfig()),
        (ETCD_URL, &clients),
    ] {
        files::replace(&dir.join(file), content.as_bytes())?;
    }
    let process = async |name: &str, arguments: &str| {
        let process =
            Process::new(name, program(site, name).await?, dir.join(format!("{name}.log")));
        anyhow::Ok(
            process.args(arguments.split_whitespace()).current_dir(&dir).stop_signal(Signal::KILL),
        )
    };
    let etcd = format!(
        "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients}
         --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
    );
    let api_server = format!(
        "--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
         --tls-cert-file=server.pem --tls-private-key-file=server.key --token-auth-file=tokens.csv
         --authorization-mode=RBAC --service-account-key-file=server.pem --service-account-signing-key-file=server.key
         --service-account-issuer={url} --service-cluster-ip-range=10.96.0.0/24 --endpoint-reconciler-type=none
         --allow-privileged --kubelet-preferred-address-types=ExternalDNS"
    );
    let mut supervisor = Supervisor::new();
    supervisor
        .start([process("etcd", &etcd).await?, process("kube-apiserver", &api_server).await?])
        .await?;
    let admin = Https::new(&url, &keys.ca, Token::Fixed(keys.admin_token.clone()))?;
    let is_ready = || async {
        ensure!(admin.send(Method::GET, "/readyz", None).await?.status == 200, "it is starting");
        Ok(())
    };
    supervisor.ready("kube-apiserver", is_ready).await?;

    let both = format!(
        "--kubeconfig={KUBECONFIG} --secure-port=0 --leader-elect=false --kube-api-qps=500 --kube-api-burst=500"
    );
    // The simulator itself says when a node is down, and so its kubelets send no heartbeats.
    let controllers = format!(
        "{both} --node-monitor-grace-period=87600h --controllers=*,-serviceaccount-token-controller"
    );
    supervisor
        .start([
            process("kube-scheduler", &both).await?,
            process("kube-controller-manager", &controllers).await?,
        ])
        .await?;
    Ok(ControlPlane { supervisor, admin, _ports: ports })
}

/// Installs it on first use, unless the settings say where it is.
pub(super) async fn program(site: &Site, name: &str) -> Result<PathBuf> {
    let dir = match (&site.config.kubernetes.programs, name) {
        (Some(dir), _) => dir.clone(),
        (None, "etcd" | "etcdctl") => devstack::install_package(ETCD).await?,
        (None, "kubectl") => devstack::install_package(CLIENT).await?,
        (None, _) => devstack::install_package(SERVER).await?,
    };
    Ok(dir.join(name))
}

/// With no environment but `variables`, so that no proxy leads it away from loopback.
pub(super) async fn run(
    program: &Path,
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    (dir, variables): (&Path, &[(&str, &str)]),
    input: &str,
) -> Result<String> {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(dir)
        .env_clear()
        .env("HOME", dir)
        .envs(variables.iter().copied());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let stdin = child.stdin.take();
    let feed = async move { stdin?.write_all(input.as_bytes()).await.ok() };
    let output = tokio::join!(feed, child.wait_with_output()).1?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
