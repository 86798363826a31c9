//! kubeadm, with the checks that the real one makes of its host and of the cluster.

mod config;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use self::config::{Configuration, Registration};
use super::api::{Client, Keys};
use super::programs::{ADMIN_CONFIG, unknown};
use super::{Cluster, Installation, Kubelet, Version, etcd, kubelets, list, real, text, version};
use crate::config::ApiServer;
use crate::host::{MachineFault, SimulatedHost};
use crate::ndfc::{MANAGEMENT_VLAN, PROVISIONING_VLAN};

const KUBE_VIP: &str = "/etc/kubernetes/manifests/kube-vip.yaml";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

impl SimulatedHost {
    pub(super) async fn kubeadm(&self, words: &[&str]) -> Result<String> {
        let here = self.installation()?;
        let own = here.package("kubeadm")?;
        if words.first() != Some(&"reset") {
            ensure!(
                !self.has(MachineFault::Kubeadm),
                "error execution phase kubelet-start: the kubelet is not healthy after 4m0s"
            );
        }
        match words {
            ["init", "--skip-token-print", "--config", path] => {
                self.init(&here, self.configuration(&here, path).await?).await?
            }
            ["join", "--config", path] => {
                self.join(&here, self.configuration(&here, path).await?).await?
            }
            [
                "init",
                "phase",
                "upload-certs",
                "--upload-certs",
                "--skip-certificate-key-print",
                "--config",
                path,
            ] => {
                let key =
                    self.configuration(&here, path).await?.init.and_then(|it| it.certificate_key);
                let cluster = self.administrator().await?.cluster;
                self.site.write().cluster_mut(&cluster)?.certificate_key =
                    key.map(|key| (key, Utc::now() + Duration::from_hours(2)));
            }
            // The member and the Node stay.
            ["reset", "--force", "--skip-phases=remove-etcd-member"] => {
                here.kubelet.iter().for_each(|kubelet| self.note(kubelet, "reset"));
                self.install(|here| {
                    here.files.retain(|path, _| !path.starts_with("/etc/kubernetes/"));
                    here.kubelet = None;
                    Ok(())
                })?;
            }
            ["upgrade", "apply", "--yes", to] => {
                let (to, cluster) = (version(to)?, self.administrator().await?.cluster);
                let from = self.site.read().serving(&cluster)?.version;
                ensure!(
                    to <= own,
                    "the specified version is higher than the kubeadm version; upgrade kubeadm first"
                );
                ensure!(
                    to.0 <= from.0 + 1,
                    "the specified version is too high; kubeadm can upgrade only 1 minor version at a time"
                );
                self.upgrade(&here, to).await?;
                self.site.write().cluster_mut(&cluster)?.version = to;
            }
            ["upgrade", "node"] => {
                let cluster = here.cluster().context("couldn't create a Kubernetes client from file \"/etc/kubernetes/kubelet.conf\"")?;
                let to = self.site.read().serving(cluster)?.version;
                check_skew(own, to)?;
                self.upgrade(&here, to).await?;
            }
            _ => return unknown(words),
        }
        Ok(String::new())
    }

    /// Where the real programs run, the real kubeadm has its say first.
    async fn configuration(&self, here: &Installation, path: &str) -> Result<Configuration> {
        let file =
            here.files.get(path).with_context(|| format!("unable to read config from {path:?}"))?;
        self.write(|disk| disk.kubernetes.configurations.push(file.clone()))?;
        if self.site.config.kubernetes.api_server == ApiServer::Real {
            let (kubeadm, dir) =
                (real::program(&self.site, "kubeadm").await?, tempfile::tempdir()?);
            tokio::fs::write(dir.path().join("kubeadm.yaml"), file.as_bytes()).await?;
            real::run(
                &kubeadm,
                ["config", "validate", "--config", "kubeadm.yaml"],
                (dir.path(), &[]),
                "",
            )
            .await?;
        }
        Configuration::read(file)
    }

    async fn init(&self, here: &Installation, configuration: Configuration) -> Result<()> {
        let (Some(init), Some(wanted)) = (configuration.init, configuration.cluster) else {
            bail!("no InitConfiguration or ClusterConfiguration")
        };
        let (name, registration, at) = (
            wanted.cluster_name.clone(),
            init.node_registration,
            version(&wanted.kubernetes_version)?,
        );
        preflight(here, at)?;
        let address = init
            .local_api_endpoint
            .context("the API server would advertise the management address")?
            .advertise_address;
        let kube_vip: Value = serde_json::from_str(here.files.get(KUBE_VIP).map_or("{}", |it| it))?;
        // Until init has ended, admin.conf is allowed nothing.
        let can_be_elected = kube_vip["spec"]["volumes"][0]["hostPath"]["path"]
            == "/etc/kubernetes/super-admin.conf";
        let setting = |name: &str| {
            list(&kube_vip["spec"]["containers"][0]["env"])
                .iter()
                .find(|it| it["name"] == name)
                .map_or("", |it| text(&it["value"]))
        };
        let is_on_the_wire = here
            .vlans
            .get(setting("vip_interface"))
            .is_some_and(|&vlan| self.site.read().ndfc.carries(self.id, vlan));
        ensure!(
            can_be_elected
                && is_on_the_wire
                && wanted.control_plane_endpoint
                    == format!("{}:{}", setting("address"), setting("port")),
            "error execution phase wait-control-plane: nothing answers at {}",
            wanted.control_plane_endpoint
        );
        // What a reset has ended takes a moment to stop.
        let is_free = async {
            while self.site.api_servers.0.lock().contains_key(&name) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(Duration::from_secs(10), is_free)
            .await
            .ok()
            .context("[ERROR Port-6443]: Port 6443 is in use")?;

        let member = etcd::Member {
            id: fastrand::u64(1..),
            name: registration.name.clone(),
            address,
            machine: self.id,
            learner: false,
        };
        let (endpoint, vrf, room) =
            (wanted.control_plane_endpoint.clone(), self.vrf(), wanted.room()?);
        let cluster = Cluster {
            endpoint,
            vrf,
            version: at,
            room,
            keys: Keys::generate()?,
            etcd: vec![member],
            ..Cluster::default()
        };
        let kubelet = self.start_kubelet(&name, &registration, Some(at))?;
        self.site.write().clusters.insert(name.clone(), cluster);
        kubelets::start(&self.site, &name);
        sleep(self.site.delays().kubeadm).await;
        self.register(&Client::of(&self.site, &name).await?, &kubelet, &registration, "init").await
    }

    async fn join(&self, here: &Installation, configuration: Configuration) -> Result<()> {
        let join =
            configuration.join.context("no JoinConfiguration found in the supplied config")?;
        let (discovery, registration, vrf) =
            (join.discovery.bootstrap_token, join.node_registration, self.vrf());
        let (name, at, ca_hash) = {
            let world = self.site.read();
            let mut reached = world
                .clusters
                .iter()
                .filter(|(_, it)| it.endpoint == discovery.api_server_endpoint && it.vrf == vrf);
            let (name, cluster) = reached
                .find(|(name, _)| world.serving(name).is_ok())
                .context("couldn't validate the identity of the API Server: no route to host")?;
            (name.clone(), cluster.version, cluster.keys.ca_hash.clone())
        };
        preflight(here, at)?;
        let (client, (id, secret)) = (
            Client::of(&self.site, &name).await?,
            discovery.token.split_once('.').unwrap_or_default(),
        );
        let token = client
            .get(&format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{id}"))
            .await?
            .unwrap_or_default();
        let has = |key, value: &str| Client::revealed(&token, key) == value;
        let is_fresh = Client::revealed(&token, "expiration")
            .parse()
            .is_ok_and(|at: DateTime<Utc>| Utc::now() < at);
        ensure!(
            is_fresh
                && token["type"] == "bootstrap.kubernetes.io/token"
                && has("token-id", id)
                && has("token-secret", secret)
                && has("usage-bootstrap-signing", "true"),
            "could not find a JWS signature in the cluster-info ConfigMap for token ID {id:?}"
        );
        ensure!(
            discovery.ca_cert_hashes.contains(&ca_hash),
            "cluster CA found in cluster-info ConfigMap is invalid: none of the public keys are pinned"
        );
        ensure!(
            has("usage-bootstrap-authentication", "true")
                && has("auth-extra-groups", "system:bootstrappers:kubeadm:default-node-token"),
            "the kubelet's TLS bootstrap is forbidden"
        );
        let namesake = client.get(&format!("/api/v1/nodes/{}", registration.name)).await?;
        ensure!(
            !namesake.is_some_and(|it| kubelets::is_ready(&it)),
            "a Node with name {:?} and status \"Ready\" already exists in the cluster",
            registration.name
        );

        if let Some(seat) = &join.control_plane {
            self.add_learner(&name, &registration.name, seat)?;
        }
        let kubelet = self.start_kubelet(&name, &registration, join.control_plane.map(|_| at))?;
        sleep(self.site.delays().kubeadm).await;
        self.register(&client, &kubelet, &registration, "join").await
    }

    fn add_learner(&self, cluster: &str, name: &str, seat: &config::ControlPlane) -> Result<()> {
        let mut world = self.site.write();
        let Cluster { certificate_key, etcd, .. } = world.serving(cluster)?;
        let (key, _) = certificate_key
            .as_ref()
            .filter(|(_, until)| Utc::now() < *until)
            .context("Secret \"kubeadm-certs\" was not found in the \"kube-system\" Namespace")?;
        ensure!(
            *key == seat.certificate_key,
            "error decoding secret data with provided key: cipher: message authentication failed"
        );
        ensure!(
            etcd.iter().all(|it| !it.learner),
            "etcdserver: too many learner members in cluster"
        );
        if let Some(stale) = etcd.iter().find(|it| !it.is_up(&world, cluster)) {
            bail!(
                "error execution phase check-etcd: etcd cluster is not healthy: failed to dial endpoint https://{}:2379",
                stale.address
            );
        }
        let address = seat.local_api_endpoint.advertise_address.clone();
        world.cluster_mut(cluster)?.etcd.push(etcd::Member {
            id: fastrand::u64(1..),
            name: name.into(),
            address,
            machine: self.id,
            learner: true,
        });
        Ok(())
    }

    fn start_kubelet(
        &self,
        cluster: &str,
        registration: &Registration,
        control_plane: Option<Version>,
    ) -> Result<Kubelet> {
        self.install(|here| {
            let (cluster, name, version) =
                (cluster.into(), registration.name.clone(), here.package("kubelet")?);
            Ok(here.kubelet.insert(Kubelet { cluster, name, version, control_plane }).clone())
        })
    }

    async fn register(
        &self,
        client: &Client,
        kubelet: &Kubelet,
        registration: &Registration,
        how: &str,
    ) -> Result<()> {
        let (name, mut labels, mut taints) =
            (&kubelet.name, registration.labels()?, registration.taints.clone());
        labels.extend([("kubernetes.io/hostname", &**name), ("kubernetes.io/os", "linux")]);
        if kubelet.control_plane.is_some() {
            labels.insert(CONTROL_PLANE, "");
            taints
                .get_or_insert_with(|| vec![json!({"key": CONTROL_PLANE, "effect": "NoSchedule"})]);
        }
        // It has no address, so that the API server dials none.
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}});
        client.apply(&node).await?;
        let admin_kubeconfig = {
            let mut world = self.site.write();
            let cluster = world.cluster_mut(&kubelet.cluster)?;
            cluster.nodes.insert(name.clone(), self.id);
            cluster.etcd.iter_mut().filter(|it| it.name == *name).for_each(|it| it.learner = false);
            kubelet
                .control_plane
                .map(|_| (ADMIN_CONFIG.to_owned(), cluster.admin_kubeconfig().into()))
        };
        self.note(kubelet, how);
        self.install(|here| {
            here.files.extend(admin_kubeconfig);
            Ok(())
        })
    }

    async fn upgrade(&self, here: &Installation, to: Version) -> Result<()> {
        sleep(self.site.delays().kubeadm).await;
        here.kubelet.iter().for_each(|kubelet| self.note(kubelet, "upgrade"));
        self.install(|here| {
            here.kubelet.iter_mut().flat_map(|it| &mut it.control_plane).for_each(|it| *it = to);
            Ok(())
        })
    }

    fn note(&self, kubelet: &Kubelet, what: &str) {
        if let Ok(cluster) = self.site.write().cluster_mut(&kubelet.cluster) {
            cluster.history.push(format!("{what} {}", kubelet.name));
        }
    }

    /// The tenant's.
    fn vrf(&self) -> Option<String> {
        let world = self.site.read();
        let mut own = world
            .ndfc
            .networks_on(self.id)
            .filter(|it| !matches!(it.vlan, Some(MANAGEMENT_VLAN | PROVISIONING_VLAN)));
        own.find_map(|network| network.vrf.clone())
    }
}

fn preflight(here: &Installation, control_plane: Version) -> Result<()> {
    ensure!(
        here.kubelet.is_none(),
        "[ERROR FileAvailable--etc-kubernetes-kubelet.conf]: /etc/kubernetes/kubelet.conf already exists"
    );
    ensure!(here.runs_containerd, "[ERROR CRI]: could not connect to the container runtime");
    ensure!(
        here.forwards,
        "[ERROR FileContent--proc-sys-net-ipv4-ip_forward]: contents are not set to 1"
    );
    ensure!(
        here.package("kubelet")?.0 <= control_plane.0,
        "[ERROR KubeletVersion]: the kubelet version is higher than the control plane version"
    );
    check_skew(here.package("kubeadm")?, control_plane)
}

fn check_skew(kubeadm: Version, control_plane: Version) -> Result<()> {
    ensure!(
        kubeadm.0 == control_plane.0,
        "kubeadm 1.{} cannot work with a control plane of 1.{}",
        kubeadm.0,
        control_plane.0
    );
    Ok(())
}
