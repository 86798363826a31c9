//! No certificate needs a person or a restart.

mod by_hand;
mod expiry;
mod files;
mod load;
mod revocation;

use std::collections::BTreeMap;

use pki::Leaf;
use serde_json::{Value, json};

use crate::harness::{Site, eventually, text};

/// The certificate in `pki/NAME.pem`.
fn on_disk(site: &Site, name: &str) -> Leaf {
    Leaf::from_pem(&site.inner.read(format!("pki/{name}.pem")).unwrap()).unwrap()
}

/// On a new connection, with whatever the portal's files hold now.
async fn read(site: &Site, path: &str) -> Value {
    site.operator().await.get(path).await.expect(200)
}

async fn certificates(site: &Site, filter: &str) -> Vec<Value> {
    site.operator().await.items(&format!("/api/pki/certificates?page_size=1000&{filter}")).await
}

fn pids(site: &Site) -> BTreeMap<String, i32> {
    site.inner.pids().unwrap()
}

/// Rotates the root, waits for every holder to leave the old one, and retires it.
pub async fn replace_root(site: &Site) {
    let rotated = site.operator().await.post("/api/pki/roots/rotate", &json!({})).await.expect(200);
    let retire = format!("/api/pki/roots/{}/retire", text(&rotated["roots"][1]["root_id"]));
    eventually("the old root to lose its holders", || async {
        (read(site, "/api/pki").await["roots"][1]["holders"] == 0).then_some(())
    })
    .await;
    let authority = site.operator().await.post(&retire, &json!({})).await.expect(200);
    eventually("ca.pem to lose the old root", || async {
        (authority["bundle"] == site.inner.read("pki/ca.pem").unwrap()).then_some(())
    })
    .await;
}
