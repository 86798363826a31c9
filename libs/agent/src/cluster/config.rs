//! The files that kubeadm and kube-vip read. JSON is valid YAML, and keeps text from becoming
//! structure.

use serde_json::{Value, json};

use super::{ADMIN_CONFIG, API_PORT, Front, Seat, Version};

const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
/// The interface on the load-balancer VLAN.
const INTERFACE: &str = "lb";

pub fn init(seat: &Seat, front: &Front, name: &str, [pods, services]: [&str; 2]) -> String {
    let init = json!({
        "apiVersion": API_VERSION,
        "kind": "InitConfiguration",
        // kubeadm insists on making one. Nobody learns it, and each node gets a token of its own.
        "bootstrapTokens": [{ "ttl": "1m" }],
        "localAPIEndpoint": own_endpoint(seat),
        "nodeRegistration": registration(seat),
    });
    let cluster = json!({
        "apiVersion": API_VERSION,
        "kind": "ClusterConfiguration",
        "clusterName": name,
        "kubernetesVersion": format!("v{}", seat.version),
        "controlPlaneEndpoint": endpoint(front),
        "networking": { "podSubnet": pods, "serviceSubnet": services },
    });
    documents(&[init, cluster])
}

/// With a certificate key the node joins the control plane.
pub fn join(
    seat: &Seat,
    front: &Front,
    (token, ca_hash): (&str, &str),
    certificate_key: Option<&str>,
) -> String {
    let discovery =
        json!({ "apiServerEndpoint": endpoint(front), "token": token, "caCertHashes": [ca_hash] });
    let mut join = json!({
        "apiVersion": API_VERSION,
        "kind": "JoinConfiguration",
        "discovery": { "bootstrapToken": discovery },
        "nodeRegistration": registration(seat),
    });
    if let Some(key) = certificate_key {
        join["controlPlane"] =
            json!({ "certificateKey": key, "localAPIEndpoint": own_endpoint(seat) });
    }
    documents(&[join])
}

/// The key goes in a file, since an argument would show in the list of processes.
pub fn sharing(key: &str, version: Version) -> String {
    let version = format!("v{version}");
    documents(&[
        json!({ "apiVersion": API_VERSION, "kind": "InitConfiguration", "certificateKey": key }),
        // Without a version, kubeadm would ask the internet for one.
        json!({ "apiVersion": API_VERSION, "kind": "ClusterConfiguration", "kubernetesVersion": version }),
    ])
}

pub fn netplan(front: &Front) -> String {
    let vlan = json!({ "id": front.vlan, "link": "uplink", "link-local": [] });
    json!({ "network": { "version": 2, "vlans": { INTERFACE: vlan } } }).to_string()
}

/// `kubeconfig` is the host's file that it holds its election with.
pub fn kube_vip(front: &Front, kubeconfig: &str) -> String {
    let settings = [
        ("address", front.address.to_string()),
        ("port", API_PORT.to_string()),
        ("vip_subnet", front.prefix.to_string()),
        ("vip_interface", INTERFACE.into()),
        ("vip_arp", "true".into()),
        ("vip_leaderelection", "true".into()),
        ("cp_enable", "true".into()),
        ("cp_namespace", "kube-system".into()),
    ];
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": "kube-vip", "namespace": "kube-system" },
        "spec": {
            "hostNetwork": true,
            "hostAliases": [{ "ip": "127.0.0.1", "hostnames": ["kubernetes"] }],
            "containers": [{
                "name": "kube-vip",
                "image": front.image,
                "args": ["manager"],
                "env": settings.map(|(name, value)| json!({ "name": name, "value": value })),
                "securityContext": { "capabilities": { "add": ["NET_ADMIN", "NET_RAW"] } },
                "volumeMounts": [{ "name": "kubeconfig", "mountPath": ADMIN_CONFIG }],
            }],
            "volumes": [{ "name": "kubeconfig", "hostPath": { "path": kubeconfig, "type": "File" } }],
        },
    });
    pod.to_string()
}

fn registration(Seat { name, address, labels, taints, .. }: &Seat) -> Value {
    let labels = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}")));
    let mut registration = json!({
        "name": name,
        "criSocket": "unix:///run/containerd/containerd.sock",
        "kubeletExtraArgs": [
            // The node also has an address on the shared management VLAN.
            { "name": "node-ip", "value": address },
            { "name": "node-labels", "value": labels.join(",") },
        ],
    });
    // Even an empty list would take the control plane's own taint away.
    if !taints.is_empty() {
        registration["taints"] = json!(taints);
    }
    registration
}

fn endpoint(front: &Front) -> String {
    format!("{}:{API_PORT}", front.address)
}

fn own_endpoint(seat: &Seat) -> Value {
    json!({ "advertiseAddress": seat.address, "bindPort": API_PORT })
}

fn documents(all: &[Value]) -> String {
    all.iter().map(|document| format!("---\n{document}\n")).collect()
}
