use std::sync::Arc;

use axum::http::StatusCode;
use devstack::testing::eventually;
use domain::Code;
use futures::future::{join_all, try_join_all};
use jsonwebtoken::Algorithm;
use serde_json::json;

use crate::{
    fixture::Site,
    provider::{FIRST, SECOND, with},
};

#[tokio::test]
async fn many_callers_cost_one_fetch_per_realm() {
    let site = Site::start().await;
    let token = site.token(json!({}));
    try_join_all((0..32).map(|_| site.verify(&token))).await.unwrap();
    site.verify(&site.platform_token(json!({}))).await.unwrap();
    assert_eq!(site.provider.fetches(), ["acme-realm", "platform"]);
}

#[tokio::test]
async fn a_new_key_works_at_its_first_use() {
    let site = Site::start().await;
    site.verify(&site.token(json!({}))).await.unwrap();
    site.provider.publish(vec![SECOND.jwk(), FIRST.jwk()]);
    site.verify(&SECOND.sign(&site.claims(json!({})))).await.unwrap();
    assert_eq!(site.provider.fetches().len(), 2);
}

#[tokio::test]
async fn a_flood_of_unknown_key_ids_is_no_flood_of_fetches() {
    let site = Site::start().await;
    let claims = site.claims(json!({}));
    let tokens: Vec<_> =
        (0..50).map(|n| FIRST.sign_as(Algorithm::RS256, Some(&n.to_string()), &claims)).collect();
    let started = std::time::Instant::now();
    join_all(tokens.iter().map(|token| site.assert_refused(token, "unknown key"))).await;
    assert!(site.provider.fetches().len() as u64 <= 1 + started.elapsed().as_secs());
    site.verify(&FIRST.sign(&claims)).await.unwrap();
}

#[tokio::test]
async fn a_withdrawn_key_stops_working() {
    let site = Site::start().await;
    tokio::spawn(Arc::clone(&site.federation).keep_keys_fresh());
    let token = site.token(json!({}));
    site.verify(&token).await.unwrap();

    site.provider.publish(vec![SECOND.jwk()]);
    let refusal = eventually("a refusal", || async { site.verify(&token).await.err() });
    assert_eq!(refusal.await.code, Code::Unauthenticated);
}

#[tokio::test]
async fn cached_keys_outlast_an_outage() {
    let site = Site::start().await;
    let token = site.token(json!({}));
    site.verify(&token).await.unwrap();

    site.provider.answer_with(StatusCode::SERVICE_UNAVAILABLE);
    tokio::spawn(Arc::clone(&site.federation).keep_keys_fresh());
    eventually("failed refreshes", || async { (site.provider.fetches().len() > 2).then_some(()) })
        .await;
    site.verify(&token).await.unwrap();
}

#[tokio::test]
async fn an_outage_without_a_cached_key_is_not_the_callers_fault() {
    let site = Site::start().await;
    let token = site.token(json!({}));
    site.provider.answer_with(StatusCode::BAD_GATEWAY);
    // The second answer comes from the cooldown, and must not turn into a refusal.
    for _ in 0..2 {
        assert_eq!(site.verify(&token).await.unwrap_err().code, Code::Unavailable);
    }
    site.provider.publish(vec![FIRST.jwk()]);
    eventually("recovery", || async { site.verify(&token).await.ok() }).await;
}

#[tokio::test]
async fn a_provider_that_asks_for_a_pause_gets_it_from_every_realm() {
    let site = Site::start().await;
    site.provider.answer_with(StatusCode::TOO_MANY_REQUESTS);
    for token in [site.token(json!({})), site.platform_token(json!({}))] {
        assert_eq!(site.verify(&token).await.unwrap_err().code, Code::Unavailable);
    }
    assert_eq!(site.provider.fetches(), ["acme-realm"]);
}

#[tokio::test]
async fn a_realm_that_the_provider_lacks_has_no_keys() {
    let site = Site::start().await;
    site.provider.answer_with(StatusCode::NOT_FOUND);
    site.assert_refused(&site.token(json!({})), "unknown key").await;
}

#[tokio::test]
async fn entries_that_are_not_rsa_signing_keys_are_skipped() {
    let site = Site::start().await;
    let encrypting = with(SECOND.jwk(), json!({"use": "enc", "alg": "RSA-OAEP"}));
    site.provider.publish(vec![json!({"kty": "novel"}), json!(7), encrypting, FIRST.jwk()]);
    site.verify(&site.token(json!({}))).await.unwrap();
    site.assert_refused(&SECOND.sign(&site.claims(json!({}))), "unknown key").await;
}

#[tokio::test]
async fn cached_keys_outlast_a_proxy_that_answers_404() {
    let site = Site::start().await;
    let token = site.token(json!({}));
    site.verify(&token).await.unwrap();
    site.provider.answer_with(StatusCode::NOT_FOUND);
    site.assert_refused(&SECOND.sign(&site.claims(json!({}))), "unknown key").await;
    site.verify(&token).await.unwrap();
}
