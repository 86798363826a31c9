//! The objects that put the agent into a cluster, with no more rights than it uses.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::Bootstrap;

pub const NAMESPACE: &str = "gpuaas-system";
/// Of the Deployment, its ServiceAccount, and the Secret with its [`Bootstrap`].
pub const NAME: &str = "gpuaas-agent";
pub const BOOTSTRAP_KEY: &str = "bootstrap.json";
/// The Secret that the agent writes.
pub(crate) const STATE: &str = "gpuaas-agent-state";
pub(crate) const ADMINS: &str = "gpuaas-admins";
pub(crate) const VIEWERS: &str = "gpuaas-viewers";

const RBAC: &str = "rbac.authorization.k8s.io";
const READ: [&str; 3] = ["get", "list", "watch"];

/// `image` holds the `gpuaas` binary. A new `revision` restarts the agent.
pub fn manifest(bootstrap: &Bootstrap, image: &str, revision: u32) -> Vec<Value> {
    let agent = json!({ "kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE });
    let accounts_in = |namespace| json!({ "kind": "Group", "apiGroup": RBAC, "name": format!("system:serviceaccounts:{namespace}") });
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({ "apiGroups": [group], "resources": resources, "verbs": verbs });
    let surveying = [
        rule("", &["nodes", "pods"], &READ),
        rule("apps", &["deployments", "daemonsets", "statefulsets"], &READ),
    ];
    let minting = [rule("", &["serviceaccounts", "serviceaccounts/token"], &["create"])];
    let mut saving = [rule("", &["secrets"], &["get", "patch"])];
    saving[0]["resourceNames"] = json!([STATE]);
    let data = json!({ "data": { BOOTSTRAP_KEY: STANDARD.encode(json!(bootstrap).to_string()) } });

    let mut objects = Vec::from(
        [NAMESPACE, ADMINS, VIEWERS].map(|name| object("v1", "Namespace", (None, name), json!({}))),
    );
    objects.extend([
        object("v1", "ServiceAccount", (Some(NAMESPACE), NAME), json!({})),
        object("v1", "Secret", (Some(NAMESPACE), NAME), data),
        object("v1", "Secret", (Some(NAMESPACE), STATE), json!({})),
        binding(None, ADMINS, "cluster-admin", &accounts_in(ADMINS)),
        binding(None, VIEWERS, "view", &accounts_in(VIEWERS)),
    ]);
    objects.extend(role(
        None,
        "gpuaas-node-viewers",
        &[rule("", &["nodes"], &READ)],
        &accounts_in(VIEWERS),
    ));
    objects.extend(role(None, NAME, &surveying, &agent));
    objects.extend(role(Some(NAMESPACE), NAME, &saving, &agent));
    objects.extend(
        [ADMINS, VIEWERS].into_iter().flat_map(|it| role(Some(it), NAME, &minting, &agent)),
    );
    objects.push(deployment(image, &format!("{}/{revision}", bootstrap.cluster_id)));
    objects
}

fn deployment(image: &str, revision: &str) -> Value {
    let labels = json!({ "app.kubernetes.io/name": NAME });
    let control_plane = "node-role.kubernetes.io/control-plane";
    let preference = json!({ "weight": 1, "preference": { "matchExpressions": [{ "key": control_plane, "operator": "Exists" }] } });
    // The usual five minutes would leave the cluster unwatched just when a node has failed.
    let briefly = |key: &str| json!({ "key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 15 });
    let pod = json!({
        "serviceAccountName": NAME,
        "priorityClassName": "system-cluster-critical",
        "affinity": { "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [preference] } },
        "tolerations": [
            { "key": control_plane, "operator": "Exists" },
            briefly("node.kubernetes.io/not-ready"),
            briefly("node.kubernetes.io/unreachable"),
        ],
        "securityContext": { "runAsNonRoot": true, "runAsUser": 65_534, "seccompProfile": { "type": "RuntimeDefault" } },
        "containers": [{
            "name": "agent",
            "image": image,
            "command": ["gpuaas", "cluster-agent", "--config", format!("/etc/gpuaas/{BOOTSTRAP_KEY}")],
            "resources": { "requests": { "cpu": "10m", "memory": "64Mi" } },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
            },
            "volumeMounts": [{ "name": "bootstrap", "mountPath": "/etc/gpuaas", "readOnly": true }],
        }],
        "volumes": [{ "name": "bootstrap", "secret": { "secretName": NAME } }],
    });
    let metadata = json!({ "labels": labels, "annotations": { "gpuaas.io/revision": revision } });
    let spec = json!({
        "replicas": 1,
        "selector": { "matchLabels": labels },
        "template": { "metadata": metadata, "spec": pod },
    });
    object("apps/v1", "Deployment", (Some(NAMESPACE), NAME), json!({ "spec": spec }))
}

/// With its binding. Without a namespace, both are the cluster's.
fn role(namespace: Option<&str>, name: &str, rules: &[Value], subject: &Value) -> [Value; 2] {
    let role = object(
        &format!("{RBAC}/v1"),
        role_kind(namespace),
        (namespace, name),
        json!({ "rules": rules }),
    );
    [role, binding(namespace, name, name, subject)]
}

fn binding(namespace: Option<&str>, name: &str, role: &str, subject: &Value) -> Value {
    let kind = role_kind(namespace);
    let rest = json!({ "roleRef": { "apiGroup": RBAC, "kind": kind, "name": role }, "subjects": [subject] });
    object(&format!("{RBAC}/v1"), &format!("{kind}Binding"), (namespace, name), rest)
}

fn role_kind(namespace: Option<&str>) -> &'static str {
    if namespace.is_some() { "Role" } else { "ClusterRole" }
}

/// Any Kubernetes object. `rest` has its other fields.
pub fn object(
    api_version: &str,
    kind: &str,
    (namespace, name): (Option<&str>, &str),
    mut rest: Value,
) -> Value {
    (rest["apiVersion"], rest["kind"], rest["metadata"]["name"]) =
        (api_version.into(), kind.into(), name.into());
    if let Some(namespace) = namespace {
        rest["metadata"]["namespace"] = namespace.into();
    }
    rest
}
