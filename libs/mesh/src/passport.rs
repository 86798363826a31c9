//! Passports on the wire: JWTs signed with Ed25519.

use std::{collections::HashMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use domain::{Code, Error, Passport, Result};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use proto::auth::v1::{
    ListPassportKeysRequest, PassportKey, passport_service_client::PassportServiceClient,
};
use tokio::{sync::Mutex, time::Instant};

use crate::Channel;

/// The longest that a passport may live.
pub const LIFETIME: Duration = Duration::from_secs(60);

/// An unknown key id makes us ask orbiter-auth at most this often.
const REFETCH_INTERVAL: Duration = Duration::from_secs(1);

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
    validation: Validation,
    keys: ArcSwap<HashMap<String, DecodingKey>>,
    fetched_at: Mutex<Option<Instant>>,
    /// The edge sends one passport many times, and its signature need only be checked once.
    verified: parking_lot::Mutex<HashMap<String, Passport>>,
}

impl Verifier {
    pub(crate) fn new(auth: Channel) -> Self {
        let mut validation = Validation::new(Algorithm::EdDSA);
        validation.leeway = 5;
        Self {
            auth: PassportServiceClient::new(auth),
            validation,
            keys: ArcSwap::default(),
            fetched_at: Mutex::default(),
            verified: parking_lot::Mutex::default(),
        }
    }

    pub(crate) async fn verify(&self, passport: &str) -> Result<Passport> {
        let now = domain::time::now().timestamp();
        if let Some(known) = self.verified.lock().get(passport).filter(|known| now < known.exp) {
            return Ok(known.clone());
        }
        let claims = self.check(passport).await?;
        let mut verified = self.verified.lock();
        if verified.len() >= REMEMBERED {
            verified.clear();
        }
        verified.insert(passport.to_owned(), claims.clone());
        Ok(claims)
    }

    async fn check(&self, passport: &str) -> Result<Passport> {
        let invalid = || Error::new(Code::Unauthenticated, "the passport is not valid");
        let header = jsonwebtoken::decode_header(passport).map_err(|_| invalid())?;
        let key_id = header.kid.ok_or_else(invalid)?;
        if !self.keys.load().contains_key(&key_id) {
            self.fetch_keys().await?;
        }
        let keys = self.keys.load();
        let key = keys.get(&key_id).ok_or_else(invalid)?;
        let verified = jsonwebtoken::decode(passport, key, &self.validation);
        verified.map(|token| token.claims).map_err(|_| invalid())
    }

    async fn fetch_keys(&self) -> Result<()> {
        let mut fetched_at = self.fetched_at.lock().await;
        if fetched_at.is_some_and(|at| at.elapsed() < REFETCH_INTERVAL) {
            return Ok(());
        }
        let listed = self.auth.clone().list_passport_keys(ListPassportKeysRequest {}).await?;
        let keys = listed.into_inner().keys.into_iter();
        let keys = keys.map(|key| (key.key_id, DecodingKey::from_ed_der(&key.public_key)));
        self.keys.store(Arc::new(keys.collect()));
        *fetched_at = Some(Instant::now());
        Ok(())
    }
}
