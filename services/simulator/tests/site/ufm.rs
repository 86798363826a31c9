use reqwest::Method;
use serde_json::{Value, json};
use simulator::MissingPartition;

use crate::client::{GPU, OTHER_GPU, Site, send};

const STORAGE: &str = "0002c90300ff0001";

async fn pkeys(site: &Site, method: Method, path: &str, body: Value) -> (u16, Value) {
    let url = format!("http://{}/ufmRestV3/resources/pkeys{path}", site.at.ufm);
    let request = site.http.request(method, url).header("authorization", "Basic sim-ufm-token");
    send(request.json(&body)).await
}

async fn guid(site: &Site, id: &str) -> String {
    site.cabling(id).await["ib_guids"][0].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn the_prefix_chooses_the_credential() {
    let site = Site::start().await;
    for (prefix, status) in [("ufmRest", 200), ("ufmRestV3", 401)] {
        let request = site.http.get(format!("http://{}/{prefix}/app/ufm_version", site.at.ufm));
        assert_eq!(send(request.basic_auth("admin", Some("sim-ufm-password"))).await.0, status);
    }
}

#[tokio::test]
async fn a_partition_goes_with_its_last_member() {
    for (style, status) in [(MissingPartition::EmptyObject, 200), (MissingPartition::NotFound, 404)]
    {
        let site = Site::start_with(|config| config.ufm_missing_partition = style).await;
        let guid = guid(&site, GPU).await;
        pkeys(&site, Method::POST, "/", json!({"pkey": "0x01A4", "guids": [guid]})).await;
        assert_eq!(site.machine(GPU).await["pkeys"], json!(["0x1a4"]));

        pkeys(&site, Method::DELETE, &format!("/0x1a4/guids/{guid}"), json!({})).await;
        assert_eq!(pkeys(&site, Method::GET, "/0x1a4", json!({})).await.0, status);
        assert_eq!(site.get("/devices/ufm").await["partitions"], json!([]));
        assert_eq!(site.machine(GPU).await["pkeys"], json!([]));
    }
}

#[tokio::test]
async fn post_makes_everyone_full_and_put_evicts() {
    let site = Site::start().await;
    let guids = [guid(&site, GPU).await, guid(&site, OTHER_GPU).await];
    let limited = json!({"pkey": "0x1a4", "guids": guids, "memberships": ["limited", "limited"]});
    for (method, connected) in [(Method::POST, true), (Method::PUT, false)] {
        assert_eq!(pkeys(&site, method, "", limited.clone()).await.0, 200);
        let reach = site.get(&format!("/reach?from={GPU}&to={OTHER_GPU}")).await;
        assert_eq!(reach["infiniband"], connected);
    }
    pkeys(&site, Method::PUT, "", json!({"pkey": "0x1a4", "guids": [STORAGE]})).await;
    assert_eq!(site.machine(GPU).await["pkeys"], json!([]));
}

#[tokio::test]
async fn refuses_unknown_ports_and_the_default_partition() {
    let site = Site::start().await;
    let unknown = json!({"pkey": "0x1a4", "guids": [STORAGE, "0002c90300ff0003"]});
    assert_eq!(pkeys(&site, Method::POST, "", unknown).await.0, 404);
    let default = json!({"pkey": "0x7fff", "guids": [STORAGE]});
    assert_eq!(pkeys(&site, Method::POST, "", default).await.0, 400);
    let (_, all) = pkeys(&site, Method::GET, "?guids_data=true", json!({})).await;
    assert_eq!(
        (all.as_object().unwrap().len(), &all["0x7fff"]["membership"]),
        (1, &json!("limited"))
    );
}

#[tokio::test]
async fn a_full_default_partition_joins_everyone() {
    let site = Site::start().await;
    let unsafe_fabric = json!({"default_membership": "full", "m_key": 0, "sm_key": "0x1"});
    assert_eq!(site.post("/ufm/settings", unsafe_fabric).await.0, 200);
    let site = site.restart_with(|_| {}).await;
    assert_eq!(site.get(&format!("/reach?from={GPU}&to=m00000")).await["infiniband"], true);
    let (_, default) = pkeys(&site, Method::GET, "/0x7fff?guids_data=true", json!({})).await;
    assert_eq!(default["membership"], "full");
    let request = site.http.get(format!("http://{}/ufmRestV3/app/smconf", site.at.ufm));
    let (_, keys) = send(request.header("authorization", "Basic sim-ufm-token")).await;
    assert_eq!([&keys["m_key"], &keys["sm_key"]], ["0x0000000000000000", "0x1"]);
}

async fn metrics(site: &Site) -> (u16, Value) {
    send(site.http.get(format!("http://{}/csv/metrics", site.at.ufm_telemetry))).await
}

/// One column of the GPU machine's rows.
async fn column(site: &Site, name: &str) -> Vec<String> {
    let (node, (_, csv)) = (format!("0x{}", guid(site, GPU).await), metrics(site).await);
    let mut rows = csv.as_str().unwrap().lines().map(|line| Vec::from_iter(line.split(',')));
    let index = rows.next().unwrap().iter().position(|it| *it == name).unwrap();
    rows.filter(|row| row.contains(&node.as_str())).map(|row| row[index].to_owned()).collect()
}

#[tokio::test]
async fn counters_add_up_and_can_be_reset_garbled_or_frozen() {
    let site = Site::start().await;
    let sum = async |name| -> u64 {
        column(&site, name).await.iter().map(|it| it.parse::<u64>().unwrap()).sum()
    };
    let traffic = async |bytes: u64| {
        site.post(&format!("/machines/{GPU}/traffic"), json!({"bytes": bytes})).await
    };
    let disturb = async |kind: &str| {
        site.post(&format!("/machines/{GPU}/counters"), json!({"kind": kind})).await
    };
    traffic(3203).await;
    assert_eq!((sum("PortXmitDataExtended").await, sum("PortXmitData").await), (3203, 800));

    disturb("freeze").await;
    let frozen_at = column(&site, "timestamp").await;
    traffic(7).await;
    assert_eq!(sum("PortXmitDataExtended").await, 3203);
    assert_eq!(column(&site, "timestamp").await, frozen_at);
    disturb("garble").await;
    assert_eq!(column(&site, "PortXmitDataExtended").await, ["N/A"; 8]);
    disturb("normal").await;
    assert_eq!(sum("PortXmitDataExtended").await, 3210);
    disturb("reset").await;
    assert_eq!(sum("PortRcvDataExtended").await, 0);
    site.fault("devices/ufm", "down").await;
    assert_eq!(metrics(&site).await.0, 503);
}

#[tokio::test]
async fn a_list_takes_one_detail_and_a_change_can_lag_behind_its_reply() {
    let site = Site::start().await;
    assert_eq!(pkeys(&site, Method::GET, "?guids_data=true&qos_conf=true", json!({})).await.0, 400);
    assert_eq!(site.post("/ufm/settings", json!({"lag": "1h"})).await.0, 200);
    let addition = json!({"pkey": "0x1a4", "guids": [STORAGE]});
    assert_eq!(pkeys(&site, Method::POST, "", addition).await.0, 200);
    assert_eq!(pkeys(&site, Method::GET, "", json!({})).await.1, json!(["0x7fff"]));
}
