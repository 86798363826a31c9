//! openapi-spec-validator, on the document that `gpuaas openapi` prints.

use std::fs;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    harness::BINARY,
    tools::{self, Outcome},
};

async fn validate(document: &Value) -> Outcome {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("openapi.json");
    fs::write(&path, document.to_string()).unwrap();
    tools::run(tools::command("openapi-spec-validator").arg(path)).await
}

#[tokio::test]
async fn it_accepts_our_document() {
    let printed = tools::run(Command::new(BINARY).arg("openapi")).await.succeeded();
    let mut document: Value = printed.parse().unwrap();
    assert!(validate(&document).await.succeeded().ends_with("OK\n"));

    // This shows that the validator reads as far as the operations.
    document["paths"]["/api/baremetal-manager/{node_id}/release"]["post"]["parameters"] = json!([]);
    validate(&document).await.failed("node_id");
}
