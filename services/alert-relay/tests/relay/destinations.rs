//! Only 127.0.0.1 is allowed. The one other address that a call could go to is a listener of the test's.

use std::{net::IpAddr, sync::Arc};

use alert_relay::{Relay, Resolver};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::support::*;

type Records = Arc<Mutex<Vec<IpAddr>>>;

/// Every name has the addresses that the test puts in the records.
async fn connect(site: &Site) -> (Relay, Records) {
    let records = Records::default();
    let answers = records.clone();
    let resolver: Resolver =
        Arc::new(move |_| Box::pin(std::future::ready(Ok(answers.lock().clone()))));
    let pki = site.pki.path();
    (
        Relay::connect_with(resolver, &site.config, &roots(pki), &credentials(pki, "alert-relay"))
            .await
            .unwrap(),
        records,
    )
}

fn point(records: &Records, addresses: &[&str]) {
    *records.lock() = addresses.iter().map(|address| address.parse().unwrap()).collect();
}

#[tokio::test]
async fn a_name_that_is_pointed_elsewhere_later_is_not_followed() {
    let site = Site::new().await;
    let ((relay, records), listener) = (connect(&site).await, site.subscriber().await);
    let port: u16 = listener.url.rsplit(':').next().unwrap().parse().unwrap();
    let forbidden = std::net::TcpListener::bind(("127.0.0.2", port)).unwrap();
    forbidden.set_nonblocking(true).unwrap();
    tokio::spawn(relay.clone().run(site.config.reconcile, CancellationToken::new()));

    point(&records, &["127.0.0.1"]);
    subscribe(&relay, admin("acme"), hook(&format!("https://hook.test:{port}"))).await.unwrap();
    point(&records, &["127.0.0.2"]);
    let (active, released) = life("acme");
    deliver(&relay, &[&active]).await;
    assert!(dead(&relay, 1).await[0].last_error.contains("destinations that the operator allows"));

    point(&records, &["127.0.0.2", "127.0.0.1"]);
    deliver(&relay, &[&released]).await;
    listener.expect(&[&active, &released]).await;
    assert_eq!(forbidden.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

/// Subscribing connects to nothing, and this relay sends nothing.
#[tokio::test]
async fn an_address_outside_the_destinations_is_refused_however_it_is_written() {
    let mut site = Site::new().await;
    site.config.destinations.public = true;
    let (relay, records) = connect(&site).await;
    let is_taken = async |host: &str| match subscribe(
        &relay,
        admin("acme"),
        hook(&format!("https://{host}/")),
    )
    .await
    {
        Ok(_) => true,
        Err(error) => !error.detail.starts_with("url: its host has no address among"),
    };
    for host in [
        "127.0.0.2",
        "2130706434",
        "0x7f.0.0.2",
        "127.2",
        "[::ffff:127.0.0.2]",
        "[::1]",
        "0.0.0.0",
        "nowhere.test",
    ] {
        assert!(!is_taken(host).await, "{host}");
    }
    for address in [
        "10.0.0.1",
        "169.254.0.1",
        "100.64.0.1",
        "224.0.0.1",
        "fd00::1",
        "fe80::1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ] {
        point(&records, &[address]);
        assert!(!is_taken("hook.test").await, "{address}");
    }
    for address in ["127.0.0.1", "::ffff:127.0.0.1", "100.128.0.1", "2001:200::1"] {
        point(&records, &[address]);
        assert!(is_taken("hook.test").await, "{address}");
    }
}

#[tokio::test]
async fn a_destination_that_the_operator_withdraws_gets_no_more() {
    let mut site = Site::new().await;
    let listener = site.subscriber().await;
    subscribe(&site.connect().await.unwrap(), admin("acme"), hook(&listener.url)).await.unwrap();
    site.config.destinations.networks.clear();
    let (relay, _running) = site.start().await;
    deliver(&relay, &[&life("acme").0]).await;
    assert!(dead(&relay, 1).await[0].last_error.contains("destinations that the operator allows"));
    listener.expect(&[]).await;
}
