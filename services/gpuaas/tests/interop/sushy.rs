//! The Redfish driver against OpenStack's emulator, which has Basic authentication, no sessions,
//! and links that answer 501.

use serde_json::{Value, json};

use crate::{
    daemon::{Daemon, Scratch},
    harness::{Stack, text},
    tools,
};

const PASSWORD: &str = "a-bmc-password";

#[tokio::test]
async fn a_burn_in_reads_the_machine_from_sushy_tools() {
    let mut scratch = Scratch::new();
    let mut hash = tools::command("python");
    hash.args(["-c", "import bcrypt, sys; print(bcrypt.hashpw(sys.argv[1].encode(), bcrypt.gensalt(4)).decode())", PASSWORD]);
    scratch.write("users", &format!("reader:{}", tools::run(&mut hash).await.succeeded()));
    let files = [
        ("STATE_DIR", "state"),
        ("AUTH_FILE", "users"),
        ("SSL_CERT", "api.pem"),
        ("SSL_KEY", "api.key"),
    ];
    let settings =
        files.map(|(name, file)| format!("SUSHY_EMULATOR_{name} = {:?}\n", scratch.path(file)));
    let (config, port) = (scratch.write("sushy.conf", &settings.concat()), scratch.port());
    let arguments = format!("--fake -i 127.0.0.1 -p {port} --config {}", config.display());
    let sushy = Daemon::start("sushy-emulator", &scratch, &arguments).await;
    let bmc = format!("https://127.0.0.1:{port}");
    let read = async |path: &str| {
        let reply = scratch
            .https()
            .get(format!("{bmc}{path}"))
            .basic_auth("reader", Some(PASSWORD))
            .send()
            .await?;
        anyhow::Ok(reply.error_for_status()?.text().await?.parse::<Value>()?)
    };
    sushy.ready(|| async { read("/redfish/v1/Systems").await.map(drop) }).await;
    let system = read("/redfish/v1/Systems").await.unwrap()["Members"][0]["@odata.id"].take();
    let system = read(text(&system)).await.unwrap();
    let manager = read(text(&system["Links"]["ManagedBy"][0]["@odata.id"])).await.unwrap();

    let overrides = json!({
        "baremetal-manager": {"redfish": {"password": PASSWORD, "ca_file": scratch.path("ca.pem")}},
        "simulator": {"credentials": {"redfish_password": PASSWORD}},
    });
    let stack = Stack::start(1, &toml::to_string(&overrides).unwrap()).await;
    let (operator, mut machine) =
        (stack.operator().await, stack.sim("/cabling").await["items"][0].take());
    machine["bmc"] = format!("{bmc}/redfish/v1/").into();
    operator
        .post("/api/baremetal-manager/machines", &json!({"machines": [machine]}))
        .await
        .expect(202);
    let path = format!("/api/baremetal-manager/machines/{}", text(&machine["machine_id"]));
    operator
        .post(&format!("{path}/quarantine"), &json!({"reason": "another BMC"}))
        .await
        .expect(200);
    operator.post(&format!("{path}/restore"), &json!({})).await.expect(202);

    let hardware = operator.await_machine(&machine, "AVAILABLE").await["hardware"].take();
    assert_eq!(hardware["manufacturer"], "Sushy Emulator");
    let or_empty = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    assert_eq!(hardware["serial_number"], or_empty(&system["SerialNumber"]));
    assert_eq!(hardware["bios_version"], or_empty(&system["BiosVersion"]));
    assert_eq!(hardware["bmc_version"], or_empty(&manager["FirmwareVersion"]));
    assert_eq!(hardware["gpus"], json!([]));
    let history = operator.get(&format!("{path}/history")).await.text.clone();
    assert!(history.contains("serial number went from 1662000000004"), "{history}");
}
