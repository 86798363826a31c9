use serde_json::{Value, json};

#[tokio::test]
async fn a_bad_setting_stops_start_up_and_is_named() {
    for (key, value) in [
        ("lifetimes.service", json!("0s")),
        ("lifetimes.node", json!("100years")),
        ("authority.grace", json!("2years")),
        ("sites.otp_lifetime", json!("0s")),
        ("sites.hosts", json!([])),
        ("sites.hosts", json!(["https://sites.example.com"])),
        ("sites.hosts", json!(["Edge.gpuaas.internal"])),
        ("sites.certificate", json!("without-a-key.pem")),
        ("compatibility.base_domain", json!("gpuaas.internal")),
        ("compatibility.base_domain", json!("internal")),
        ("compatibility.server_names", json!(["*.example.com"])),
        ("compatibility.callers", json!(["spiffe://gpuaas/portal"])),
        ("compatibility.callers", json!(["edge.gpuaas.internal"])),
    ] {
        let (section, name) = key.split_once('.').unwrap();
        let settings: Value = json!({
            "database": {"url": "postgres://127.0.0.1/unused", "sealing_key": "unused"},
            section: {name: value},
        });
        let error = site_manager::serve(serde_json::from_value(settings).unwrap()).await;
        let error = error.unwrap_err().to_string();
        assert!(error.starts_with(&format!("bad setting `{key}`: ")), "{error}");
    }
}
