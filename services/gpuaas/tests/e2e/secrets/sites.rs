//! The flows that handle sites' one-time passwords and keys.

use serde_json::json;

use super::{CALLER, MARKER, flows::Flows, keys::needles};
use crate::{
    harness::Stack,
    sites::suite::client::{Applicant, Holder, Invitation, Listener, done, new_uuid, route},
};

const CORRELATION_ID: &str = "x-correlation-id";

/// OTPs are made, replayed, read, rolled, mistyped, used, repeated and left unused.
pub async fn join_and_renew(stack: &Stack, flows: &mut Flows<'_>) {
    let sites = listener(stack).await;
    let uuid = &new_uuid();
    let (keyed, body) =
        (sites.admin.with("idempotency-key", uuid), json!({"siteuuid": uuid, "name": MARKER}));
    let created = keyed.post("/v1/site", &body).await.expect(201);
    assert_eq!(keyed.post("/v1/site", &body).await.expect(201), created);
    flows.note("an OTP that was rolled away", &sites.site(uuid).await["otp"]);

    let through_the_edge = stack.operator().await.with("idempotency-key", uuid);
    let rolled = through_the_edge.post(&format!("/api/sites/{uuid}/roll"), &json!({})).await;
    let otp = flows.note("an OTP that was used", &rolled.expect(200)["otp"]);
    let mistyped = Invitation { uuid: uuid.clone(), otp: format!("{otp}x") };
    for wrong in [Invitation::of(&created), mistyped] {
        flows.errors.push(sites.redeem(&wrong, None).await.expect(401).to_string());
    }
    let invitation = Invitation { uuid: uuid.clone(), otp };
    let joined = Holder::of(&sites.redeem(&invitation, None).await.expect(200));
    flows.errors.push(sites.redeem(&invitation, None).await.expect(409).to_string());
    done(&sites.call(&joined, "register", uuid).await);
    let renewed = Holder::of(&sites.call(&joined, "renew", uuid).await.expect(200));
    flows.secrets.extend(needles("a site's first key", &joined.key));
    flows.secrets.extend(needles("a site's renewed key", &renewed.key));

    let (invitation, csr) =
        (invite(&sites, flows, "an OTP kept for a repeat").await, Applicant::new().csr);
    for _ in 0..2 {
        sites.redeem(&invitation, Some(&csr)).await.expect(200);
    }
    invite(&sites, flows, "an unused OTP").await;
    sites.delete(&invite(&sites, flows, "a deleted site's OTP").await.uuid).await;

    let caller = sites.showing(&Holder::issued_by_hand(stack, CALLER).await);
    let issued = caller.post("/v1/pki/cloud-cert", &json!({"name": MARKER})).await.expect(200);
    flows.secrets.extend(needles("a key from cloud-cert", &Holder::of(&issued).key));
}

/// The slips of someone who sets up a site. An error may quote these back to their sender.
pub async fn misplace_secrets(stack: &Stack, flows: &mut Flows<'_>) {
    let (sites, operator) = (listener(stack).await, stack.operator().await);
    let mut sent_as = async |slip| invite(&sites, flows, &format!("an OTP sent as {slip}")).await;

    let Invitation { uuid, otp } = sent_as("siteuuid").await;
    sites.redeem(&Invitation { uuid: otp, otp: uuid }, None).await.expect(400);
    let invitation = sent_as("csr").await;
    sites.redeem(&invitation, Some(&invitation.otp)).await.expect(400);
    let Invitation { uuid, otp } = sent_as("a query").await;
    sites.anyone.get(&format!("/v1/sitecreds?siteuuid={uuid}&otp={otp}")).await.expect(405);
    let Invitation { uuid, otp } = sent_as("a bearer token").await;
    sites.anyone.bearing(&otp).get(&format!("/v1/site/{uuid}")).await.expect(401);
    let otp = sent_as("a path").await.otp;
    sites.admin.get(&format!("/v1/site/{otp}")).await.expect(400);
    sites.anyone.post(&route("register", &otp), &json!({})).await.expect(400);
    sites.anyone.get(&format!("/v1/sitecreds/{otp}")).await.expect(404);
    let otp = sent_as("a path of the main API").await.otp;
    operator.get(&format!("/api/sites/{otp}")).await.expect(400);

    let invitation = sites.invite(json!({})).await;
    let key = Applicant::new().key;
    flows.secrets.extend(needles("a key sent as csr", &key));
    flows.errors.push(sites.redeem(&invitation, Some(&key)).await.expect(400).to_string());

    // Many tools keep a certificate and its key in one file.
    let pair = rcgen::generate_simple_self_signed(["portal.example.com".to_owned()]).unwrap();
    let key = pair.signing_key.serialize_pem();
    flows.secrets.extend(needles("a key sent with its certificate", &key));
    let both = pair.cert.pem() + &key;
    operator.post("/api/pki/certificates", &json!({"certificate": both})).await.expect(201);
    let refusal = operator.post("/api/pki/issuer/rotate", &json!({"chain": both})).await;
    flows.errors.push(refusal.expect(400).to_string());
}

async fn listener(stack: &Stack) -> Listener {
    let plain = Listener::of(stack, "site-manager").await;
    let [anyone, admin] = [&plain.anyone, &plain.admin].map(|it| it.with(CORRELATION_ID, MARKER));
    Listener { anyone, admin, ..plain }
}

async fn invite(sites: &Listener, flows: &mut Flows<'_>, name: &str) -> Invitation {
    let invitation = sites.invite(json!({})).await;
    flows.note(name, &invitation.otp.as_str().into());
    invitation
}
