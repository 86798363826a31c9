//! What the shared layers give every service.

use std::{collections::BTreeSet, fs};

use base64::{Engine, engine::general_purpose::STANDARD};
use domain::Service;
use pki::{Credentials, Key, Roots};
use proto::{
    agent::v1::{EnrollRequest, Inventory, agent_service_client::AgentServiceClient},
    baremetal::v1::{ListNodesRequest, node_service_client::NodeServiceClient},
    events::v1::{DeliverRequest, Event, event_service_client::EventServiceClient},
    metering::v1::{ReturnQuotaRequest, quota_service_client::QuotaServiceClient},
};
use serde_json::{Value, json};
use tonic::{Code, Request, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_check_response, health_client::HealthClient};

use crate::{
    collector::Collector,
    harness::{Site, Stack, Tenant, text},
};

/// A connection to `address` of `to`, with the certificate `pki/NAME.pem` if one is named.
fn dial_at(site: &Site, address: &Value, to: Service, name: Option<&str>) -> Channel {
    let read = |file: String| fs::read_to_string(site.dir.join("pki").join(file)).unwrap();
    let credentials = name.map(|name| {
        Credentials::from_pem(&read(format!("{name}.pem")), &read(format!("{name}.key"))).unwrap()
    });
    let roots = Roots::from_pem(&read("ca.pem".into())).unwrap();
    pki::tls::channel(text(address), to, &roots, credentials.as_ref()).unwrap()
}

pub fn dial(site: &Site, to: Service, name: Option<&str>) -> Channel {
    dial_at(site, &site.settings(to.name())["mesh"]["listen"], to, name)
}

#[tokio::test]
async fn every_service_is_healthy_to_its_peers_and_to_nobody_else() {
    let site = Site::shared().await;
    for &service in Service::ALL {
        let check = async |name| {
            HealthClient::new(dial(&site, service, name)).check(HealthCheckRequest::default()).await
        };
        let healthy = check(Some("edge")).await.unwrap().into_inner().status();
        assert_eq!(healthy, health_check_response::ServingStatus::Serving);
        assert_eq!(check(Some("portal")).await.unwrap_err().code(), Code::PermissionDenied);
        assert!(check(None).await.is_err());
        assert!(site.metrics(service.name()).await.contains("gpuaas_rpc_seconds_bucket{"));
    }
}

#[tokio::test]
async fn a_call_needs_a_declared_caller_and_a_users_call_a_passport() {
    let site = Site::shared().await;
    let list = async |name, passport: Option<&str>| {
        let mut request = Request::new(ListNodesRequest::default());
        if let Some(passport) = passport {
            request.metadata_mut().insert("x-passport", passport.parse().unwrap());
        }
        let mut nodes = NodeServiceClient::new(dial(&site, Service::BaremetalManager, Some(name)));
        nodes.list_nodes(request).await.unwrap_err().code()
    };
    let token = site.token("platform", json!({"roles": ["Platform Super Admin"]})).await;
    assert_eq!(list("edge", None).await, Code::Unauthenticated);
    assert_eq!(list("edge", Some(&token)).await, Code::Unauthenticated);
    assert_eq!(list("alert-relay", None).await, Code::PermissionDenied);

    let mut quota = QuotaServiceClient::new(dial(&site, Service::OrbiterMetering, Some("edge")));
    let refusal = quota.return_quota(ReturnQuotaRequest::default()).await.unwrap_err();
    assert_eq!(refusal.code(), Code::PermissionDenied);
}

#[tokio::test]
async fn a_service_cannot_deliver_events_in_anothers_name() {
    let site = Site::shared().await;
    for (sender, source, consumer) in [
        ("edge", "baremetal-manager", Service::OrbiterMetering),
        ("storage-plugin", "baremetal-manager", Service::OrbiterMetering),
        ("site-manager", "site-manager", Service::OrbiterMetering),
        ("edge", "edge", Service::StoragePlugin),
        ("network-manager", "network-manager", Service::BaremetalManager),
        ("orbiter-auth", "baremetal-manager", Service::AlertRelay),
    ] {
        let events = vec![Event { source: source.into(), ..Event::default() }];
        let mut consumer = EventServiceClient::new(dial(&site, consumer, Some(sender)));
        let refusal = consumer.deliver(DeliverRequest { events }).await.unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied, "{sender} as {source}");
    }
}

/// A JSON file that our part of cloud-init wrote, as a tenant with root could read it.
async fn file_on(site: &Site, node: &Value, name: &str) -> Value {
    let hardware = site.hardware(node).await;
    let ours: Value = text(&hardware["user_data"]).lines().rev().nth(1).unwrap().parse().unwrap();
    let mut files = ours["write_files"].as_array().unwrap().iter();
    let file = files.find(|file| text(&file["path"]).ends_with(name)).unwrap();
    serde_json::from_slice(&STANDARD.decode(text(&file["content"])).unwrap()).unwrap()
}

#[tokio::test]
async fn an_enrolment_token_is_good_for_one_key_on_one_machine_in_one_lease() {
    let site = Site::shared().await;
    let tenant = site.onboard("rooted", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    let bootstrap = file_on(&site, &node, "agent.json").await;
    let netplan = file_on(&site, &node, "tenant.yaml").await;
    let mac = text(&netplan["network"]["ethernets"]["uplink"]["match"]["macaddress"]);

    let enroll = async |token: &str, mac: &str| {
        let channel = dial_at(&site, &bootstrap["endpoint"], Service::BaremetalManager, None);
        let request = EnrollRequest {
            node_id: text(&node["node_id"]).into(),
            token: token.into(),
            signing_request: Key::generate().unwrap().signing_request().unwrap(),
            inventory: Some(Inventory {
                mac_addresses: vec![mac.into()],
                gpus: vec![],
                ib_ports: Vec::new(),
            }),
        };
        AgentServiceClient::new(channel).enroll(request).await.unwrap_err().message().to_owned()
    };
    let token = text(&bootstrap["token"]);
    assert!(enroll("a guess", mac).await.contains("not valid"));
    assert!(enroll(token, "02:00:00:00:00:00").await.contains("another machine"));
    assert!(enroll(token, mac).await.contains("already used"));
    tenant.release(&node).await;
    assert!(enroll(token, mac).await.contains("not valid"));
}

#[tokio::test]
async fn one_order_is_one_trace_and_one_correlation_id_with_no_secret_in_a_log() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let collector = Collector::start();
    let stack = Stack::start(1, &collector.overrides()).await;

    let tenant = stack.onboard("traced", json!({})).await;
    let token =
        stack.token("traced", json!({"domain_id": "traced", "roles": ["Tenant Administrator"]}));
    let token = token.await;
    let caller = (stack.portal().bearing(&token).with("x-correlation-id", "follow-me"))
        .with("traceparent", &format!("00-{TRACE}-00f067aa0ba902b7-01"));
    let body = tenant.body(json!({"user_data": "#!/bin/sh\necho hunter2"}));
    let order = caller.post(Tenant::ALLOCATE, &body).await.expect(202);
    let node = tenant.admin.await_node(&order, "ACTIVE").await;

    // The CA hears from the agent's own call, which no caller's trace reaches. The node is in no cluster.
    let uninvolved = [Service::SiteManager, Service::CompassOrchestrator];
    let involved = Service::ALL.iter().filter(|service| !uninvolved.contains(service));
    for &service in involved {
        collector.await_span(service, TRACE).await;
    }

    let enrolment = file_on(&stack, &node, "agent.json").await;
    let sealing_key = stack.settings("orbiter-auth")["database"]["sealing_key"].take();
    let secrets = [
        token.rsplit('.').next().unwrap(),
        text(&enrolment["token"]),
        text(&sealing_key),
        text(&stack.manifest["webhook_secret"]),
        "hunter2",
        "sim-maas-secret",
        "sim-ndfc-password",
        "sim-ufm-token",
        "sim-portal-token",
    ];
    let mut followed = BTreeSet::new();
    for service in Service::ALL {
        for line in stack.log(service.name()).lines() {
            assert!(!secrets.iter().any(|secret| line.contains(secret)), "{service}: {line}");
            let entry: Value = line.parse().unwrap_or_else(|_| panic!("{service}: {line}"));
            if entry["span"]["correlation_id"] == "follow-me" {
                followed.insert(service.name());
            }
        }
    }
    let expected =
        ["edge", "baremetal-manager", "network-manager", "orbiter-metering", "alert-relay"];
    assert!(followed.is_superset(&expected.into()), "{followed:?}");
}
