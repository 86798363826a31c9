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
