//! The wire of NVIDIA's site agent and admin client. The suite shows the default for each row of
//! the table in `docs/sites.md`.

use std::time::Duration;

use domain::time::{self, Time};
use reqwest::{Certificate, Client, Method, RequestBuilder, tls::Version};
use serde_json::{Value, json};
use x509_parser::{pem::parse_x509_pem, public_key::PublicKey};

use super::{
    compatible,
    suite::{
        certificates::{Claims, assert_verifies},
        client::{Applicant, Holder, Invitation, Listener, done, new_uuid, route},
    },
};
use crate::harness::text;

/// Like the Go clients, it speaks HTTP/1.1 and adds no header by itself.
fn request(listener: &Listener, tls: Version, method: Method, path: &str) -> RequestBuilder {
    let roots = Certificate::from_pem_bundle(listener.roots.as_bytes()).unwrap();
    let client = Client::builder().no_proxy().http1_only().tls_certs_only(roots);
    let url = format!("https://{}{path}", listener.address);
    client.tls_version_max(tls).build().unwrap().request(method, url)
}

async fn outcome(request: RequestBuilder) -> (u16, String) {
    let reply = request.send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

pub(super) async fn invite(listener: &Listener) -> Invitation {
    let body = json!({"siteuuid": new_uuid()});
    Invitation::of(&listener.admin.post("/v1/site", &body).await.expect(200))
}

/// Reads Go's `2006-01-02 15:04:05.999999999 -0700 MST`.
fn go_time(value: &Value) -> Time {
    let in_utc = text(value).strip_suffix(" +0000 UTC").and_then(|it| it.split_once(' '));
    let (date, clock) = in_utc.unwrap_or_else(|| panic!("{value} is not as Go writes a time"));
    format!("{date}T{clock}Z").parse().unwrap()
}

fn fields_of(object: &Value) -> Vec<&str> {
    let mut names: Vec<_> = object.as_object().unwrap().keys().map(String::as_str).collect();
    names.sort_unstable();
    names
}

fn claims_of_a_site(uuid: &str) -> Claims {
    let (name, mut claims) = (format!("{uuid}.client.temporal.local"), Claims::of_a_site(uuid));
    claims.subject = format!("CN={name}");
    claims.names.insert(0, name);
    claims
}

pub(super) fn assert_rsa_2048_in_pkcs1(holder: &Holder) {
    assert!(holder.key.starts_with("-----BEGIN RSA PRIVATE KEY-----\n"));
    // Libraries that guess the form would not mind PKCS#8 under this label. Go's reader does.
    let der = parse_x509_pem(holder.key.as_bytes()).unwrap().1.contents;
    aws_lc_rs::rsa::KeyPair::from_der(&der).unwrap();
    let (_, pem) = parse_x509_pem(holder.chain.as_bytes()).unwrap();
    let leaf = pem.parse_x509().unwrap();
    assert!(matches!(leaf.public_key().parsed(), Ok(PublicKey::RSA(it)) if it.key_size() == 2048));
}

#[tokio::test]
async fn the_admin_client_works_through_a_proxy_that_adds_a_token() {
    let (stack, listener) = compatible().await;
    let token = stack.token("platform", json!({"roles": ["Platform Super Admin"]})).await;
    let proxied = async |method, path: &str, body: &str| {
        let as_sent = || request(&listener, Version::TLS_1_3, Method::clone(&method), path);
        assert_eq!(outcome(as_sent().body(body.to_owned())).await.0, 401, "{path}");
        outcome(as_sent().bearer_auth(&token).body(body.to_owned())).await
    };
    let uuid = new_uuid();
    let path = format!("/v1/site/{uuid}");
    let read = async || {
        let (status, site) = proxied(Method::GET, &path, "").await;
        assert_eq!(status, 200, "{site}");
        site.parse::<Value>().unwrap()
    };

    let create = json!({"siteuuid": uuid, "name": "pune-1", "provider": "acme", "fcorg": "west"});
    assert_eq!(proxied(Method::POST, "/v1/site", &create.to_string()).await.0, 200);
    assert_eq!(proxied(Method::POST, "/v1/site", &create.to_string()).await.0, 400);
    let site = read().await;
    let expected = json!({
        "siteuuid": uuid, "name": "pune-1", "provider": "acme", "fcorg": "west",
        "bootstrapstate": "AwaitHandshake", "controlplanestatus": "Unknown",
        "otp": text(&site["otp"]), "otpexpiry": text(&site["otpexpiry"]),
    });
    assert_eq!(site, expected);

    assert_eq!(proxied(Method::POST, &route("roll", &uuid), "").await, (200, String::new()));
    let rolled = read().await;
    assert_ne!(rolled["otp"], site["otp"]);
    listener.join(&Invitation::of(&rolled)).await;

    assert_eq!(proxied(Method::DELETE, &path, "").await, (200, String::new()));
    assert_eq!(proxied(Method::GET, &path, "").await.0, 404);
}

#[tokio::test]
async fn the_site_agent_joins_from_untrimmed_files_and_again_after_a_roll() {
    let (_, listener) = compatible().await;
    let uuid = invite(&listener).await.uuid;
    let mut holders = Vec::new();
    for tls in [Version::TLS_1_3, Version::TLS_1_2] {
        let health = outcome(request(&listener, tls, Method::GET, "/healthz")).await;
        assert_eq!(health, (200, "ok\n".to_owned()));
        done(&listener.admin.send(Method::POST, &route("roll", &uuid), "").await);
        let otp = Invitation::of(&listener.site(&uuid).await).otp;
        let redeem = || {
            let body = json!({"siteuuid": format!("{uuid}\n"), "otp": format!("{otp}\n")});
            let request = request(&listener, tls, Method::POST, "/v1/sitecreds");
            outcome(request.header("accept", "application/json").json(&body))
        };

        let (status, reply) = redeem().await;
        assert_eq!(status, 200, "{reply}");
        let reply: Value = reply.parse().unwrap();
        assert_eq!(fields_of(&reply), ["cacertificate", "certificate", "key"]);
        let (_, first_block) = parse_x509_pem(text(&reply["cacertificate"]).as_bytes()).unwrap();
        assert!(first_block.parse_x509().unwrap().is_ca());
        assert_verifies(&reply);
        let holder = Holder::of(&reply);
        assert_rsa_2048_in_pkcs1(&holder);
        assert_eq!(holder.claims(), claims_of_a_site(&uuid));
        holders.push(holder);

        // It would try a 5xx six times.
        assert_eq!(redeem().await.0, 409);
        assert_eq!(listener.state(&uuid).await, "HandshakeComplete");
    }
    assert!(!listener.admits(&holders[0]).await && listener.admits(&holders[1]).await);
}

#[tokio::test]
async fn times_are_written_as_go_writes_them() {
    let (_, listener) = compatible().await;
    let before = time::now().timestamp();
    let invitation = invite(&listener).await;
    let holder = listener.join(&invitation).await;
    listener.call(&holder, "heartbeat", &invitation.uuid).await.expect(200);

    // The admin client fails on a missing expiry, even once the OTP is used.
    let site = listener.site(&invitation.uuid).await;
    let made = go_time(&site["otpexpiry"]) - Duration::from_hours(24);
    for at in [made, go_time(&site["lastheartbeat"])] {
        assert!((before..=time::now().timestamp()).contains(&at.timestamp()), "{site}");
    }
}

#[tokio::test]
async fn empty_fields_are_left_out() {
    let (_, listener) = compatible().await;
    let invitation = invite(&listener).await;
    let waiting = listener.site(&invitation.uuid).await;
    let mut expected = vec!["bootstrapstate", "controlplanestatus", "otp", "otpexpiry", "siteuuid"];
    assert_eq!(fields_of(&waiting), expected);

    expected.retain(|&field| field != "otp");
    let listed = listener.admin.items("/v1/site").await;
    let listed = listed.iter().find(|site| site["siteuuid"] == invitation.uuid).unwrap();
    assert_eq!(fields_of(listed), expected);
    listener.join(&invitation).await;
    assert_eq!(fields_of(&listener.site(&invitation.uuid).await), expected);
}

#[tokio::test]
async fn unknown_fields_are_ignored_and_set_nothing() {
    let (_, listener) = compatible().await;
    let chosen = Invitation { uuid: new_uuid(), otp: "A".repeat(20) };
    let mut body = chosen.body(None);
    body["bootstrapstate"] = "RegistrationComplete".into();
    body["labels"] = json!({"rack": 7});
    let created = listener.admin.post("/v1/site?dry_run=false", &body).await.expect(200);
    assert_eq!(created["bootstrapstate"], "AwaitHandshake");
    listener.redeem(&chosen, None).await.refused(401, "UNAUTHENTICATED", "Bad OTP");
    listener.admin.get("/v1/site?colour=red").await.expect(200);

    let mut body = Invitation::of(&created).body(None);
    (body["ttl"], body["name"]) = (1.into(), "edge".into());
    let holder = Holder::of(&listener.anyone.post("/v1/sitecreds", &body).await.expect(200));
    assert_eq!(holder.claims(), claims_of_a_site(&chosen.uuid));
}

#[tokio::test]
async fn our_own_sites_work_in_this_mode_too() {
    let (_, listener) = compatible().await;
    let (invitation, applicant) = (invite(&listener).await, Applicant::new());
    let (uuid, csr) = (&invitation.uuid, Some(&*applicant.csr));
    let reply = listener.redeem(&invitation, csr).await.expect(200);
    assert_eq!(listener.redeem(&invitation, csr).await.expect(200), reply);
    let holder = applicant.holding(&reply);
    done(&listener.call(&holder, "register", uuid).await);

    let renewed = Holder::of(&listener.call(&holder, "renew", uuid).await.expect(200));
    assert_rsa_2048_in_pkcs1(&renewed);
    let another = invite(&listener).await;
    listener.join(&another).await;
    for holder in [holder, renewed] {
        assert_eq!(holder.claims(), claims_of_a_site(uuid));
        let answer = listener.call(&holder, "register", &another.uuid).await;
        answer.refused(403, "FORBIDDEN", "not this site's");
    }
}
