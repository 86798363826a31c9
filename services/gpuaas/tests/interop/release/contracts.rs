//! The gates that hold the proto files and the OpenAPI document to those of the last release.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    harness::BINARY,
    tools::{self, Outcome, in_repository},
};

const ALLOCATE: &str = "/api/baremetal-manager/allocate";

async fn gate(contract: &str, path: &Path) -> Outcome {
    tools::run(Command::new(in_repository("release/breaking")).arg(contract).arg(path)).await
}

async fn openapi_gate(document: &Value) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, document.to_string()).unwrap();
    gate("openapi", file.path()).await
}

async fn openapi() -> Value {
    tools::run(Command::new(BINARY).arg("openapi")).await.succeeded().parse().unwrap()
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

fn remove(object: &mut Value, key: &str) {
    object.as_object_mut().unwrap().remove(key).unwrap();
}

#[tokio::test]
async fn the_openapi_document_keeps_what_was_released_and_may_grow() {
    let mut document = openapi().await;
    openapi_gate(&document).await.succeeded();

    document["paths"]["/api/new"] = document["paths"][ALLOCATE].clone();
    let allocate = &mut document["paths"][ALLOCATE]["post"];
    allocate["summary"] = json!("In other words.");
    push(&mut allocate["parameters"], json!({"name": "dry", "in": "query", "schema": {}}));
    document["components"]["parameters"]["Idempotency-Key"]["schema"]["maxLength"] = json!(999);
    let schemas = &mut document["components"]["schemas"];
    schemas["AllocateRequest"]["properties"]["spot"] = json!({"type": "boolean"});
    schemas["AllocateRequest"]["required"] = json!([]);
    schemas["Node"]["properties"]["spot"] = json!({"type": "boolean"});
    push(&mut schemas["Node"]["required"], json!("spot"));
    push(&mut schemas["NodeState"]["enum"], json!("ASLEEP"));
    openapi_gate(&document).await.succeeded();
}

#[tokio::test]
async fn each_break_of_the_openapi_document_is_named() {
    let mut document = openapi().await;
    remove(&mut document["paths"], "/api/alerts");
    let allocate = &mut document["paths"][ALLOCATE]["post"];
    allocate["x-permission"] = json!("machines.manage");
    allocate["security"] = json!([{"token": [], "portal_certificate": []}]);
    push(&mut allocate["parameters"], json!({"name": "zone", "in": "query", "required": true}));
    remove(&mut allocate["responses"], "409");
    document["components"]["parameters"]["Idempotency-Key"]["schema"]["maxLength"] = json!(16);
    let schemas = &mut document["components"]["schemas"];
    let request = &mut schemas["AllocateRequest"];
    remove(&mut request["properties"], "user_data");
    request["properties"]["zone"] = json!({"type": "string"});
    push(&mut request["required"], json!("zone"));
    request["properties"]["count"]["type"] = json!("integer");
    request["properties"]["flavor"]["pattern"] = json!("^h");
    request["properties"]["ssh_keys"]["items"]["type"] = json!("object");
    remove(&mut schemas["Node"]["properties"], "machine_id");
    schemas["Node"]["properties"]["gpu_count"]["type"] = json!("string");
    schemas["AllocateResponse"]["properties"]["order_id"]["type"] = json!(["string", "null"]);
    schemas["AllocateResponse"]["required"].as_array_mut().unwrap().retain(|it| it != "groups");
    schemas["NodeState"]["enum"].as_array_mut().unwrap().retain(|it| it != "FAILED");

    openapi_gate(&document).await.failed_naming(&[
        "the route GET /api/alerts was removed",
        "x-permission was nodes.order",
        "token is no longer enough",
        "the query parameter zone is now required",
        "the status 409 was removed",
        "maxLength was 255, and is 16",
        "the field user_data was removed",
        "the field zone is now required",
        "count: the type was ['integer', 'null'], and is ['integer']",
        "flavor: pattern was None",
        "ssh_keys[]: the type was ['string']",
        "the field machine_id was removed",
        "gpu_count: the type was ['integer'], and is ['string']",
        "order_id: the type was ['string'], and is ['null', 'string']",
        "the field groups is now optional",
        "the value FAILED was removed",
    ]);
}

#[tokio::test]
async fn the_proto_files_may_grow_and_each_break_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let mut copy = Command::new("cp");
    tools::run(copy.arg("-r").arg(in_repository("proto/.")).arg(dir.path())).await.succeeded();
    let file = dir.path().join("gpuaas/baremetal/v1/nodes.proto");
    let edit = |old: &str, new: &str| {
        let text = fs::read_to_string(&file).unwrap();
        assert!(text.contains(old), "{old}");
        fs::write(&file, text.replacen(old, new, 1)).unwrap();
    };

    edit("message Node {", "message Nap {}\nmessage Node {\n bool spot = 999;");
    edit("_UNSPECIFIED = 0;", "_UNSPECIFIED = 0;\n ASLEEP = 999;");
    edit("service NodeService {", "service NodeService {\n rpc Sleep(Nap) returns (Nap);");
    gate("proto", dir.path()).await.succeeded();

    edit("rpc GetNode(", "rpc ReadNode(");
    edit("string machine_id = ", "// ");
    edit("uint32 gpu_count", "string gpu_count");
    edit("NODE_STATE_FAILED = ", "// ");
    gate("proto", dir.path()).await.failed_naming(&[
        r#"RPC "GetNode" on service "NodeService" was deleted"#,
        r#"with name "machine_id" on message"#,
        r#"changed type from "uint32" to "string""#,
        r#"on enum "NodeState" was deleted"#,
    ]);
}
