//! A Python client that openapi-python-client generates from the served document.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{
    harness::Stack,
    tools::{self, Outcome},
};

const DOCUMENT: &str = "openapi.json";

async fn generate(dir: &Path, document: &Value) -> Outcome {
    fs::write(dir.join(DOCUMENT), document.to_string()).unwrap();
    // The hooks only format the code.
    fs::write(dir.join("config.json"), json!({"post_hooks": []}).to_string()).unwrap();
    let mut generator = tools::command("openapi-python-client");
    generator.current_dir(dir).args(["generate", "--path", DOCUMENT, "--config=config.json"]);
    generator.args(["--meta=none", "--output-path=gpuaas_client", "--fail-on-warning"]);
    tools::run_at_length(&mut generator).await
}

#[tokio::test]
async fn it_has_every_operation_and_completes_the_main_flow() {
    let stack = Stack::start(2, "").await;
    let mut document = stack.portal().get("/openapi.json").await.expect(200);
    let dir = tempfile::tempdir().unwrap();
    generate(dir.path(), &document).await.succeeded();

    let claims = json!({"domain_id": "acme", "roles": ["Tenant Administrator"]});
    let tokens =
        [stack.inner.sim.operator_token().await.unwrap(), stack.token("acme", claims).await];
    let mut flow = tools::python("generated_client.py");
    flow.env("PYTHONPATH", dir.path()).arg(&stack.dir).arg(dir.path().join(DOCUMENT)).args(tokens);
    tools::run_at_length(&mut flow).await.succeeded();

    // This shows that a warning fails the generator.
    let upload = json!({"requestBody": {"content": {"*/*": {"schema": {}}}}, "responses": {}});
    (document["paths"], document["components"]) = (json!({"/file": {"post": upload}}), json!({}));
    generate(tempfile::tempdir().unwrap().path(), &document).await.failed("*/*");
}
