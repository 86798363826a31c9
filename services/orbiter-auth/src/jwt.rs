//! What our own tokens and identity providers' have in common.

use domain::RealmName;
use jsonwebtoken::{Algorithm, Validation, dangerous::insecure_decode_claims};
use serde::Deserialize;

use crate::refusal::Refusal;

/// For a provider whose clock differs from ours.
const LEEWAY_SECONDS: u64 = 2;

/// A token, with the signer that it claims to have.
pub(crate) struct Unverified<'a> {
    pub(crate) text: &'a str,
    pub(crate) issuer: String,
    pub(crate) key_id: String,
}

impl<'a> Unverified<'a> {
    pub(crate) fn read(text: &'a str) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Claims {
            iss: Option<String>,
        }

        let header = jsonwebtoken::decode_header(text)?;
        if header.alg != Algorithm::RS256 {
            return Err(Refusal::WrongAlgorithm);
        }
        let Claims { iss } = insecure_decode_claims(text)?;
        let issuer = iss.ok_or_else(|| Refusal::MissingClaim("iss".into()))?;
        Ok(Self { text, issuer, key_id: header.kid.ok_or(Refusal::UnknownKey)? })
    }
}

pub(crate) fn access_validation(audience: &str) -> Validation {
    let mut validation = Validation::new(Algorithm::RS256);
    validation.set_audience(&[audience]);
    // The library checks a claim only if it is there.
    validation.set_required_spec_claims(&["aud", "exp", "iss", "sub"]);
    validation.validate_nbf = true;
    validation.leeway = LEEWAY_SECONDS;
    validation
}

pub(crate) fn issuer(base_url: &str, realm: &RealmName) -> String {
    format!("{}/realms/{realm}", base_url.trim_end_matches('/'))
}

/// The inverse of [`issuer`].
pub(crate) fn realm_of(base_url: &str, issuer: &str) -> Option<RealmName> {
    issuer.strip_prefix(base_url.trim_end_matches('/'))?.strip_prefix("/realms/")?.parse().ok()
}
