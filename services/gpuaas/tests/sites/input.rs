//! Bad input gets a clear refusal, and untidy input works.

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;
use serde_json::{Value, json};
use x509_parser::pem::parse_x509_pem;

use super::{
    Cloud,
    client::{Applicant, Invitation, done, new_uuid, route},
};

const INVALID: &str = "INVALID_ARGUMENT";

pub async fn no_refusal_uses_the_otp_up(Cloud { first, .. }: Cloud) {
    let invitation = first.invite(json!({})).await;
    let (Invitation { uuid, otp }, good) = (&invitation, Applicant::new());
    let refused = async |body: String, status, code, cause| {
        let answer = first.anyone.send(Method::POST, "/v1/sitecreds", body).await;
        answer.refused(status, code, cause);
        assert!(!answer.text.contains(otp), "{answer:?} repeats the OTP");
    };
    let with = |field: &str, value: Value| {
        let mut body = invitation.body(None);
        body[field] = value;
        body.to_string()
    };

    for malformed in
        [json!(null), json!(7), json!(uuid[1..]), json!(format!("{uuid}0")), json!(otp)]
    {
        refused(with("siteuuid", malformed), 400, INVALID, "siteuuid").await;
    }
    refused(with("siteuuid", new_uuid().into()), 404, "NOT_FOUND", "site UUID not found").await;
    for missing in [json!(null), json!(""), json!(" \n"), json!([otp])] {
        refused(with("otp", missing), 400, INVALID, "otp").await;
    }
    let anothers = first.invite(json!({})).await.otp;
    for wrong in [&anothers, &otp[..19], &format!("{otp}A"), &otp.to_lowercase(), "\0"] {
        refused(with("otp", wrong.into()), 401, "UNAUTHENTICATED", "Bad OTP").await;
    }
    for broken in broken_requests(&good, &first.roots) {
        refused(with("csr", broken), 400, INVALID, "csr").await;
    }
    refused(with("ttl", 1.into()), 400, INVALID, "ttl").await;
    let whole = invitation.body(None).to_string();
    for body in [&whole[..whole.len() - 1], &format!("[{whole}]"), &format!("otp={otp}")] {
        refused(body.to_owned(), 400, INVALID, "body").await;
    }
    refused(whole + &" ".repeat(1 << 20), 413, "TOO_LARGE", "body").await;

    assert_eq!(first.site(uuid).await["otp"], **otp);
    first.redeem(&invitation, Some(&good.csr)).await.expect(200);
}

fn broken_requests(good: &Applicant, certificate: &str) -> Vec<Value> {
    let pem = |der: &[u8]| {
        let (label, base64) = ("CERTIFICATE REQUEST-----", STANDARD.encode(der));
        json!(format!("-----BEGIN {label}\n{base64}\n-----END {label}\n"))
    };
    let der = parse_x509_pem(good.csr.as_bytes()).unwrap().1.contents;
    let mut forged = der.clone();
    *forged.last_mut().unwrap() ^= 1;
    let mut broken = vec![pem(&forged), pem(&der[..der.len() / 2]), pem(b""), json!(true)];
    broken.extend(["", "hello", &good.csr[..100], &good.key, certificate].map(Value::from));
    broken
}

pub async fn letter_case_and_white_space_are_forgiven(Cloud { first, .. }: Cloud) {
    let uuid = new_uuid();
    let capitals = uuid.to_uppercase();
    let created = first.admin.post("/v1/site", &json!({"siteuuid": capitals})).await.expect(201);
    assert_eq!(created["siteuuid"], uuid);
    assert_eq!(first.site(&capitals).await, created);

    for (before, after) in [("", "\n"), ("", "\r\n"), (" \t", " ")] {
        let (otp, applicant) = (first.roll(&capitals).await.otp, Applicant::new());
        let [uuid, otp] = [&capitals, &otp].map(|it| format!("{before}{it}{after}"));
        let csr = applicant.csr.replace('\n', "\r\n");
        let body = Invitation { uuid, otp }.body(Some(&csr));
        let as_a_form = first.anyone.with("content-type", "application/x-www-form-urlencoded");
        let holder = applicant.holding(&as_a_form.post("/v1/sitecreds", &body).await.expect(200));
        done(&first.call(&holder, "register", &capitals).await);
    }
    first.delete(&capitals).await;
    first.admin.get(&format!("/v1/site/{uuid}")).await.expect(404);
}

pub async fn a_bad_site_is_refused_by_field(Cloud { first, .. }: Cloud) {
    let uuid = new_uuid();
    for (field, value) in [
        ("siteuuid", json!(null)),
        ("siteuuid", json!("pune-1")),
        ("name", json!("n".repeat(257))),
        ("name", json!("two\nlines")),
        ("provider", json!(5)),
        ("provider", json!("p".repeat(129))),
        ("fcorg", json!("\0")),
        ("otp", json!("A".repeat(20))),
        ("bootstrapstate", json!("RegistrationComplete")),
    ] {
        let mut body = json!({"siteuuid": uuid});
        body[field] = value;
        first.admin.post("/v1/site", &body).await.refused(400, INVALID, field);
    }
    first.admin.get(&format!("/v1/site/{uuid}")).await.expect(404);

    let name = "पुणे \"1\" <b>";
    assert_eq!(first.site(&first.invite(json!({"name": name})).await.uuid).await["name"], name);
}

pub async fn a_bad_path_is_refused_on_every_route(Cloud { first, .. }: Cloud) {
    let site = first.showing(&first.member().await.1);
    let as_admin = |uuid: &str| {
        let own = format!("/v1/site/{uuid}");
        [(Method::GET, own.clone()), (Method::DELETE, own), (Method::POST, route("roll", uuid))]
    };
    for malformed in ["", "pune-1", "%FF", &new_uuid()[1..]] {
        for (method, path) in as_admin(malformed) {
            first.admin.send(method, &path, "").await.refused(400, INVALID, "siteuuid");
        }
        for verb in ["register", "renew", "heartbeat"] {
            site.post(&route(verb, malformed), &json!({})).await.refused(400, INVALID, "siteuuid");
        }
    }
    for (method, path) in as_admin(&new_uuid()) {
        first.admin.send(method, &path, "").await.refused(404, "NOT_FOUND", "site UUID not found");
    }
    first.anyone.get("/v1/sitecreds").await.refused(405, INVALID, "method");
    first.anyone.get("/v2/site").await.refused(404, "NOT_FOUND", "no such route");
}
