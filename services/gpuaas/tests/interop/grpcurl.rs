//! grpcurl, against a service of the mesh. It has no proto file, so every call rests on reflection.

use domain::Service;
use serde_json::{Value, json};

use crate::{
    harness::{Site, text},
    tools::{self, Outcome},
};

const SERVICE: Service = Service::OrbiterAuth;
const HEALTH: &str = "grpc.health.v1.Health/Check";
const EXCHANGE: &str = "gpuaas.auth.v1.PassportService/ExchangeToken";

/// Asks the service, with the certificate `pki/NAME.pem` if one is named.
async fn grpcurl(site: &Site, name: Option<&str>, request: Option<Value>, verb: &str) -> Outcome {
    let mut grpcurl = tools::command("grpcurl");
    grpcurl.current_dir(site.dir.join("pki"));
    grpcurl.args(["-cacert", "ca.pem", "-authority", &SERVICE.dns_name()]);
    if let Some(name) = name {
        grpcurl.args(["-cert", &format!("{name}.pem"), "-key", &format!("{name}.key")]);
    }
    if let Some(request) = request {
        grpcurl.args(["-d", &request.to_string()]);
    }
    tools::run(grpcurl.args([text(&site.settings(SERVICE.name())["mesh"]["listen"]), verb])).await
}

#[tokio::test]
async fn with_a_mesh_certificate_it_lists_services_and_calls_them() {
    let site = Site::shared().await;
    let as_edge =
        async |request, verb| grpcurl(&site, Some("edge"), request, verb).await.succeeded();

    let listed = as_edge(None, "list").await;
    for service in ["gpuaas.auth.v1.PassportService", "grpc.health.v1.Health"] {
        assert!(listed.lines().any(|line| line == service), "{listed}");
    }
    let health: Value = as_edge(None, HEALTH).await.parse().unwrap();
    assert_eq!(health, json!({"status": "SERVING"}));

    let claims = json!({"sub": "grace", "roles": ["Platform Super Admin"]});
    let request = json!({"token": site.token("platform", claims).await});
    let exchanged: Value = as_edge(Some(request), EXCHANGE).await.parse().unwrap();
    let principal = format!("/api/principals/{}", text(&exchanged["principal"]));
    assert_eq!(site.operator().await.get(&principal).await.expect(200)["subject"], "grace");
    assert!(!text(&exchanged["passport"]).is_empty());
}

#[tokio::test]
async fn a_service_that_is_not_a_declared_caller_is_refused() {
    let site = Site::shared().await;
    grpcurl(&site, Some("alert-relay"), None, EXCHANGE).await.failed("Code: PermissionDenied");
}

#[tokio::test]
async fn without_a_certificate_it_is_refused() {
    let site = Site::shared().await;
    grpcurl(&site, None, None, "list").await.failed("Failed to dial");

    // grpcurl redials until its time is up and never says why, so OpenSSL reads the server's alert.
    let settings = site.settings(SERVICE.name());
    let mut openssl = tools::command("openssl");
    openssl.args(["s_client", "-ign_eof", "-connect", text(&settings["mesh"]["listen"])]);
    tools::run(&mut openssl).await.failed("alert certificate required");
}
