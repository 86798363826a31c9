use std::borrow::Cow;

use domain::Code;
use prost::Name;
use prost_reflect::MessageDescriptor;
use proto::{
    auth::v1::CreateTenantRequest,
    baremetal::v1::*,
    common::v1::IsolationLayer,
    json::{self, Request},
    metering::v1::SetQuotaRequest,
    time::Timestamp,
};
use serde_json::{Value, json};

fn descriptor<M: Name>() -> MessageDescriptor {
    proto::pool().get_message_by_name(&M::full_name()).unwrap()
}

/// The message, or the detail of its refusal.
fn read<M: Name + Default>(request: Request<'_>) -> Result<M, String> {
    match request.read(&descriptor::<M>()) {
        Ok(message) => Ok(message.transcode_to().unwrap()),
        Err(error) => {
            assert_eq!(error.code, Code::InvalidArgument);
            Err(error.detail)
        }
    }
}

fn body<M: Name + Default>(text: &str) -> Result<M, String> {
    read(Request { body: Some(text.as_bytes()), ..Request::default() })
}

fn query(pairs: &[(&str, &str)]) -> Result<ListNodesRequest, String> {
    let query: Vec<_> = pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    read(Request { query: &query, ..Request::default() })
}

fn node() -> Node {
    Node {
        state: NodeState::Active.into(),
        isolation: vec![IsolationLayer::Vrf.into()],
        labels: [("team".to_owned(), "vision".to_owned())].into(),
        created_at: Some(Timestamp { seconds: 86_400, nanos: 5_000_000 }),
        version: u64::MAX,
        ..Node::default()
    }
}

fn render(message: &impl Name) -> Value {
    json::render(&json::reflect(message).unwrap())
}

#[test]
fn every_field_is_written_out() {
    let written = render(&node());
    assert_eq!(written.as_object().unwrap().len(), descriptor::<Node>().fields().len());
    for (field, expected) in [
        ("state", json!("ACTIVE")),
        ("isolation", json!(["VRF"])),
        ("labels", json!({"team": "vision"})),
        ("created_at", json!("1970-01-02T00:00:00.005Z")),
        ("version", json!(u64::MAX)),
        ("gpu_count", json!(0)),
        ("reason", json!("")),
        ("addresses", json!([])),
        ("active_at", Value::Null),
    ] {
        assert_eq!(written[field], expected, "{field}");
    }
    assert_eq!(render(&Node::default())["state"], Value::Null);
}

#[test]
fn a_reply_reads_back_and_may_be_newer() {
    let read = |json: &Value| -> Node {
        let text = json.to_string();
        json::read_reply(&descriptor::<Node>(), text.as_bytes()).unwrap().transcode_to().unwrap()
    };
    assert_eq!(read(&render(&node())), node());
    assert_eq!(read(&json!({"colour": "red", "state": "DREAMING"})), Node::default());
}

#[test]
fn null_is_unset_and_zero_is_not() {
    let quota: SetQuotaRequest = body(r#"{"gpus": 0, "nodes": null, "vcpus": 8.0}"#).unwrap();
    assert_eq!((quota.gpus, quota.nodes, quota.vcpus), (Some(0), None, Some(8)));
    assert_eq!((&render(&quota)["gpus"], &render(&quota)["nodes"]), (&json!(0), &Value::Null));
}

#[test]
fn an_empty_body_and_a_byte_order_mark_are_fine() {
    assert_eq!(body(" \n"), Ok(ReleaseNodeRequest::default()));
    assert!(body::<ReleaseNodeRequest>("\u{feff}{\"drain\": true}").unwrap().drain());
}

#[test]
fn a_refusal_names_the_field_and_what_is_allowed() {
    for (text, expected) in [
        ("[]", "body: must be a JSON object"),
        ("{} {}", "body: is not valid JSON"),
        (r#"{"tenantId": "a"}"#, "tenantId: unknown field; allowed are tenant_id, name,"),
        (r#"{"name": 1}"#, "name: must be a string"),
        (r#"{"name": "a\u0000"}"#, "name: must not contain a NUL"),
        (r#"{"name": "a", "name": "b"}"#, "name: is given more than once"),
        (r#"{"quota": {"gpus": "8"}}"#, "quota.gpus: must be an integer"),
        (r#"{"quota": {"gpus": 1.5}}"#, "quota.gpus: must be an integer"),
        (r#"{"quota": {"gpus": 9223372036854775808}}"#, "quota.gpus: must be an integer from -9"),
        (r#"{"quota": {"gpus": 1e999}}"#, "quota.gpus: "),
        (r#"{"projects": [null]}"#, "projects[0]: must be a JSON object"),
        (r#"{"tenant_id": "a"}"#, "name: is required"),
        (r#"{"tenant_id": "a", "name": "A", "projects": [{}]}"#, "projects[0].project_id: is req"),
    ] {
        let detail = body::<CreateTenantRequest>(text).unwrap_err();
        assert!(detail.starts_with(expected), "{text} gave: {detail}");
    }
}

#[test]
fn a_refusal_never_repeats_a_secret() {
    for value in [r#"["hunter2"]"#, r#""hunter2\u0000""#, r#""hunter2\x""#] {
        let detail = body::<AllocateRequest>(&format!(r#"{{"user_data": {value}}}"#)).unwrap_err();
        assert!(detail.starts_with("user_data: ") && !detail.contains("hunter2"), "{detail}");
    }
}

#[test]
fn nesting_stops_at_32_levels() {
    let detail = |levels: usize| {
        let text = format!(r#"{{"drain": {}{}}}"#, "[".repeat(levels - 1), "]".repeat(levels - 1));
        body::<ReleaseNodeRequest>(&text).unwrap_err()
    };
    assert_eq!(detail(32), "drain: must be true or false");
    assert!(detail(33).contains("limit of 32") && detail(100_000).contains("limit of 32"));
}

#[test]
fn query_parameters_are_typed() {
    let list = query(&[("state", "aCtive"), ("page_size", "5"), ("tenant_id", "007")]).unwrap();
    assert_eq!((list.state(), list.page_size, &*list.tenant_id), (NodeState::Active, 5, "007"));
    assert_eq!(query(&[("state", "")]), Ok(ListNodesRequest::default()));
    for (pairs, expected) in [
        (&[("state", "unspecified")][..], "state: must be one of PENDING, "),
        (&[("page_size", "-1")], "page_size: must be an integer from 0 to 4294967295"),
        (&[("limit", "1")], "limit: unknown query parameter"),
        (&[("tenant_id", "a"), ("tenant_id", "b")], "tenant_id: is given more than once"),
    ] {
        assert!(query(pairs).unwrap_err().starts_with(expected), "{pairs:?}");
    }
}

#[test]
fn the_body_may_repeat_the_path_but_not_contradict_it() {
    let release = |text: &str| {
        let path = [("node_id", Cow::from("n1"))];
        let request = Request { path: &path, query: &[], body: Some(text.as_bytes()) };
        read::<ReleaseNodeRequest>(request).map(|release| release.node_id)
    };
    assert_eq!(release("{}").unwrap(), "n1");
    assert_eq!(release(r#"{"node_id": "n1"}"#).unwrap(), "n1");
    assert!(release(r#"{"node_id": "n2"}"#).unwrap_err().starts_with("node_id: differs"));
}
