//! Plants secrets in the main flows, and then looks for them wherever the site writes.

mod clusters;
mod flows;
mod keys;
mod places;
mod sites;

use std::collections::BTreeSet;

use aws_lc_rs::digest::{SHA256, digest};
use loadtest::audit::{Needles, devices::Devices, secrets};

use self::flows::Flows;
use crate::{collector::Collector, harness::Stack};

/// No secret, but planted beside them. A place that does not show it was not really searched.
const MARKER: &str = "harmless-marker";
/// May use `/v1/pki/cloud-cert`.
const CALLER: &str = "workflows";
const EMERGENCY_ACCOUNT: &str = "glass";
const EMERGENCY_SECRET: &str =
    "gpe_7c1d0e9a4b52f6a3d8e07b19c4f25d6e81a0b3c97f42e5d18a6c0b9e3f7d2a41";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_secret_is_written_anywhere() {
    let collector = Collector::start();
    let stack = Stack::start(3, &(collector.overrides() + &overrides())).await;
    let mut flows = Flows::onboard(&stack).await;
    flows.keys().await;
    flows.logins().await;
    flows.emergency().await;
    flows.bad_tokens().await;
    flows.misplaced_secrets().await;
    sites::join_and_renew(&stack, &mut flows).await;
    sites::misplace_secrets(&stack, &mut flows).await;
    clusters::build_and_adopt(&stack, &mut flows).await;
    flows.subscriptions().await;
    let node = flows.order().await;
    // Now, because a release erases the enrolment token.
    let devices = Devices::read(&stack.inner.sim).await.unwrap();
    let sites_own = secrets::collect(&stack.inner, &devices).await.unwrap();
    flows.secrets.extend(keys::on_the_node(&stack, &node).await);
    flows.release(&node).await;
    flows.secrets.extend(keys::of_the_ca_through_rotations(&stack).await);
    flows.await_last_word(&collector).await;

    let marker = ("the marker".to_owned(), MARKER.to_owned());
    // Also finds those that we cannot learn, such as the key of the sites' listener.
    let any_key = ("a private key in PEM".to_owned(), "PRIVATE KEY-----".to_owned());
    let needles = Needles::new(sites_own.iter().chain(&flows.secrets).chain([&marker, &any_key]));
    let (mut leaks, mut unproven) = (Vec::new(), Vec::new());
    let places = places::gather(&stack, &collector, &flows.errors).await;
    for place in &places {
        let mut found: BTreeSet<_> = needles.find(&place.text).collect();
        if !found.remove(marker.0.as_str()) && place.is_marked {
            unproven.push(&place.name);
        }
        leaks.extend(found.into_iter().map(|secret| format!("{secret} is in {}", place.name)));
    }
    assert!(leaks.is_empty(), "{leaks:#?}");
    assert!(unproven.is_empty(), "the search did not find its marker in {unproven:#?}");
    println!("\nNo secret is in any of {} logs, tables and other places", places.len());
}

fn overrides() -> String {
    let hash = hex::encode(digest(&SHA256, EMERGENCY_SECRET.as_bytes()));
    format!(
        "# Counters would otherwise leave Redis before it is read.
         edge.rate_limit.window = '24h'
         site-manager.compatibility.callers = ['spiffe://gpuaas/client/{CALLER}']
         orbiter-auth.identity.emergency.only_when_down = false
         orbiter-auth.identity.emergency.accounts = [
             {{ name = '{EMERGENCY_ACCOUNT}', secret_sha256 = '{hash}' }},
         ]"
    )
}
