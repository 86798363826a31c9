//! A tenant's own query endpoint.

use domain::{
    Code, Result, Role,
    time::{self, Tz},
};
use mesh::UserCall;
use orbiter_metering::PromqlApi;
use proto::{
    baremetal::v1::Node,
    metering::v1::{
        ListLabelValuesRequest, QueryMetricsRequest, promql_service_server::PromqlService,
    },
};
use serde_json::{Value, json};

use super::{
    series::{Scrapes, Series, scrapes},
    site::{Site, config, lease, rfc3339},
    support::{TENANT, answer, held, member, operator},
};

/// The rival's, which no answer may show or depend on.
const SECRET: f64 = 777.0;

fn series(scraped: &Scrapes, (tenant_id, project_id): (&str, &str), value: f64) -> Vec<Series> {
    let load = scraped.gpu(0, "DEV_GPU_UTIL", |_| value);
    let up = scraped.gpu(0, "", |_| 1.0).with("__name__", "up");
    [load, up].map(|it| it.with("tenant_id", tenant_id).with("project_id", project_id)).into()
}

async fn start() -> (Site, PromqlApi) {
    let site = Site::start().await;
    let scraped = |machine| scrapes(&lease(machine, "10:00", "11:00"), "10:00", "10:30");
    let rivals = series(&scraped("rivals"), ("acme.", "vision"), SECRET)
        .into_iter()
        .map(|it| it.with("hidden", "x"));
    site.write([
        series(&scraped("m1"), (TENANT, "vision"), 1.0),
        series(&scraped("m2"), (TENANT, "speech"), 2.0),
        rivals.collect(),
    ])
    .await;
    let api = PromqlApi::new(&site.api, Some(&config(site.server.url()))).unwrap();
    (site, api)
}

async fn ask(api: &PromqlApi, call: UserCall, request: QueryMetricsRequest) -> Result<Value> {
    let reply = answer(
        api.query_metrics(call.join(QueryMetricsRequest { tenant_id: TENANT.into(), ..request }))
            .await,
    )?;
    Ok(serde_json::from_slice::<Value>(&reply.data).unwrap()["data"].take())
}

fn instant(query: &str) -> QueryMetricsRequest {
    QueryMetricsRequest {
        endpoint: "query".into(),
        query: query.into(),
        time: rfc3339("10:20"),
        ..Default::default()
    }
}

#[tokio::test]
async fn no_query_reaches_beyond_the_callers_series() {
    let (_site, api) = start().await;
    for (query, expected) in [
        ("sum(X)", Some("3")),
        (r#"sum({__name__=~"DCGM.+"})"#, Some("3")),
        (r#"sum(X{tenant_id=~".*"})"#, Some("3")),
        (r#"sum(X{tenant_id!="acme"})"#, None),
        (r#"sum(X{tenant_id="acme."} or X{hidden="x"})"#, None),
        ("sum(X) # {tenant_id=\"acme\"}\n + sum(X)", Some("6")),
        (r#"sum(X{gpu!="\"} or X{gpu!=\"\\"})"#, Some("3")),
        ("-(-max(max_over_time(X[10m:1m] offset 1m)))", Some("2")),
        ("max(max_over_time(X[5m] @ 1741602000))", Some("2")),
        ("count(topk(scalar(count(X)) - 1, X))", Some("1")),
        (r#"absent(X{hidden="x"})"#, Some("1")),
        (r#"max(label_replace(X, "tenant_id", "acme.", "", ""))"#, Some("2")),
    ] {
        let query = query.replace('X', "DCGM_FI_DEV_GPU_UTIL");
        let data = ask(&api, operator(Tz::UTC), instant(&query)).await.unwrap();
        assert_eq!(data["result"][0]["value"][1].as_str(), expected, "{query}: {data}");
    }
    let of_project =
        ask(&api, member(Role::CellViewer, TENANT, "speech"), instant("sum(DCGM_FI_DEV_GPU_UTIL)"))
            .await;
    assert_eq!(of_project.unwrap()["result"][0]["value"][1], "2");

    let (start, end) = (rfc3339("10:00"), rfc3339("10:30"));
    let labels = QueryMetricsRequest {
        endpoint: "labels".into(),
        start: start.clone(),
        end: end.clone(),
        ..Default::default()
    };
    let labels = ask(&api, operator(Tz::UTC), labels).await.unwrap().to_string();
    assert!(labels.contains("UUID") && !labels.contains("hidden"), "{labels}");
    let values = ListLabelValuesRequest {
        tenant_id: TENANT.into(),
        label: "machine_id".into(),
        start,
        end,
        r#match: vec![],
    };
    let values = answer(api.list_label_values(operator(Tz::UTC).join(values)).await).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&values.data).unwrap()["data"], json!(["m1", "m2"]));
}

#[tokio::test]
async fn what_cannot_be_confined_is_refused() {
    let (_site, api) = start().await;
    let (deep, long) = ("-".repeat(8000) + "up{", "up or ".repeat(2000) + "up");
    for query in ["", "up{", r#"up{a="1" or b="2"}"#, "info(up)", "WITH (x = up) x", &deep, &long] {
        let refusal = ask(&api, operator(Tz::UTC), instant(query)).await.unwrap_err();
        assert!(
            refusal.code == Code::InvalidArgument && refusal.detail.starts_with("query: "),
            "{query:.50}: {refusal}"
        );
    }
    // Its depth must not overflow our stack, whatever the server makes of it.
    let nested = ask(
        &api,
        operator(Tz::UTC),
        instant(&format!("{}1{}", "(".repeat(4000), ")".repeat(4000))),
    )
    .await;
    assert!(nested.is_ok() || nested.is_err_and(|error| error.code == Code::InvalidArgument));
    let targets = QueryMetricsRequest { endpoint: "targets".into(), ..Default::default() };
    assert_eq!(ask(&api, operator(Tz::UTC), targets).await.unwrap_err().code, Code::NotFound);
}

#[tokio::test]
async fn a_lease_that_is_scraped_beyond_its_end_is_hidden() {
    let site = Site::start().await;
    let ago = |minutes: i64| time::now() - chrono::TimeDelta::minutes(minutes);
    let held_until = |machine: &str, minutes| Node {
        machine_id: machine.into(),
        ..held(&ago(60).to_rfc3339(), &ago(minutes).to_rfc3339())
    };
    let (stale, lingering) = (held_until("stale", 30), held_until("lingering", 3));
    site.hold(&[&stale, &lingering]).await;
    let scraped = |node: &Node| Scrapes {
        machine_id: node.machine_id.clone(),
        node_id: node.node_id.clone(),
        times: vec![ago(3), ago(2)],
    };
    site.write([&stale, &lingering].map(|node| series(&scraped(node), (TENANT, "vision"), 1.0)))
        .await;

    let api = PromqlApi::new(&site.api, Some(&config(site.server.url()))).unwrap();
    api.note_overruns().await.unwrap();
    let request = QueryMetricsRequest { time: String::new(), ..instant("last_over_time(up[10m])") };
    let shown = ask(&api, operator(Tz::UTC), request).await.unwrap()["result"].to_string();
    assert!(shown.contains("lingering") && !shown.contains("stale"), "{shown}");
}
