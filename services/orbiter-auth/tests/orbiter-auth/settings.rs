use orbiter_auth::{Config, drivers::keycloak::Keycloak};
use serde_json::{Value, json};

use crate::provider::with;

fn config(identity: Value, deadline: &str) -> Config {
    let settings = json!({
        "database": {"url": "postgres://127.0.0.1/unused", "sealing_key": "unused"},
        "identity": with(json!({"base_url": "https://127.0.0.1/auth"}), identity),
        "onboarding": {"deadline": deadline},
    });
    serde_json::from_value(settings).unwrap()
}

#[test]
fn a_bad_setting_is_named() {
    config(json!({}), "15m").validate().unwrap();
    for (key, config) in [
        ("identity.base_url", config(json!({"base_url": "localhost:8080"}), "15m")),
        ("identity.base_url", config(json!({"base_url": "https://me:pw@127.0.0.1"}), "15m")),
        ("identity.base_url", config(json!({"base_url": "https://127.0.0.1/?a=b"}), "15m")),
        ("identity.audience", config(json!({"audience": ""}), "15m")),
        ("identity.audience", config(json!({"audience": "account"}), "15m")),
        ("identity.key_refresh", config(json!({"key_refresh": "0s"}), "15m")),
        ("onboarding.deadline", config(json!({}), "0s")),
    ] {
        let error = config.validate().unwrap_err().to_string();
        assert!(error.starts_with(&format!("bad setting `{key}`: ")), "{error}");
    }
}

#[test]
fn a_ca_file_must_hold_a_certificate() {
    for ca_file in ["missing.pem", "Cargo.toml"] {
        let identity = config(json!({ "ca_file": ca_file }), "15m").identity;
        let error = Keycloak::new(&identity).err().unwrap();
        assert_eq!(error.to_string(), "bad setting `identity.ca_file`");
    }
}
