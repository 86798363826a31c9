use serde_json::json;

#[tokio::test]
async fn a_bad_lifetime_stops_start_up_and_is_named() {
    for (key, lifetime) in [("service_lifetime", "0s"), ("node_lifetime", "100years")] {
        let settings = json!({
            "database": {"url": "postgres://127.0.0.1/unused", "sealing_key": "unused"},
            "certificates": {key: lifetime},
        });
        let error = site_manager::serve(serde_json::from_value(settings).unwrap()).await;
        let error = error.unwrap_err().to_string();
        assert!(error.starts_with(&format!("bad setting `certificates.{key}`: ")), "{error}");
    }
}
