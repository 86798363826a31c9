//! Slinky's chart `slurm`, and the database and volumes that it leaves to us.

use std::collections::BTreeSet;

use agent::cluster::ClusterTask;
use cluster_agent::object;
use domain::{Error, Result};
use serde_json::{Map, Value, json};

use super::control_plane_toleration;
use crate::model::{Cluster, Pool};

pub const NAMESPACE: &str = "slurm";
/// Open on every node, and so on the virtual IP.
pub const LOGIN_PORT: u16 = 32_222;
const CONTROLLER: &str = "controller";
const MARIADB: &str = "mariadb";

/// The users of Slinky's images, and of MariaDB's.
const SLURM_USER: u32 = 401;
const MARIADB_USER: u32 = 999;

/// Makes the directories that hold the volumes.
pub fn make_state_directories(cluster: &Cluster) -> Result<ClusterTask> {
    let (mount_point, parent) = state_home(cluster)?;
    let owned = [(CONTROLLER.into(), SLURM_USER), (MARIADB.into(), MARIADB_USER)].into();
    Ok(ClusterTask::MakeDirectories { mount_point, parent, owned })
}

/// The mount point, and the cluster's directory on it.
fn state_home(cluster: &Cluster) -> Result<(String, String)> {
    let mount = cluster.blueprint()?.state_mount.as_ref();
    let mount =
        mount.ok_or_else(|| Error::internal("a Slurm cluster has nowhere for its state"))?;
    Ok((mount.clone(), format!("{mount}/.slurm-{}", cluster.id)))
}

pub fn values(cluster: &Cluster) -> Result<Value> {
    let pools = &cluster.roster.pools;
    let types = BTreeSet::from_iter(pools.iter().filter_map(gpu_type));
    let tracked =
        Vec::from_iter(types.iter().map(|it| format!("gres/gpu:{it}")).chain(["gres/gpu".into()]));
    let nodesets: Map<_, _> = pools.iter().map(|pool| (pool.name.clone(), nodeset(pool))).collect();
    let mut login_pod = on_control_plane();
    login_pod["volumes"] = shared_volume();
    let mut controller_pod = on_control_plane();
    // The kubelet's root is squashed too.
    controller_pod["securityContext"] = json!({ "fsGroupChangePolicy": "OnRootMismatch" });
    Ok(json!({
        "clusterName": "slurm",
        "configFiles": { "gres.conf": "AutoDetect=nvidia\n" },
        "controller": {
            "persistence": { "enabled": true, "existingClaim": CONTROLLER },
            // Without this every job shows no GPUs.
            "extraConfMap": { "GresTypes": "gpu", "AccountingStorageTRES": tracked.join(",") },
            "podSpec": controller_pod,
        },
        "restapi": { "podSpec": on_control_plane() },
        "accounting": {
            "enabled": true,
            "storageConfig": { "host": MARIADB, "passwordKeyRef": { "name": MARIADB, "key": "password" } },
            "podSpec": on_control_plane(),
        },
        "loginsets": { "login": {
            "enabled": true,
            "replicas": 1,
            "rootSshAuthorizedKeys": cluster.blueprint()?.ssh_keys.join("\n"),
            "login": { "volumeMounts": shared_mount() },
            "podSpec": login_pod,
            "service": { "spec": { "type": "NodePort" }, "nodePort": LOGIN_PORT },
        } },
        "nodesets": nodesets,
        "partitions": { "all": { "enabled": true, "nodesets": ["ALL"], "configMap": { "Default": "YES", "State": "UP" } } },
    }))
}

/// One slurmd on each of the pool's nodes, under that node's name and with all its GPUs.
fn nodeset(pool: &Pool) -> Value {
    let mut nodeset = json!({
        "enabled": true,
        "scalingMode": "DaemonSet",
        "pruneSlurmNodeRecords": "NodeNotFound",
        "partition": { "enabled": true },
        "slurmd": { "volumeMounts": shared_mount() },
        "podSpec": {
            "nodeSelector": { "gpuaas.io/pool": pool.name },
            "tolerations": pool.taints.iter().map(|it| json!({ "key": it.key, "operator": "Exists" })).collect::<Value>(),
            "volumes": shared_volume(),
        },
    });
    if let Some(kind) = gpu_type(pool) {
        nodeset["slurmd"]["resources"] =
            json!({ "limits": { "nvidia.com/gpu": pool.flavor.gpus } });
        nodeset["extraConfMap"] = json!({ "Gres": [format!("gpu:{kind}:{}", pool.flavor.gpus)] });
    }
    nodeset
}

/// Slurm looks for it in the name that the driver gives, with its spaces as underscores.
fn gpu_type(Pool { flavor, .. }: &Pool) -> Option<String> {
    let words =
        flavor.gpu_model.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    (flavor.gpus > 0).then(|| Vec::from_iter(words).join("_").to_ascii_lowercase())
}

pub fn objects(cluster: &Cluster, image: &str, password: &str) -> Result<Vec<Value>> {
    let (_, home) = state_home(cluster)?;
    let (named, labels) =
        ((Some(NAMESPACE), MARIADB), json!({ "app.kubernetes.io/name": MARIADB }));
    let from_secret = json!({ "secretKeyRef": { "name": MARIADB, "key": "password" } });
    let mut pod = on_control_plane();
    // As root, it would start by changing the directory's owner.
    pod["securityContext"] = json!({ "runAsUser": MARIADB_USER, "runAsGroup": MARIADB_USER });
    pod["containers"] = json!([{
        "name": MARIADB,
        "image": image,
        // As slurmdbd asks.
        "args": ["--innodb-buffer-pool-size=4096M", "--innodb-lock-wait-timeout=900", "--innodb-log-file-size=1024M"],
        "env": [
            { "name": "MARIADB_DATABASE", "value": "slurm_acct_db" },
            { "name": "MARIADB_USER", "value": "slurm" },
            { "name": "MARIADB_PASSWORD", "valueFrom": from_secret },
            { "name": "MARIADB_ROOT_PASSWORD", "valueFrom": from_secret },
        ],
        "readinessProbe": { "tcpSocket": { "port": 3306 } },
        "volumeMounts": [{ "name": "data", "mountPath": "/var/lib/mysql" }],
    }]);
    pod["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": MARIADB } }]);
    // Unlike a Deployment, it never runs two servers on the one directory.
    let stateful_set = json!({ "spec": {
        "replicas": 1,
        "serviceName": MARIADB,
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": pod },
    } });

    let mut objects =
        [CONTROLLER, MARIADB].map(|name| volume(name, &format!("{home}/{name}"))).concat();
    objects.extend([
        object("v1", "Secret", named, json!({ "stringData": { "password": password } })),
        object(
            "v1",
            "Service",
            named,
            json!({ "spec": { "selector": labels, "ports": [{ "port": 3306 }] } }),
        ),
        object("apps/v1", "StatefulSet", named, stateful_set),
    ]);
    Ok(objects)
}

/// Every node has the directory, so the pod can move. A node without the mount cannot start it.
fn volume(name: &str, path: &str) -> [Value; 2] {
    let (volume_name, size) = (format!("slurm-{name}"), json!({ "storage": "20Gi" }));
    let every_node = json!([{ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "Exists" }] }]);
    let volume = json!({ "spec": {
        "capacity": size,
        "accessModes": ["ReadWriteOnce"],
        "persistentVolumeReclaimPolicy": "Retain",
        "storageClassName": "",
        "local": { "path": path },
        "nodeAffinity": { "required": { "nodeSelectorTerms": every_node } },
    } });
    let claim = json!({ "spec": {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "",
        "volumeName": volume_name,
        "resources": { "requests": size },
    } });
    [
        object("v1", "PersistentVolume", (None, &volume_name), volume),
        object("v1", "PersistentVolumeClaim", (Some(NAMESPACE), name), claim),
    ]
}

/// Where no scale-down reaches them.
fn on_control_plane() -> Value {
    json!({
        "nodeSelector": { "node-role.kubernetes.io/control-plane": "" },
        "tolerations": control_plane_toleration(),
    })
}

fn shared_volume() -> Value {
    json!([{ "name": "gpuaas", "hostPath": { "path": shared_root(), "type": "Directory" } }])
}

/// The tenant's directory and volumes, also those that come later, where its nodes have them.
fn shared_mount() -> Value {
    json!([{ "name": "gpuaas", "mountPath": shared_root(), "mountPropagation": "HostToContainer" }])
}

fn shared_root() -> &'static str {
    agent::mounts::ROOT.trim_end_matches('/')
}
