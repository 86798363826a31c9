//! Paging and filters. Each case has providers of its own, since all share the stack.

use serde_json::{Value, json};

use super::{
    Cloud,
    client::{done, new_uuid},
};
use crate::harness::{Api, text};

pub async fn pages_hold_each_site_once_and_no_otp(Cloud { first, second, .. }: Cloud) {
    let mut uuids = Vec::new();
    for _ in 0..7 {
        uuids.push(first.invite(json!({"provider": "paged"})).await.uuid);
        first.invite(json!({"provider": "in between"})).await;
    }
    uuids.sort();

    let (mut pages, mut token) = (Vec::new(), String::new());
    for replica in [&first, &second, &first] {
        let path = format!("/v1/site?provider=paged&page_size=3&page_token={token}");
        let page = replica.admin.get(&path).await.expect(200);
        token = text(&page["next_page_token"]).to_owned();
        let items = page["items"].as_array().unwrap();
        assert!(items.iter().all(|site| site["otp"] == ""), "{page}");
        // The token must not depend on the site that it follows.
        first.delete(text(&items.last().unwrap()["siteuuid"])).await;
        pages.push(ids(items));
    }
    assert_eq!(pages, uuids.chunks(3).collect::<Vec<_>>());
    assert_eq!(token, "");

    for (query, field) in [
        ("page_size=1001", "page_size"),
        ("page_size=-1", "page_size"),
        ("page_token=*", "page_token"),
        ("state=Lost", "state"),
        ("colour=red", "colour"),
    ] {
        first.admin.get(&format!("/v1/site?{query}")).await.refused(400, "INVALID_ARGUMENT", field);
    }
}

pub async fn filters_narrow_by_provider_and_state(Cloud { first, second, .. }: Cloud) {
    let invite = || first.invite(json!({"provider": "Größe & Co."}));
    let (waiting, joined, registered) = (invite().await, invite().await, invite().await);
    first.join(&joined).await;
    done(&first.call(&first.join(&registered).await, "register", &registered.uuid).await);
    let (elsewhere, _) = first.member().await;

    let provider = "provider=Gr%C3%B6%C3%9Fe+%26+Co.";
    assert_eq!(listed(&second.admin, provider).await.len(), 3);
    for (state, site) in [
        ("AwaitHandshake", &waiting),
        ("HandshakeComplete", &joined),
        ("RegistrationComplete", &registered),
    ] {
        // A page of one is full only if the filter comes before the paging.
        let query = format!("{provider}&state={state}&page_size=1");
        assert_eq!(listed(&second.admin, &query).await, [&*site.uuid]);
    }
    let of_anyone = listed(&second.admin, "state=HandshakeComplete&page_size=1000").await;
    let found = [&joined.uuid, &elsewhere, &waiting.uuid].map(|uuid| of_anyone.contains(uuid));
    assert_eq!(found, [true, true, false]);
    assert!(listed(&second.admin, &format!("provider={}", new_uuid())).await.is_empty());
}

pub(super) async fn listed(admin: &Api, query: &str) -> Vec<String> {
    ids(&admin.items(&format!("/v1/site?{query}")).await)
}

fn ids(sites: &[Value]) -> Vec<String> {
    sites.iter().map(|site| text(&site["siteuuid"]).to_owned()).collect()
}
