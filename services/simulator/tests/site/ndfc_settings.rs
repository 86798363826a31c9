//! The habits that only some controllers have.

use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{GPU, OTHER_GPU, Site, send, until};

async fn with(settings: Value) -> Site {
    let site = Site::start_with(|config| config.machines = 40).await;
    assert_eq!(site.post("/ndfc/settings", settings).await.0, 200);
    site
}

async fn resources(site: &Site, method: Method, path: &str) -> (u16, Value) {
    let base = "appcenter/cisco/ndfc/api/v1/lan-fabric/rest/resource-manager";
    let request = site.http.request(method, format!("http://{}/{base}/{path}", site.at.ndfc));
    send(request.bearer_auth(site.ndfc_token().await)).await
}

async fn create_vrf(site: &Site, name: &str) {
    let vrf = json!({"fabric": "gpu", "vrfName": name, "vrfId": 50001,
        "vrfTemplate": "Default_VRF_Universal", "vrfTemplateConfig": r#"{"vrfVlanId":2001}"#});
    assert_eq!(site.ndfc(Method::POST, "vrfs", vrf).await.0, 200);
}

/// Attaches or detaches, deploys, and returns the verdicts.
async fn attach_vrf(site: &Site, name: &str, attach: bool, freeform: &str) -> String {
    let entries = ["SIM00000000", "SIM00000001"].map(|serial| {
        json!({"fabric": "gpu", "serialNumber": serial, "deployment": attach, "freeformConfig": freeform})
    });
    let request = json!([{"vrfName": name, "lanAttachList": entries}]);
    let (_, verdicts) = site.ndfc(Method::POST, "vrfs/attachments", request).await;
    site.ndfc(Method::POST, "vrfs/deployments", json!({"vrfNames": name})).await;
    let read = async || site.ndfc(Method::GET, &format!("vrfs/{name}"), json!({})).await.1;
    until("the VRF", async || read().await["vrfStatus"] != "IN PROGRESS").await;
    verdicts.to_string()
}

#[tokio::test]
async fn a_deleted_vrf_keeps_its_vlan_until_that_is_released() {
    let site = with(json!({"keep_vrf_vlans": true, "ids_as_strings": true})).await;
    create_vrf(&site, "t1").await;
    assert_eq!(site.ndfc(Method::GET, "vrfs", json!({})).await.1[0]["vrfId"], "50001");
    attach_vrf(&site, "t1", true, "").await;
    let (_, pool) = resources(&site, Method::GET, "fabric/gpu/pools/TOP_DOWN_VRF_VLAN").await;
    let release = async |index: usize| {
        let path = format!("resources?id={}", pool[index]["id"].as_str().unwrap());
        resources(&site, Method::DELETE, &path).await.0
    };
    assert_eq!(release(0).await, 400);
    attach_vrf(&site, "t1", false, "").await;
    assert_eq!(site.ndfc(Method::DELETE, "vrfs/t1", json!({})).await.0, 200);

    create_vrf(&site, "t2").await;
    assert!(attach_vrf(&site, "t2", true, "").await.contains("2001 is already in use"));
    assert_eq!([release(0).await, release(1).await, release(1).await], [200, 200, 400]);
    assert!(!attach_vrf(&site, "t2", true, "").await.contains("in use"));
}

#[tokio::test]
async fn freeform_lines_reach_the_switch_until_they_are_left_out() {
    let site = Site::start().await;
    create_vrf(&site, "t1").await;
    for lines in ["", "vrf context t1\n  ip route 0.0.0.0/0 10.1.1.2", ""] {
        attach_vrf(&site, "t1", true, lines).await;
        let dump = site.get("/devices/ndfc").await;
        assert_eq!(dump["vrfs"][0]["attachments"][1]["freeform_config"], lines);
    }
    assert_eq!(site.ndfc(Method::POST, "vrfs/attachments", json!([])).await, (200, json!({})));
}

#[tokio::test]
async fn omitted_ports_can_be_removed_and_keys_can_have_dashes() {
    let site = with(json!({"remove_omitted_ports": true, "dashed_attach_keys": true})).await;
    site.patch(GPU, "management", true).await;
    site.patch(OTHER_GPU, "management", true).await;
    assert_eq!(site.machine(GPU).await["shared_vlans"], json!([]));
    let request = site.attachment(GPU, "management", true).await;
    let (_, verdicts) = site.ndfc(Method::POST, "networks/attachments", request).await;
    assert_eq!(verdicts["management--SIM00000000(leaf1)"], "SUCCESS");
}

#[tokio::test]
async fn so_many_deployments_end_out_of_sync() {
    let site = with(json!({"out_of_sync_deploys": 2})).await;
    let request = site.attachment(GPU, "management", true).await;
    site.ndfc(Method::POST, "networks/attachments", request).await;
    for status in ["OUT-OF-SYNC", "OUT-OF-SYNC", "DEPLOYED"] {
        assert_eq!(site.machine(GPU).await["shared_vlans"], json!([]));
        site.deploy_network("management").await;
        site.await_network("management", status).await;
    }
}

#[tokio::test]
async fn a_poll_can_list_every_switch_and_take_few_names() {
    let site = with(json!({"poll_lists_unattached": true})).await;
    site.post("/ndfc/settings", json!({"limit_poll_names": true, "version": "12.1.3"})).await;
    assert_eq!(site.post("/ndfc/settings", json!({"typo": true})).await.0, 400);
    let site = site.restart_with(|_| {}).await;
    let poll = async |count| {
        let names = vec!["management"; count].join(",");
        let path = format!("networks/attachments?network-names={names}");
        site.ndfc(Method::GET, &path, json!({})).await
    };
    let (_, listed) = poll(30).await;
    assert_eq!(listed[0]["lanAttachList"][3]["lanAttachState"], "NA");
    assert_eq!(poll(31).await.0, 400);
    let url = format!("http://{}/appcenter/cisco/ndfc/api/about/version", site.at.ndfc);
    let (_, about) = send(site.http.get(url).bearer_auth(site.ndfc_token().await)).await;
    assert_eq!(about["version"], "12.1.3");
}
