//! Certificates that are got in the way that their real holders get them.

use std::fs;

use serde_json::Value;
use tokio::process::Command;

use super::suite::client::Holder;
use crate::harness::{BINARY, Site, text};

impl Holder {
    /// Runs `gpuaas pki issue client/NAME`.
    pub async fn issued_by_hand(stack: &Site, name: &str) -> Self {
        let out = tempfile::tempdir().unwrap();
        let mut issue = Command::new(BINARY);
        issue.args(["pki", "issue", "--config"]).arg(stack.dir.join("config/site-manager.toml"));
        issue.arg("--out").arg(out.path()).arg(format!("client/{name}"));
        let output = issue.kill_on_drop(true).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        let read = |kind| fs::read_to_string(out.path().join(format!("{name}.{kind}"))).unwrap();
        Self { chain: read("pem"), key: read("key") }
    }

    /// The agent's, as a tenant with root could read it.
    pub async fn on_the_machine(stack: &Site, node: &Value) -> Self {
        let state: Value = text(&stack.hardware(node).await["agent_state"]).parse().unwrap();
        let (chain, key) = (text(&state["grant"]["certificate"]), text(&state["key"]));
        Self { chain: chain.to_owned(), key: key.to_owned() }
    }
}
