//! What a control-plane node asks of the API server, as its administrator.

use std::io;

use serde_json::{Value, json};

use super::{ADMIN_CONFIG, Chart, Command, Program, System};

pub fn kubectl<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Command {
    Program::Kubectl.with(["--kubeconfig", ADMIN_CONFIG]).and(arguments)
}

pub async fn apply(system: &impl System, objects: &[Value]) -> io::Result<()> {
    let apply =
        ["apply", "--server-side", "--force-conflicts", "--field-manager=gpuaas", "-f", "-"];
    kubectl(apply)
        .fed(&json!({ "apiVersion": "v1", "kind": "List", "items": objects }))
        .run(system)
        .await
}

pub async fn forget(system: &impl System, nodes: &[String]) -> io::Result<()> {
    kubectl(["delete", "nodes", "--ignore-not-found", "--wait=false"]).and(nodes).run(system).await
}

pub async fn install(system: &impl System, chart: &Chart) -> io::Result<()> {
    let Chart { release, namespace, chart, version, values, wait } = chart;
    // A run that was killed leaves its revision pending, and Helm then refuses every other.
    let pending = format!("owner=helm,name={release},status in (pending-install,pending-upgrade)");
    kubectl(["delete", "secrets", "--namespace", namespace, "--selector", &pending])
        .run(system)
        .await?;
    Program::Helm
        .with(["upgrade", "--install", release, chart, "--version", version])
        .and(["--namespace", namespace, "--kubeconfig", ADMIN_CONFIG, "--values", "-"])
        .and(wait.then_some("--wait"))
        .fed(values)
        .slowly()
        .run(system)
        .await
}
