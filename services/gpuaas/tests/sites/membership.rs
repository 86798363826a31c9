//! What a site does with its certificate.

use std::time::Duration;

use domain::time::{self, Time};
use reqwest::Method;
use serde_json::json;

use super::{
    Cloud,
    certificates::{Claims, assert_verifies, inventory},
    client::{Applicant, Holder, done, route},
};
use crate::harness::{eventually, text};

pub async fn a_site_renews_with_a_new_key_or_one_of_ours(Cloud { stack, first, second }: Cloud) {
    let (uuid, original) = first.member().await;
    let (renew, applicant) = (route("renew", &uuid), Applicant::new());
    let site = second.showing(&original);
    site.post(&renew, &json!({"csr": ""})).await.refused(400, "INVALID_ARGUMENT", "csr");

    let reply = site.post(&renew, &json!({"csr": applicant.csr})).await.expect(200);
    assert_verifies(&reply);
    let renewed = applicant.holding(&reply);
    let with_our_key = Holder::of(&first.call(&renewed, "renew", &uuid).await.expect(200));
    done(&second.call(&with_our_key, "register", &uuid).await);

    // The earlier ones stay good, in case a reply was lost.
    let mut ids = Vec::new();
    for holder in [original, renewed, with_our_key] {
        assert_eq!(holder.claims(), Claims::of_a_site(&uuid));
        first.call(&holder, "heartbeat", &uuid).await.expect(200);
        ids.push(holder.id());
    }
    ids.sort();
    assert_eq!(inventory(&stack, &uuid, "VALID").await, ids);
}

pub async fn renewals_are_limited(Cloud { first, .. }: Cloud) {
    let ((uuid, holder), (other_uuid, other)) = (first.member().await, first.member().await);
    let (site, renew) = (first.showing(&holder), route("renew", &uuid));
    for _ in 0..30 {
        site.post(&renew, &json!({})).await.expect(200);
    }
    site.post(&renew, &json!({})).await.refused(429, "RATE_LIMITED", "renewals");
    first.call(&holder, "heartbeat", &uuid).await.expect(200);
    first.call(&other, "renew", &other_uuid).await.expect(200);
}

pub async fn heartbeats_set_the_status_and_silence_shows(Cloud { first, second, .. }: Cloud) {
    let (uuid, holder) = first.member().await;
    let (site, heartbeat) = (first.showing(&holder), route("heartbeat", &uuid));
    for unsayable in ["Unreachable", "Unknown", "fine"] {
        let answer = site.post(&heartbeat, &json!({"controlplanestatus": unsayable})).await;
        answer.refused(400, "INVALID_ARGUMENT", "controlplanestatus");
    }
    assert_eq!(second.site(&uuid).await["controlplanestatus"], "Unknown");

    // Beats until it is seen, since a slow read could come three heartbeats late.
    let beat = async |body: &str, status: &str| {
        eventually(&format!("the site to be {status}"), || async {
            let reply = site.send(Method::POST, &heartbeat, body).await.expect(200);
            assert_eq!(reply, json!({"cacertificate": first.roots, "heartbeatseconds": 1}));
            Some(second.site(&uuid).await).filter(|site| site["controlplanestatus"] == status)
        })
        .await
    };
    beat(r#"{"controlplanestatus": "Healthy"}"#, "Healthy").await;
    let last = beat(r#"{"controlplanestatus": "Degraded"}"#, "Degraded").await;

    let silent = eventually("the silence to show", || async {
        Some(second.site(&uuid).await).filter(|site| site["controlplanestatus"] == "Unreachable")
    })
    .await;
    assert_eq!(silent["lastheartbeat"], last["lastheartbeat"]);
    let heard_at: Time = text(&last["lastheartbeat"]).parse().unwrap();
    assert!(heard_at + Duration::from_secs(3) <= time::now(), "fewer than three were missed");
    beat("", "Healthy").await;
}
