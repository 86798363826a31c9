#[tokio::test]
async fn a_bad_setting_stops_start_up_and_is_named() {
    for (settings, key) in [
        (r#"redis.url = "http://user:hunter2@127.0.0.1""#, "`redis.url`"),
        (r#"rate_limit.window = "10ms""#, "`rate_limit.window`"),
    ] {
        let error =
            format!("{:#}", edge::serve(toml::from_str(settings).unwrap()).await.unwrap_err());
        assert!(error.contains(key) && !error.contains("hunter2"), "{error}");
    }
}
