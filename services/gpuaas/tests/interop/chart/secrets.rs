//! What an operator creates before installing the example.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use domain::Service;
use reqwest::Method;
use serde_json::json;

use super::{RELEASE, api_server::ApiServer, stores::Stores};
use crate::{daemon::Scratch, tools};

pub async fn create(api: &ApiServer, stores: &Stores, s3_secret_key: &str) {
    let write = async |owner: &str, contents| {
        api.write_secret(&format!("{RELEASE}-{owner}"), contents).await;
    };
    write("edge", json!({"redis-url": stores.url(Service::Edge)})).await;
    for &service in Service::ALL.iter().filter(|&&service| service != Service::Edge) {
        // As `echo` would have saved it.
        let url = stores.url(service) + "\n";
        write(service.name(), json!({"database-url": url, "sealing-key": key()})).await;
    }

    let scratch = &stores.scratch;
    let read = |file| fs::read_to_string(scratch.path(file)).unwrap();
    let (ssh_key, host_key) = ssh_key(scratch).await;
    for (owner, contents) in [
        ("orbiter-auth", json!({"s3-secret-key": key()})),
        ("baremetal-manager", json!({"maas-api-key": "a:b:c", "redfish-password": key()})),
        (
            "network-manager",
            json!({"ndfc-password": key(), "ufm-token": key(), "panos-api-key": key()}),
        ),
        ("storage-plugin", json!({"lustre.key": ssh_key, "mgs-host-key": host_key})),
        (
            "alert-relay",
            json!({"portal-token": key(), "webhook-secret": format!("whsec_{}", key())}),
        ),
        ("compass-orchestrator", json!({"s3-secret-key": key()})),
        ("console", json!({"sealing-key": key()})),
        ("backup", json!({"key": key(), "s3-secret-key": s3_secret_key})),
    ] {
        write(owner, contents).await;
    }
    for name in ["apps-tls", "console-tls"] {
        let pair = json!({"tls.crt": read("api.pem"), "tls.key": read("api.key")});
        api.write_secret(name, pair).await;
    }
    let roots = json!({"metadata": {"name": "stores-ca"}, "data": {"ca.pem": read("ca.pem")}});
    api.call(Method::POST, "configmaps", roots).await;
}

fn key() -> String {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).unwrap();
    STANDARD.encode(bytes)
}

/// The private and the public half.
async fn ssh_key(scratch: &Scratch) -> (String, String) {
    let mut keygen = tools::command("ssh-keygen");
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"]).arg(scratch.path("ssh"));
    tools::run(&mut keygen).await.succeeded();
    let read = |file| fs::read_to_string(scratch.path(file)).unwrap();
    (read("ssh"), read("ssh.pub"))
}
