//! The default: our own CA.

use std::time::Duration;

use domain::Result;
use pki::{Profile, SigningRequest};

use super::Issuer;
use crate::ca::Ca;

#[tonic::async_trait]
impl Issuer for Ca {
    async fn roots(&self) -> Result<String> {
        Ok(self.bundle())
    }

    async fn sign(
        &self,
        request: &SigningRequest,
        profile: &Profile,
        lifetime: Duration,
    ) -> Result<String> {
        Ok(Self::sign(self, request, profile, lifetime)?.0)
    }

    fn is_outside(&self) -> bool {
        false
    }
}
