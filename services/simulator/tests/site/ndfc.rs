use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{GPU, OTHER_GPU, Site, send};

async fn create_vrf(site: &Site) -> u16 {
    let vrf = json!({"fabric": "gpu", "vrfName": "t1", "vrfId": 50001,
        "vrfTemplate": "Default_VRF_Universal", "vrfTemplateConfig": r#"{"vrfVlanId":2001}"#});
    site.ndfc(Method::POST, "vrfs", vrf).await.0
}

fn network(name: &str, vni: u32) -> Value {
    json!({"fabric": "gpu", "networkName": name, "networkId": vni, "vrf": "t1",
        "networkTemplate": "Default_Network_Universal",
        "networkTemplateConfig": r#"{"vlanId":"2301"}"#})
}

async fn with_tenant() -> Site {
    let site = Site::start().await;
    assert_eq!(create_vrf(&site).await, 200);
    assert_eq!(site.ndfc(Method::POST, "networks", network("t1-gpu", 30001)).await.0, 200);
    site
}

#[tokio::test]
async fn only_tenant_networks_connect_machines() {
    let site = with_tenant().await;
    let reach = format!("/reach?from={GPU}&to={OTHER_GPU}");
    for (network, connected) in [("management", false), ("t1-gpu", true)] {
        site.patch(GPU, network, true).await;
        site.patch(OTHER_GPU, network, true).await;
        assert_eq!(site.get(&reach).await["ethernet"], connected);
    }
    assert_eq!(site.machine(GPU).await["vlans"], json!([2301]));
    site.patch(GPU, "t1-gpu", false).await;
    assert_eq!(site.get(&reach).await["ethernet"], false);
    assert_eq!(site.machine(OTHER_GPU).await["vlans"], json!([2301]));
}

#[tokio::test]
async fn teardown_has_one_order_even_while_additions_are_rejected() {
    let site = with_tenant().await;
    site.patch(GPU, "t1-gpu", true).await;
    site.fault("devices/ndfc", "reject").await;
    assert_eq!(site.ndfc(Method::POST, "networks", network("t1-lb", 30002)).await.0, 400);
    let delete = async |path| site.ndfc(Method::DELETE, path, json!({})).await.0;
    assert_eq!((delete("vrfs/t1").await, delete("networks/t1-gpu").await), (400, 400));

    let mut detach = site.attachment(GPU, "t1-gpu", false).await;
    for entry in detach[0]["lanAttachList"].as_array_mut().unwrap() {
        entry["deployment"] = false.into();
    }
    site.ndfc(Method::POST, "networks/attachments", detach).await;
    assert_eq!(site.machine(GPU).await["vlans"], json!([2301]), "not deployed yet");
    let (_, poll) =
        site.ndfc(Method::GET, "networks/attachments?network-names=t1-gpu", json!({})).await;
    assert_eq!(
        [&poll[0]["networkName"], &poll[0]["lanAttachList"][0]["networkName"]],
        ["t1-gpu"; 2]
    );
    let lingering = &poll[0]["lanAttachList"][0];
    assert!(lingering["lanAttachState"] == "DEPLOYED" && lingering["isLanAttached"] == false);
    site.deploy_network("t1-gpu").await;
    site.await_network("t1-gpu", "NA").await;
    assert_eq!((delete("networks/t1-gpu").await, delete("vrfs/t1").await), (200, 200));
    assert_eq!(site.machine(GPU).await["vlans"], json!([]));
}

#[tokio::test]
async fn attach_failures_come_with_status_200() {
    let site = with_tenant().await;
    let mut one_peer = site.attachment(GPU, "t1-gpu", true).await;
    one_peer[0]["lanAttachList"].as_array_mut().unwrap().pop();
    let (status, reply) = site.ndfc(Method::POST, "networks/attachments", one_peer).await;
    assert!(status == 200 && reply.to_string().contains("VPC details not found"), "{reply}");
    assert_eq!(site.deploy_network("t1-gpu").await["status"], "No switches PENDING for deployment");

    site.patch(GPU, "t1-gpu", true).await;
    site.ndfc(Method::POST, "networks", network("same-vlan", 30002)).await;
    let clash = site.attachment(OTHER_GPU, "same-vlan", true).await;
    let (status, reply) = site.ndfc(Method::POST, "networks/attachments", clash).await;
    assert!(status == 200 && reply.to_string().contains("in use already"), "{reply}");
}

#[tokio::test]
async fn an_edit_during_a_deployment_ends_out_of_sync() {
    let site = Site::start_with(|config| config.delays.fabric = Duration::from_secs(3600)).await;
    for id in [GPU, OTHER_GPU] {
        let attachment = site.attachment(id, "management", true).await;
        site.ndfc(Method::POST, "networks/attachments", attachment).await;
        site.deploy_network("management").await;
    }
    let site = site.restart_with(|config| config.delays.fabric = Duration::ZERO).await;
    site.await_network("management", "OUT-OF-SYNC").await;
    site.deploy_network("management").await;
    site.await_network("management", "DEPLOYED").await;
    assert_eq!(site.machine(OTHER_GPU).await["shared_vlans"], json!([901]));
}

#[tokio::test]
async fn the_template_config_is_a_string_of_strings() {
    let site = with_tenant().await;
    let (_, vrf) = site.ndfc(Method::GET, "vrfs/t1", json!({})).await;
    let config: Value = serde_json::from_str(vrf["vrfTemplateConfig"].as_str().unwrap()).unwrap();
    assert_eq!(config["vrfVlanId"], "2001");
    let mut unquoted = network("t1-lb", 30002);
    unquoted["networkTemplateConfig"] = json!({"vlanId": "2302"});
    assert_eq!(site.ndfc(Method::POST, "networks", unquoted).await.0, 400);
    assert_eq!(create_vrf(&site).await, 400);
}

#[tokio::test]
async fn tokens_expire() {
    let site = Site::start().await;
    assert_eq!(site.post("/delays", json!({"ndfc_token": "0s"})).await.0, 200);
    let (status, reply) = site.ndfc(Method::GET, "vrfs", json!({})).await;
    assert_eq!((status, &reply["message"]), (401, &json!("token has expired")));
}

#[tokio::test]
async fn an_expired_login_voids_earlier_tokens_only() {
    let site = Site::start().await;
    let url = format!("http://{}/appcenter/cisco/ndfc/api/about/version", site.at.ndfc);
    let status = async |token: &str| send(site.http.get(&url).bearer_auth(token)).await.0;
    let token = site.ndfc_token().await;
    assert_eq!(status(&token).await, 200);
    site.fault("devices/ndfc", "expire_login").await;
    assert_eq!((status(&token).await, status(&site.ndfc_token().await).await), (401, 200));
}

#[tokio::test]
async fn a_deploy_counts_only_if_it_has_something_to_push() {
    let site = Site::start().await;
    site.patch(GPU, "management", true).await;
    site.deploy_network("management").await;
    assert_eq!(site.get("/devices/ndfc").await["deploys"], 1);
}
