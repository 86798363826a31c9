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
