//! Installing Kubernetes on this node, and taking it off again.

use std::io;

use super::{
    ADMIN_CONFIG, Front, HOME,
    Program::{AptGet, AptMark, Kubeadm, Netplan, Rm, Sysctl, Systemctl},
    Seat, System, Version, config,
};

const KUBE_VIP: &str = "/etc/kubernetes/manifests/kube-vip.yaml";
/// Until init has ended, admin.conf is allowed nothing, and init needs the virtual IP.
const SUPER_ADMIN_CONFIG: &str = "/etc/kubernetes/super-admin.conf";
/// Replies from the virtual IP leave by another VLAN than their requests came by.
const SYSCTLS: &str = "net.ipv4.ip_forward = 1\n\
                       net.ipv4.conf.all.rp_filter = 2\n\
                       net.ipv4.conf.default.rp_filter = 2\n";

pub async fn init(
    system: &impl System,
    seat: &Seat,
    front: &Front,
    config: &str,
) -> io::Result<()> {
    if !has_joined(system).await {
        prepare(system, seat, Some(front)).await?;
        system.write_file(KUBE_VIP, &config::kube_vip(front, SUPER_ADMIN_CONFIG)).await?;
        enter(system, &["init", "--skip-token-print"], config).await?;
    }
    system.write_file(KUBE_VIP, &config::kube_vip(front, ADMIN_CONFIG)).await
}

/// Only a node of the control plane has a `front`.
pub async fn join(
    system: &impl System,
    seat: &Seat,
    front: Option<&Front>,
    config: &str,
) -> io::Result<()> {
    if !has_joined(system).await {
        prepare(system, seat, front).await?;
        enter(system, &["join"], config).await?;
    }
    let Some(front) = front else { return Ok(()) };
    system.write_file(KUBE_VIP, &config::kube_vip(front, ADMIN_CONFIG)).await
}

pub async fn share_certificates(system: &impl System, config: &str) -> io::Result<()> {
    let upload =
        ["init", "phase", "upload-certs", "--upload-certs", "--skip-certificate-key-print"];
    configured(system, &upload, config).await
}

/// kubeadm's own removal of the etcd member fails in silence, so that is a task of its own.
pub async fn reset(system: &impl System) -> io::Result<()> {
    Rm.with(["--force", &mark()]).run(system).await?;
    Kubeadm
        .with(["reset", "--force", "--skip-phases=remove-etcd-member"])
        .slowly()
        .run(system)
        .await
}

pub async fn upgrade(
    system: &impl System,
    version: Version,
    packages: &str,
    leads: bool,
) -> io::Result<()> {
    // A kubelet must never be newer than the API server beside it.
    install(system, &["kubeadm"], version, packages).await?;
    let upgrade = if leads {
        Kubeadm.with(["upgrade", "apply", "--yes", &format!("v{version}")])
    } else {
        Kubeadm.with(["upgrade", "node"])
    };
    upgrade.slowly().run(system).await?;
    install(system, &["kubelet", "kubectl"], version, packages).await?;
    Systemctl.with(["daemon-reload"]).run(system).await?;
    Systemctl.with(["restart", "kubelet"]).run(system).await
}

async fn prepare(system: &impl System, seat: &Seat, front: Option<&Front>) -> io::Result<()> {
    install(system, &["kubeadm", "kubelet", "kubectl"], seat.version, &seat.packages).await?;
    let mirror =
        format!("[host.\"https://{}\"]\ncapabilities = [\"pull\", \"resolve\"]\n", seat.registry);
    system.write_file("/etc/containerd/certs.d/_default/hosts.toml", &mirror).await?;
    system.write_file("/etc/sysctl.d/95-gpuaas-kubernetes.conf", SYSCTLS).await?;
    Sysctl.with(["--system"]).run(system).await?;
    if let Some(front) = front {
        system.write_file("/etc/netplan/91-load-balancer.yaml", &config::netplan(front)).await?;
        Netplan.with(["apply"]).slowly().run(system).await?;
    }
    Systemctl.with(["enable", "--now", "containerd", "kubelet"]).slowly().run(system).await?;
    // kubeadm refuses to start over what an attempt has left.
    reset(system).await
}

async fn install(
    system: &impl System,
    names: &[&str],
    version: Version,
    packages: &str,
) -> io::Result<()> {
    let (mirror, minor) = (packages.trim_end_matches('/'), version.minor);
    let source =
        format!("deb [signed-by=/etc/apt/keyrings/kubernetes.gpg] {mirror}/v1.{minor}/deb/ /\n");
    system.write_file("/etc/apt/sources.list.d/kubernetes.list", &source).await?;
    AptGet.with(["update"]).slowly().run(system).await?;
    let install =
        AptGet.with(["install", "--yes", "--allow-change-held-packages", "--allow-downgrades"]);
    install
        .and(names.iter().map(|name| format!("{name}={version}-*")))
        .slowly()
        .run(system)
        .await?;
    AptMark.with(["hold"]).and(names.iter().copied()).run(system).await
}

async fn enter(system: &impl System, arguments: &[&str], config: &str) -> io::Result<()> {
    configured(system, arguments, config).await?;
    system.write_file(&mark(), "").await
}

/// The file holds a token or a key, and so does not stay.
async fn configured(system: &impl System, arguments: &[&str], config: &str) -> io::Result<()> {
    let path = format!("{HOME}/kubeadm.yaml");
    system.write_file(&path, config).await?;
    let ran =
        Kubeadm.with(arguments.iter().copied()).and(["--config", &path]).slowly().run(system).await;
    ran.and(Rm.with(["--force", &path]).run(system).await)
}

async fn has_joined(system: &impl System) -> bool {
    system.read_text(&mark()).await.is_ok()
}

fn mark() -> String {
    format!("{HOME}/joined")
}
