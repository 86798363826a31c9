//! `serve` installs the process's telemetry, so only this one test may call it.

use axum::http::StatusCode;
use devstack::{ports, testing::eventually};
use domain::Service;
use mesh::config::loopback;
use proto::events::v1::{DeliverRequest, event_service_client::EventServiceClient};

use crate::support::*;

#[tokio::test]
async fn an_event_from_the_mesh_that_dies_shows_in_the_gauge() {
    let mut site = Site::new().await;
    let (grpc_port, admin_port) = (ports::pick().unwrap(), ports::pick().unwrap());
    let (grpc, admin) = (loopback(grpc_port.number()), loopback(admin_port.number()));
    let pki = site.pki.path();
    site.config.mesh = mesh::Config {
        listen: Some(grpc),
        admin_listen: Some(admin),
        pki_dir: pki.to_owned(),
        log: "off".into(),
        ..Default::default()
    };
    site.portal.always(StatusCode::SERVICE_UNAVAILABLE);

    let scraper = reqwest::Client::builder().no_proxy().build().unwrap();
    let gauge_reads = async |value: u32| {
        eventually("the dead-letter gauge", || async {
            let response = scraper.get(format!("http://{admin}/metrics")).send().await.ok()?;
            let line = format!("\ngpuaas_dead_letters {value}\n");
            response.text().await.ok()?.contains(&line).then_some(())
        })
        .await;
    };
    let producing = async {
        gauge_reads(0).await;
        let own = credentials(pki, "baremetal-manager");
        let channel =
            pki::tls::channel(&grpc.to_string(), Service::AlertRelay, &roots(pki), Some(&own));
        let batch = DeliverRequest { events: vec![life("acme").0] };
        EventServiceClient::new(channel.unwrap()).deliver(batch).await.unwrap();
        gauge_reads(1).await;
    };
    tokio::select! {
        ended = alert_relay::serve(site.config.clone()) => panic!("the service ended: {ended:?}"),
        () = producing => {}
    }
}
