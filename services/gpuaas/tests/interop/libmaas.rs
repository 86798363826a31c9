//! Canonical's python-libmaas, against the simulated MAAS.

use serde_json::{Value, json};

use crate::{
    harness::{Site, text},
    tools::{self, Outcome},
};

/// Long enough that the client's base64 wraps.
const USER_DATA: &str = "#!/bin/sh\necho 'Grüße from a script that both sides must decode alike'\n";

async fn libmaas(site: &Site, api_key: Option<&str>, step: &[&str]) -> Outcome {
    let maas = &site.settings("baremetal-manager")["maas"];
    let api_key = api_key.unwrap_or(text(&maas["api_key"]));
    let url = format!("{}/", text(&maas["url"]));
    tools::run(tools::python("maas_client.py").args([&url, api_key]).args(step)).await
}

async fn record(site: &Site, id: &str) -> Value {
    let maas = site.sim("/devices/maas").await;
    maas["machines"].as_array().unwrap().iter().find(|it| it["system_id"] == id).unwrap().clone()
}

#[tokio::test]
async fn it_allocates_deploys_and_erases_a_machine() {
    let site = Site::shared().await;
    let step = async |words: &[&str]| -> Value {
        libmaas(&site, None, words).await.succeeded().parse().unwrap()
    };

    // No other test orders this flavor, so the control plane leaves the machine alone.
    let allocated = step(&["allocate", "cpu-32"]).await;
    let id = text(&allocated["system_id"]);
    let hardware = async || site.sim(&format!("/machines/{id}")).await;
    assert_eq!(allocated["status"], "ALLOCATED");
    assert_eq!(record(&site, id).await["status_name"], "Allocated");
    assert_eq!(hardware().await["flavor"], "cpu-32");

    let deployed = step(&["deploy", id, "custom/ubuntu-24.04", USER_DATA]).await;
    assert_eq!(deployed, json!({"system_id": id, "status": "DEPLOYED", "power": "ON"}));
    assert_eq!(record(&site, id).await["image"], "custom/ubuntu-24.04");
    let running = hardware().await;
    assert_eq!(running["user_data"], USER_DATA);
    assert_eq!((&running["powered"], &running["disk_dirty"]), (&json!(true), &json!(true)));

    let released = step(&["erase", id]).await;
    assert_eq!(released, json!({"system_id": id, "status": "READY", "power": "OFF"}));
    assert_eq!(record(&site, id).await["status_name"], "Ready");
    let erased = hardware().await;
    assert_eq!((&erased["powered"], &erased["disk_dirty"]), (&json!(false), &json!(false)));
}

#[tokio::test]
async fn a_wrong_api_key_is_refused() {
    let site = Site::shared().await;
    let key = "sim-consumer:sim-token:wrong";
    libmaas(&site, Some(key), &["allocate", "cpu-32"]).await.failed("HTTP 401");
}
