use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::json;

use crate::client::{GPU, Site, send};

#[tokio::test]
async fn refuses_a_replayed_nonce_and_a_missing_slash() {
    let site = Site::start().await;
    let request = site.maas(Method::GET, "machines/");
    let (status, machines) = send(request.try_clone().unwrap()).await;
    assert_eq!((status, machines.as_array().unwrap().len()), (200, 8));
    assert_eq!(send(request).await.0, 401);
    assert_eq!(send(site.maas(Method::GET, "machines")).await.0, 404);
}

#[tokio::test]
async fn allocation_repeats_unless_it_is_pinned() {
    let site = Site::start().await;
    let allocate = async |form: &[(&str, &str)]| {
        send(site.maas(Method::POST, "machines/op-allocate").form(form)).await
    };
    let form = [("tags", "h100-8"), ("agent_name", "lease-1")];
    let (first, second) = (allocate(&form).await.1, allocate(&form).await.1);
    assert_ne!(first["system_id"], second["system_id"]);
    assert!(first.get("agent_name").is_none());
    let (_, listed) = send(site.maas(Method::GET, "machines/?agent_name=lease-1")).await;
    assert_eq!(listed, json!([first, second]));
    assert_eq!(allocate(&[("system_id", GPU)]).await.0, 409);
    assert_eq!(allocate(&[("gpus", "8")]).await, (400, json!({"gpus": ["No such constraint."]})));
}

#[tokio::test]
async fn deploy_and_erase_need_the_provisioning_network() {
    let site = Site::start().await;
    site.operate(GPU, "deploy", &[]).await;
    site.await_status(GPU, "Failed deployment").await;
    assert_eq!(site.operate(GPU, "deploy", &[]).await.0, 409);
    site.operate(GPU, "release", &[("erase", "true")]).await;
    site.await_status(GPU, "Failed disk erasing").await;

    site.patch(GPU, "provisioning", true).await;
    site.operate(GPU, "release", &[("erase", "true")]).await;
    site.await_status(GPU, "Ready").await;
    assert_eq!(site.machine(GPU).await["disk_dirty"], false);
}

#[tokio::test]
async fn only_a_full_erase_cleans_the_disk() {
    let site = Site::start().await;
    for form in [&[][..], &[("erase", "true"), ("quick_erase", "true")]] {
        site.deploy(GPU, "").await;
        site.operate(GPU, "release", form).await;
        site.await_status(GPU, "Ready").await;
        assert_eq!(site.machine(GPU).await["disk_dirty"], true);
    }
    site.deploy(GPU, "").await;
    site.operate(GPU, "mark_broken", &[]).await;
    assert_eq!(site.operate(GPU, "mark_fixed", &[]).await.1["status_name"], "Ready");
    assert_eq!(site.machine(GPU).await["disk_dirty"], true);
}

#[tokio::test]
async fn a_faulty_machine_fails_on_a_good_network() {
    let site = Site::start().await;
    site.patch(GPU, "provisioning", true).await;
    site.fault(&format!("machines/{GPU}"), "deploy").await;
    site.operate(GPU, "deploy", &[]).await;
    site.await_status(GPU, "Failed deployment").await;
    site.fault(&format!("machines/{GPU}"), "erase").await;
    site.operate(GPU, "release", &[("erase", "true")]).await;
    site.await_status(GPU, "Failed disk erasing").await;
    assert_eq!(site.machine(GPU).await["disk_dirty"], true);
}

#[tokio::test]
async fn powering_on_deploys_and_an_erase_cannot_be_repeated() {
    let site = Site::start_with(|config| config.delays.erase = Duration::from_secs(3600)).await;
    send(site.maas(Method::POST, "machines/?op=allocate").form(&[("system_id", GPU)])).await;
    assert_eq!(site.operate(GPU, "power_on", &[]).await.1["status"], 9);
    assert_eq!(site.operate(GPU, "release", &[("erase", "1")]).await.1["status"], 14);
    assert_eq!(site.operate(GPU, "release", &[("erase", "1")]).await.0, 409);
    assert_eq!(site.operate(GPU, "abort", &[]).await.1["status"], 15);
}

#[tokio::test]
async fn reads_base64_parts_and_ignores_json() {
    let site = Site::start().await;
    let twice = BASE64_STANDARD.encode(BASE64_STANDARD.encode("#!/bin/sh") + "\n");
    let body = format!(
        "--x\r\nContent-Transfer-Encoding: base64\r\n\
         Content-Disposition: form-data; name=\"user_data\"\r\n\r\n{twice}\r\n--x--\r\n"
    );
    let request = site.maas(Method::POST, &format!("machines/{GPU}/op-deploy"));
    send(request.header("content-type", "multipart/form-data; boundary=x").body(body)).await;
    assert_eq!(site.machine(GPU).await["user_data"], "#!/bin/sh");

    send(site.maas(Method::POST, "machines/m00000/op-deploy").json(&json!({"user_data": "lost"})))
        .await;
    assert_eq!(site.machine("m00000").await["user_data"], "");
}
