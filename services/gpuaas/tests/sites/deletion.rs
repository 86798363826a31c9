//! Cutting a site off.

use std::{sync::Arc, time::Duration};

use pki::{Credentials, Roots};
use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    Cloud,
    certificates::inventory,
    client::{Holder, Invitation, Listener, done, route},
};
use crate::harness::eventually;

/// How soon a revocation is promised to reach every listener.
const PROMISE: Duration = Duration::from_secs(5);

pub async fn deleting_a_site_cuts_it_off_at_every_replica(Cloud { stack, first, second }: Cloud) {
    let ((uuid, holder), (_, bystander)) = (first.member().await, first.member().await);
    let renewed = Holder::of(&first.call(&holder, "renew", &uuid).await.expect(200));
    let (mut open, mut spared) =
        (connect(&second, &holder).await, connect(&second, &bystander).await);

    first.delete(&uuid).await;
    // Whether or not the replica has heard yet, no route accepts the certificate.
    let at_once = second.showing(&renewed);
    if let Ok(answer) = at_once.try_send(Method::POST, &route("renew", &uuid), "").await {
        answer.refused(403, "FORBIDDEN", "revoked");
    }
    let closed = timeout(PROMISE, open.read_u8()).await.expect("the connection is closed in time");
    assert!(closed.is_err(), "{closed:?}");
    for replica in [&first, &second] {
        assert!(!replica.admits(&holder).await && !replica.admits(&renewed).await);
        replica.admin.get(&format!("/v1/site/{uuid}")).await.expect(404);
    }
    assert_eq!(inventory(&stack, &uuid, "REVOKED").await.len(), 2);
    ask_for_health(&mut spared).await;
}

pub async fn a_uuid_can_be_used_again_but_not_by_its_old_holder(cloud: Cloud) {
    let Cloud { first, second, .. } = cloud;
    let (uuid, old) = first.member().await;
    let unused = first.roll(&uuid).await;
    second.delete(&uuid).await;
    second.redeem(&unused, None).await.refused(404, "NOT_FOUND", "site UUID not found");

    let created = first.admin.post("/v1/site", &json!({"siteuuid": uuid})).await.expect(201);
    second.redeem(&unused, None).await.refused(401, "UNAUTHENTICATED", "Bad OTP");
    let new = second.join(&Invitation::of(&created)).await;
    assert!(!second.admits(&old).await);
    done(&second.call(&new, "register", &uuid).await);
}

pub async fn a_revoked_site_comes_back_with_a_roll(Cloud { stack, first, .. }: Cloud) {
    let (uuid, holder) = first.member().await;
    let renewed = Holder::of(&first.call(&holder, "renew", &uuid).await.expect(200));
    let revoke = format!("/api/pki/certificates/{}/revoke", holder.id());
    stack.operator().await.post(&revoke, &json!({"reason": "copied"})).await.expect(200);
    eventually("its renewal to be refused too", || async {
        (!first.admits(&renewed).await).then_some(())
    })
    .await;

    let new = first.join(&first.roll(&uuid).await).await;
    done(&first.call(&new, "register", &uuid).await);
}

/// A connection that has been served once, and that no client library would quietly reopen.
async fn connect(listener: &Listener, holder: &Holder) -> TlsStream<TcpStream> {
    let roots = Roots::from_pem(&listener.roots).unwrap();
    let credentials = Credentials::from_pem(&holder.chain, &holder.key).unwrap();
    let tls = Arc::new(pki::tls::client_config(&roots, Some(&credentials)).unwrap());
    let tcp = TcpStream::connect(&listener.address).await.unwrap();
    let name = "localhost".try_into().unwrap();
    let mut stream = TlsConnector::from(tls).connect(name, tcp).await.unwrap();
    ask_for_health(&mut stream).await;
    stream
}

async fn ask_for_health(stream: &mut TlsStream<TcpStream>) {
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n\r\nok\n") {
        reply.push(stream.read_u8().await.unwrap());
    }
}
