use serde_json::{Value, json};

fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(value["$ref"].as_str());
    let members = value.as_object().into_iter().flat_map(|object| object.values());
    members.chain(value.as_array().into_iter().flatten()).for_each(|it| references(it, found));
}

#[test]
fn every_reference_resolves() {
    let (document, mut found) = (edge::openapi().unwrap(), Vec::new());
    references(&document, &mut found);
    assert!(!found.is_empty());
    for reference in found {
        assert!(document.pointer(&reference[1..]).is_some_and(Value::is_object), "{reference}");
    }
}

#[test]
fn every_route_is_described_in_the_document_and_listed_in_the_manual() {
    let (document, manual) = (edge::openapi().unwrap(), include_str!("../../../../docs/api.md"));
    let mut ids = std::collections::HashSet::new();
    for edge::Route { method, template, .. } in edge::Routes::from_contract().unwrap().iter() {
        let operation = &document["paths"][template][method.as_str().to_lowercase()];
        assert!(operation["summary"].as_str().is_some_and(|it| !it.is_empty()), "{template}");
        assert!(ids.insert(operation["operationId"].to_string()), "{template} repeats an id");
        assert!(manual.contains(&format!("`{method} {template}`")), "{method} {template}");
    }
}

#[test]
fn schemas_say_what_the_codec_does() {
    let document = edge::openapi().unwrap();
    let schemas = &document["components"]["schemas"];
    let order = &schemas["AllocateRequest"];
    assert_eq!(order["required"], json!(["flavor", "os_image", "tenant_id", "project_id"]));
    assert_eq!(order["additionalProperties"], false);
    assert_eq!(order["properties"]["count"]["type"], json!(["integer", "null"]));
    assert_eq!(schemas["ReleaseNodeRequest"]["properties"].get("node_id"), None);
    assert_eq!(schemas["Node"]["properties"]["active_at"]["format"], "date-time");
    assert_eq!(schemas["NodeState"]["enum"][0], "PENDING");

    let responses = &document["paths"]["/api/baremetal-manager/allocate"]["post"]["responses"];
    assert!(responses["202"].is_object() && responses["422"].is_object());
}

fn responses(path: &str, method: &str) -> Value {
    edge::openapi().unwrap()["paths"][path][method]["responses"].take()
}

#[test]
fn a_file_has_its_own_media_type() {
    let document = edge::openapi().unwrap();
    assert!(!document.to_string().contains("*/*"), "generators leave such an operation out");
    let content = |path| responses(path, "get")["200"]["content"].take();
    let of_type = |kind| json!({"schema": {"type": kind}});
    assert_eq!(content("/api/metering/export/csv"), json!({"text/csv": of_type("string")}));
    assert_eq!(
        content("/api/metering/export/json"),
        json!({"application/json": of_type("object")})
    );
    assert_eq!(content("/api/events/stream"), json!({"text/event-stream": {}}));
    let import = &document["paths"]["/api/baremetal-manager/machines/import"]["post"];
    assert!(import["requestBody"]["content"]["application/octet-stream"].is_object());
}

#[test]
fn oauth_routes_refuse_in_oauths_form() {
    let document = edge::openapi().unwrap();
    let refusal = &responses("/realms/{realm}/protocol/openid-connect/token", "post")["400"];
    let refusal = document.pointer(&refusal["$ref"].as_str().unwrap()[1..]).unwrap();
    let schema = json!({"$ref": "#/components/schemas/OAuthProblem"});
    assert_eq!(refusal["content"], json!({"application/json": {"schema": schema}}));
}

#[test]
fn reads_list_every_refusal_that_they_can_meet() {
    assert!(responses("/api/apps/instances/{instance_id}/logs", "get")["409"].is_object());
    assert!(responses("/asyncapi.json", "get")["429"].is_object());
}
