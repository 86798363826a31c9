//! Passports on the wire: JWTs signed with Ed25519.

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use domain::{Code, Error, Passport, Result};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use proto::auth::v1::{
    ListPassportKeysRequest, PassportKey, passport_service_client::PassportServiceClient,
};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    Channel,
    revocations::{Revocations, stale},
};

/// The longest that a passport may live.
pub const LIFETIME: Duration = Duration::from_secs(60);

/// An unknown key id makes us ask orbiter-auth at most this often.
const REFETCH_INTERVAL: Duration = Duration::from_millis(100);

/// How many verified passports a service remembers.
const REMEMBERED: usize = 4096;

/// orbiter-auth's half.
pub struct Signer {
    key: EncodingKey,
    public: PassportKey,
}

impl Signer {
    /// From an Ed25519 key in PKCS#8.
    pub fn new(pkcs8: &[u8]) -> Result<Self> {
        let pair = Ed25519KeyPair::from_pkcs8(pkcs8).map_err(Error::internal)?;
        let public_key = pair.public_key().as_ref().to_vec();
        let key_id = hex::encode(&public_key[..8]);
        Ok(Self {
            key: EncodingKey::from_ed_der(pkcs8),
            public: PassportKey { key_id, public_key },
        })
    }

    pub fn public_key(&self) -> &PassportKey {
        &self.public
    }

    pub fn sign(&self, passport: &Passport) -> Result<String> {
        let mut header = Header::new(Algorithm::EdDSA);
        header.kid = Some(self.public.key_id.clone());
        jsonwebtoken::encode(&header, passport, &self.key).map_err(Error::internal)
    }
}

/// Every service's half.
pub(crate) struct Verifier {
    auth: PassportServiceClient<Channel>,
    revocations: Revocations,
    validation: Validation,
    fetched_at: Mutex<Option<Instant>>,
    /// The edge sends one passport many times, and its signature need only be checked once.
    verified: parking_lot::Mutex<HashMap<String, Arc<Passport>>>,
}

impl Verifier {
    pub(crate) fn new(auth: Channel, revocations: Revocations) -> Self {
        let mut validation = Validation::new(Algorithm::EdDSA);
        validation.leeway = 5;
        Self {
            auth: PassportServiceClient::new(auth),
            revocations,
            validation,
            fetched_at: Mutex::default(),
            verified: parking_lot::Mutex::default(),
        }
    }

    pub(crate) async fn verify(&self, passport: &str) -> Result<Arc<Passport>> {
        let now = domain::time::now().timestamp();
        let known = self.verified.lock().get(passport).filter(|known| now < known.exp).cloned();
        let claims = match known {
            Some(known) => known,
            None => self.remember(passport, self.check(passport).await?),
        };
        if self.revocations.is_stale(&claims.epochs) { Err(stale()) } else { Ok(claims) }
    }

    fn remember(&self, passport: &str, claims: Passport) -> Arc<Passport> {
        let (mut verified, claims) = (self.verified.lock(), Arc::new(claims));
        if verified.len() >= REMEMBERED {
            verified.clear();
        }
        verified.insert(passport.to_owned(), Arc::clone(&claims));
        claims
    }

    async fn check(&self, passport: &str) -> Result<Passport> {
        let invalid = || Error::new(Code::Unauthenticated, "the passport is not valid");
        let header = jsonwebtoken::decode_header(passport).map_err(|_| invalid())?;
        let key_id = header.kid.ok_or_else(invalid)?;
        if self.revocations.key(&key_id).is_none() {
            self.fetch_keys().await?;
        }
        let key = self.revocations.key(&key_id).ok_or_else(stale)?;
        let key = DecodingKey::from_ed_der(&key.public_key);
        let verified = jsonwebtoken::decode(passport, &key, &self.validation);
        verified.map(|token| token.claims).map_err(|_| invalid())
    }

    /// For a passport that arrives before the news of its key.
    async fn fetch_keys(&self) -> Result<()> {
        let mut fetched_at = self.fetched_at.lock().await;
        if fetched_at.is_some_and(|at| at.elapsed() < REFETCH_INTERVAL) {
            return Ok(());
        }
        let listed = self.auth.clone().list_passport_keys(ListPassportKeysRequest {}).await?;
        self.revocations.replace_keys(listed.into_inner().keys);
        *fetched_at = Some(Instant::now());
        Ok(())
    }
}
