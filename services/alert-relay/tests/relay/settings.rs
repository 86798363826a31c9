use std::time::Duration;

use alert_relay::PortalConfig;

use crate::{portal::Portal, support::*};

#[tokio::test]
async fn a_bad_setting_is_named_and_not_quoted() {
    type Spoil = fn(&mut PortalConfig);
    let cases: [(&str, Spoil); 8] = [
        ("base_url", |it| it.base_url = "http://127.0.0.1".parse().unwrap()),
        ("base_url", |it| it.base_url = "https://me:hunter2@127.0.0.1".parse().unwrap()),
        ("token", |it| it.token = "hunter2\n".into()),
        ("webhook_secret", |it| it.webhook_secret = "whsec_hunter2x".into()),
        ("ca_file", |it| it.ca_file = Some("missing.pem".into())),
        ("key", |it| it.certificate = Some("missing.pem".into())),
        ("certificate", |it| it.key = Some("missing.key".into())),
        ("first_backoff", |it| it.first_backoff = Some(Duration::ZERO)),
    ];
    let mut site = Site::new().await;
    let good = site.settings().clone();
    for (key, spoil) in cases {
        *site.settings() = good.clone();
        spoil(site.settings());
        let message = format!("{:#}", site.connect().await.err().unwrap());
        assert!(message.starts_with(&format!("bad setting `portal.{key}`: ")), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn a_portal_under_another_authority_is_trusted_only_when_configured() {
    let (mut site, foreign) = (Site::new().await, authority());
    let portal = Portal::start(foreign.path()).await;
    site.settings().base_url = format!("{}/tenant-hub/", portal.url).parse().unwrap();
    let (active, released) = life("acme");
    {
        let (relay, _running) = site.start().await;
        deliver(&relay, &[&active]).await;
        let letters = dead(&relay, 1).await;
        assert!(letters[0].last_error.contains("certificate"), "{}", letters[0].last_error);
    }

    let settings = site.settings();
    settings.ca_file = Some(foreign.path().join("ca.pem"));
    settings.certificate = Some(foreign.path().join("edge.pem"));
    settings.key = Some(foreign.path().join("edge.key"));
    let (relay, _running) = site.start().await;
    deliver(&relay, &[&released]).await;
    assert_eq!(portal.take(2).await[0].path, "/tenant-hub/ccp/webhooks/baremetal/state-change");
}
