use orbiter_auth::{Config, federation::Federation};
use serde_json::{Value, json};

use crate::{fixture::empty_store, provider::with};

fn config(identity: Value, deadline: &str) -> Config {
    let settings = json!({
        "database": {"url": "postgres://127.0.0.1/unused", "sealing_key": "unused"},
        "identity": with(json!({"base_url": "https://127.0.0.1/auth"}), identity),
        "onboarding": {"deadline": deadline},
    });
    serde_json::from_value(settings).unwrap()
}

fn provider(settings: Value) -> Config {
    config(json!({"providers": [with(json!({"name": "other"}), settings)]}), "15m")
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
        ("identity.second_factor.acr", config(json!({"second_factor": {"acr": ["1"]}}), "15m")),
        ("identity.providers[0]", provider(json!({"issuer": "https://127.0.0.1/other"}))),
        (
            "identity.providers[0].name",
            provider(json!({"name": "portal", "base_url": "http://[::1]"})),
        ),
        (
            "identity.providers[0].base_url",
            provider(json!({"base_url": "https://127.0.0.1/auth/"})),
        ),
        ("identity.providers[0].base_url", provider(json!({"base_url": "https://127.0.0.1:8443"}))),
        (
            "identity.emergency.accounts[0].secret_sha256",
            config(
                json!({"emergency": {"accounts": [{"name": "a", "secret_sha256": "gpe_1"}]}}),
                "15m",
            ),
        ),
        (
            "identity.providers[0].people_of",
            provider(json!({"base_url": "http://[::1]", "people_of": "nobody"})),
        ),
        ("onboarding.deadline", config(json!({}), "0s")),
    ] {
        let error = config.validate().unwrap_err().to_string();
        assert!(error.starts_with(&format!("bad setting `{key}`: ")), "{error}");
    }
}

#[tokio::test]
async fn a_ca_file_must_hold_a_certificate() {
    let store = empty_store().await;
    for ca_file in ["missing.pem", "Cargo.toml"] {
        let identity = config(json!({ "ca_file": ca_file }), "15m").identity;
        let error = Federation::new(&identity, store.clone()).err().unwrap();
        assert_eq!(error.to_string(), "bad setting `identity.ca_file`");
    }
}
