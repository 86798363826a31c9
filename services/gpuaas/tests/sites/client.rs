//! Talks to the sites' listener, as an administrator or as a site.

use rcgen::{CertificateParams, KeyPair};
use reqwest::{Certificate, ClientBuilder, Identity};
use serde_json::{Value, json};

use crate::harness::{Answer, Api, Site, text};

/// One replica's listener.
pub struct Listener {
    pub address: String,
    /// What its certificate must lead to, in PEM.
    pub roots: String,
    /// Has neither a token nor a certificate.
    pub anyone: Api,
    /// A Platform Super Admin.
    pub admin: Api,
}

/// What an administrator passes to whoever runs a site.
#[derive(Clone)]
pub struct Invitation {
    pub uuid: String,
    pub otp: String,
}

/// A certificate chain and its key, in PEM.
#[derive(Clone)]
pub struct Holder {
    pub chain: String,
    pub key: String,
}

/// A key and a signing request for it, in PEM.
pub struct Applicant {
    pub key: String,
    pub csr: String,
}

impl Listener {
    /// `replica` is the child's name, such as `site-manager-2`.
    pub async fn of(stack: &Site, replica: &str) -> Self {
        Self::trusting(stack, replica, &stack.inner.read("pki/ca.pem").unwrap()).await
    }

    /// For a listener whose certificate is from an outside issuer.
    pub async fn trusting(stack: &Site, replica: &str, roots: &str) -> Self {
        let address = text(&stack.settings(replica)["sites"]["listen"]).to_owned();
        let anyone = api(https(roots), &address);
        let token = stack.token("platform", json!({"roles": ["Platform Super Admin"]})).await;
        Self { address, roots: roots.to_owned(), admin: anyone.bearing(&token), anyone }
    }

    /// A new connection, made as `setting` says.
    pub fn connect(&self, setting: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Api {
        api(setting(https(&self.roots)), &self.address)
    }

    pub fn showing(&self, holder: &Holder) -> Api {
        self.connect(|https| https.identity(holder.identity()))
    }

    /// Creates a site with a new UUID, and with these `fields`.
    pub async fn invite(&self, mut fields: Value) -> Invitation {
        fields["siteuuid"] = new_uuid().into();
        Invitation::of(&self.admin.post("/v1/site", &fields).await.expect(201))
    }

    pub async fn site(&self, uuid: &str) -> Value {
        self.admin.get(&format!("/v1/site/{uuid}")).await.expect(200)
    }

    pub async fn state(&self, uuid: &str) -> Value {
        self.site(uuid).await["bootstrapstate"].take()
    }

    pub async fn roll(&self, uuid: &str) -> Invitation {
        Invitation::of(&self.admin.post(&route("roll", uuid), &json!({})).await.expect(200))
    }

    pub async fn delete(&self, uuid: &str) {
        done(&self.admin.delete(&format!("/v1/site/{uuid}")).await);
    }

    pub async fn redeem(&self, invitation: &Invitation, csr: Option<&str>) -> Answer {
        self.anyone.post("/v1/sitecreds", &invitation.body(csr)).await
    }

    /// Redeems the OTP for a new key.
    pub async fn join(&self, invitation: &Invitation) -> Holder {
        let applicant = Applicant::new();
        applicant.holding(&self.redeem(invitation, Some(&applicant.csr)).await.expect(200))
    }

    /// A new site that has its certificate, and its UUID.
    pub async fn member(&self) -> (String, Holder) {
        let invitation = self.invite(json!({})).await;
        let holder = self.join(&invitation).await;
        (invitation.uuid, holder)
    }

    /// Calls `register`, `renew` or `heartbeat` on a new connection.
    pub async fn call(&self, holder: &Holder, verb: &str, uuid: &str) -> Answer {
        self.showing(holder).post(&route(verb, uuid), &json!({})).await
    }

    /// Whether a new connection with this certificate gets any answer.
    pub async fn admits(&self, holder: &Holder) -> bool {
        self.showing(holder).try_send(reqwest::Method::GET, "/healthz", "").await.is_ok()
    }
}

impl Invitation {
    pub fn of(site: &Value) -> Self {
        Self { uuid: text(&site["siteuuid"]).to_owned(), otp: text(&site["otp"]).to_owned() }
    }

    /// The same site, with a well-formed OTP that is not its own.
    pub fn guessed(&self) -> Self {
        Self { otp: "A".repeat(20), ..self.clone() }
    }

    pub fn body(&self, csr: Option<&str>) -> Value {
        let mut body = json!({"siteuuid": self.uuid, "otp": self.otp});
        body.as_object_mut().unwrap().extend(csr.map(|csr| ("csr".to_owned(), csr.into())));
        body
    }
}

impl Holder {
    /// From a reply that has a key in it.
    pub fn of(reply: &Value) -> Self {
        Self { chain: text(&reply["certificate"]).to_owned(), key: text(&reply["key"]).to_owned() }
    }

    pub fn identity(&self) -> Identity {
        Identity::from_pem(format!("{}\n{}", self.chain, self.key).as_bytes()).unwrap()
    }
}

impl Applicant {
    /// Has a P-256 key, and asks for nothing.
    pub fn new() -> Self {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        Self::asking(&CertificateParams::default(), &key)
    }

    pub fn asking(wishes: &CertificateParams, key: &KeyPair) -> Self {
        let csr = wishes.serialize_request(key).unwrap().pem().unwrap();
        Self { key: key.serialize_pem(), csr }
    }

    /// From the reply to its request.
    pub fn holding(&self, reply: &Value) -> Holder {
        assert_eq!(reply.get("key"), None, "a key came although the site has its own");
        Holder { chain: text(&reply["certificate"]).to_owned(), key: self.key.clone() }
    }
}

pub fn new_uuid() -> String {
    uuid::Uuid::new_v4().to_string()
}

pub fn route(verb: &str, uuid: &str) -> String {
    format!("/v1/site/{verb}/{uuid}")
}

/// Asserts a 200 with no body.
#[track_caller]
pub fn done(answer: &Answer) {
    assert_eq!((answer.status, answer.text.as_str()), (200, ""));
}

fn https(roots: &str) -> ClientBuilder {
    let roots = Certificate::from_pem_bundle(roots.as_bytes()).unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only(roots)
}

fn api(https: ClientBuilder, address: &str) -> Api {
    Api::new(https.build().unwrap(), &format!("https://{address}"))
}
