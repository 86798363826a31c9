//! The Helm chart, with the values of `values.example.yaml`.

mod api_server;
mod cert_manager;
mod installation;
mod kubelet;
mod policies;
mod rendering;
mod secrets;
mod stores;

use serde_json::Value;
use tokio::process::Command;

use crate::{harness::text, tools};

const RELEASE: &str = "gpuaas";
const NAMESPACE: &str = "csm";

/// `helm VERB` on our release of the example. The arguments that follow override it.
fn helm(verb: &str) -> Command {
    let mut helm = tools::command("helm");
    helm.current_dir(tools::in_repository("helm"));
    helm.args([verb, RELEASE, ".", "--namespace", NAMESPACE, "--values=values.example.yaml"]);
    helm
}

async fn render(arguments: &[&str]) -> Vec<Value> {
    let manifests = tools::run(helm("template").args(arguments)).await.succeeded();
    serde_saphyr::from_multiple(&manifests).unwrap()
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

/// The pod templates of all Deployments, Jobs and CronJobs.
fn pods(objects: &[Value]) -> impl Iterator<Item = &Value> {
    let places = ["/spec/template", "/spec/jobTemplate/spec/template"];
    objects.iter().filter_map(move |object| places.iter().find_map(|place| object.pointer(place)))
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn component(object: &Value) -> &str {
    text(&object["metadata"]["labels"]["app.kubernetes.io/component"])
}

/// Kubernetes leaves an empty list out.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn selects(labels: &Value, object: &Value) -> bool {
    let own = &object["metadata"]["labels"];
    labels.as_object().unwrap().iter().all(|(key, value)| own[key] == *value)
}
