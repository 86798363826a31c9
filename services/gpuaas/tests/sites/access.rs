//! Who may use which route.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Cloud,
    client::{Holder, Invitation, done, new_uuid, route},
    lists::listed,
};
use crate::harness::{Answer, Api, text};

const OWN_VERBS: [&str; 3] = ["register", "renew", "heartbeat"];

/// Reads, rolls and deletes a site.
async fn manage(caller: &Api, uuid: &str) -> [Answer; 3] {
    let path = format!("/v1/site/{uuid}");
    let read = caller.get(&path).await;
    [read, caller.post(&route("roll", uuid), &json!({})).await, caller.delete(&path).await]
}

/// Calls all five admin routes.
async fn administer(caller: &Api, uuid: &str) -> Vec<Answer> {
    let created = caller.post("/v1/site", &json!({"siteuuid": new_uuid()})).await;
    [created, caller.get("/v1/site").await].into_iter().chain(manage(caller, uuid).await).collect()
}

pub async fn admin_routes_need_a_token_of_the_platform(Cloud { stack, first, .. }: Cloud) {
    let invitation = first.invite(json!({"provider": "guarded"})).await;
    let (uuid, holder) = (&invitation.uuid, first.join(&invitation).await);
    let before = first.site(uuid).await;

    let lapsed = json!({"roles": ["Platform Super Admin"], "exp": 1_700_000_000});
    for stranger in [
        first.anyone.clone(),
        first.anyone.bearing(&invitation.otp),
        first.anyone.bearing(&stack.token("platform", lapsed).await),
        first.showing(&holder),
        first.showing(&Holder::stored(&stack, "portal")),
    ] {
        for answer in administer(&stranger, uuid).await {
            answer.refused(401, "UNAUTHENTICATED", "");
        }
    }

    let tenant = stack.onboard("site-snoop", json!({})).await.id;
    let of_tenant = |role| json!({"domain_id": tenant, "roles": [role], "provider": "guarded"});
    for (realm, claims) in [
        (&*tenant, of_tenant("Tenant Super Administrator")),
        (&tenant, of_tenant("Provider Admin")),
        (&tenant, of_tenant("Platform Super Admin")),
        ("platform", json!({"sub": "clerk", "provider": "guarded"})),
        ("platform", json!({"sub": "adrift", "roles": ["Provider Admin"]})),
    ] {
        let caller = first.anyone.bearing(&stack.token(realm, claims).await);
        for answer in administer(&caller, uuid).await {
            answer.refused(403, "FORBIDDEN", "");
        }
    }
    assert_eq!(first.site(uuid).await, before);
}

pub async fn a_provider_admin_sees_only_its_own_sites(Cloud { stack, first, .. }: Cloud) {
    let claims = json!({"sub": "nora", "roles": ["Provider Admin"], "provider": "north"});
    let north = first.anyone.bearing(&stack.token("platform", claims).await);
    let given = first.invite(json!({"provider": "north"})).await.uuid;
    let made = north.post("/v1/site", &json!({"siteuuid": new_uuid()})).await.expect(201);
    assert_eq!(made["provider"], "north");
    let mut own = [&given, text(&made["siteuuid"])];
    own.sort();

    for provider in ["south", "North", "north-east", ""] {
        let foreign = first.invite(json!({"provider": provider})).await.uuid;
        let before = first.site(&foreign).await;
        for answer in manage(&north, &foreign).await {
            answer.refused(404, "NOT_FOUND", "site UUID not found");
        }
        north.post("/v1/site", &json!({"siteuuid": foreign})).await.expect(400);
        assert_eq!(first.site(&foreign).await, before);
    }
    for query in ["", "provider=north", "state=AwaitHandshake"] {
        assert_eq!(listed(&north, query).await, own);
    }
    north.get("/v1/site?provider=south").await.refused(403, "FORBIDDEN", "south");
    let planted = json!({"siteuuid": new_uuid(), "provider": "south"});
    north.post("/v1/site", &planted).await.refused(403, "FORBIDDEN", "south");

    assert_eq!(manage(&north, &given).await.map(|answer| answer.status), [200; 3]);
}

pub async fn only_the_site_itself_registers_renews_and_beats(Cloud { stack, first, .. }: Cloud) {
    let ((uuid, holder), (_, another)) = (first.member().await, first.member().await);
    let before = first.site(&uuid).await;
    let minted = |id: &str| Holder::minted(&stack, id);
    let others = [
        another,
        Holder::stored(&stack, "portal"),
        Holder::stored(&stack, "edge"),
        minted(&format!("node/{uuid}")),
        minted(&format!("client/{uuid}")),
        // The right name under the right root, but not from the site's handshake.
        minted(&format!("site/{uuid}")),
    ];
    for verb in OWN_VERBS {
        for without in [&first.anyone, &first.admin] {
            let answer = without.post(&route(verb, &uuid), &json!({})).await;
            answer.refused(401, "UNAUTHENTICATED", "client certificate");
        }
        for other in &others {
            first.call(other, verb, &uuid).await.refused(403, "FORBIDDEN", "");
        }
        // So a site cannot learn which others exist.
        first.call(&holder, verb, &new_uuid()).await.refused(403, "FORBIDDEN", "not this site's");
    }
    let homemade = rcgen::generate_simple_self_signed(["client".to_owned()]).unwrap();
    let homemade = Holder { chain: homemade.cert.pem(), key: homemade.signing_key.serialize_pem() };
    assert!(!first.admits(&homemade).await);

    assert_eq!(first.site(&uuid).await, before);
    done(&first.call(&holder, "register", &uuid).await);
}

pub async fn nodes_and_services_are_refused_on_every_route(Cloud { stack, first, .. }: Cloud) {
    let invitation = first.invite(json!({})).await;
    let token = stack.token("platform", json!({"roles": ["Platform Super Admin"]})).await;
    for holder in [Holder::minted(&stack, "node/n1"), Holder::stored(&stack, "orbiter-auth")] {
        let caller = first.showing(&holder).bearing(&token);
        let mut answers = administer(&caller, &invitation.uuid).await;
        for path in ["/v1/sitecreds", "/v1/pki/cloud-cert", "/v1/pki/renew"] {
            answers.push(caller.post(path, &invitation.body(None)).await);
        }
        for path in ["/v1/pki/ca/pem", "/v1/pki/bundle", "/health", "/version", "/metrics"] {
            answers.push(caller.send(Method::GET, path, "").await);
        }
        for answer in answers {
            answer.refused(403, "FORBIDDEN", "may not use this listener");
        }
    }
    first.join(&invitation).await;
}

pub async fn the_main_api_serves_the_same_sites(Cloud { stack, first, .. }: Cloud) {
    let (operator, uuid) = (stack.operator().await, new_uuid());
    let path = format!("/api/sites/{uuid}");
    let body = json!({"site_id": uuid, "name": "main", "provider": "both ways", "fc_org": "east"});
    let created = operator.post("/api/sites", &body).await.expect(201);
    assert_eq!(first.site(&uuid).await["fcorg"], "east");
    let rolled = operator.post(&format!("{path}/roll"), &json!({})).await.expect(200);
    assert_ne!(rolled["otp"], created["otp"]);

    // The edge may have asked the replica whose OTPs do not last.
    first.roll(&uuid).await;
    let otp = text(&operator.get(&path).await.expect(200)["otp"]).to_owned();
    first.join(&Invitation { uuid: uuid.clone(), otp }).await;
    let joined = operator.items("/api/sites?provider=both+ways&state=HANDSHAKE_COMPLETE").await;
    assert_eq!(Value::from_iter(joined.iter().map(|it| it["site_id"].clone())), json!([uuid]));

    assert_eq!(operator.delete(&path).await.expect(200)["revoked_certificates"], 1);
    first.admin.get(&format!("/v1/site/{uuid}")).await.expect(404);
}
