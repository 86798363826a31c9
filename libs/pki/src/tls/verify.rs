//! rustls's own checks, made against whatever [`Roots`] holds at the time of the handshake.

use std::{sync::LazyLock, time::Duration};

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::{ClientCertificate, provider};
use crate::{Leaf, Roots};

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| provider().signature_verification_algorithms);

type Der<'a> = CertificateDer<'a>;

#[derive(Debug)]
pub(super) struct Clients(pub(super) Roots, pub(super) ClientCertificate);

#[derive(Debug)]
pub(super) struct Servers(pub(super) Roots);

impl Roots {
    pub(crate) fn verify_for_any_use(&self, chain: &[Der<'_>]) -> Result<(), Error> {
        let (leaf, rest) = chain.split_first().ok_or(Error::NoCertificatesPresented)?;
        let at = self.time_to_judge(leaf, UnixTime::now());
        self.verify_client(leaf, rest, at).or_else(|_| self.verify_server(leaf, rest, at))
    }

    fn verify_client(&self, leaf: &Der<'_>, rest: &[Der<'_>], at: UnixTime) -> Result<(), Error> {
        let store = self.bundle().store.clone();
        let verifier = WebPkiClientVerifier::builder_with_provider(store, provider()).build();
        let verifier = verifier.map_err(|error| Error::General(error.to_string()))?;
        verifier.verify_client_cert(leaf, rest, at).map(drop)
    }

    fn verify_server(&self, leaf: &Der<'_>, rest: &[Der<'_>], at: UnixTime) -> Result<(), Error> {
        let (leaf, bundle) = (ParsedCertificate::try_from(leaf)?, self.bundle());
        verify_server_cert_signed_by_trust_anchor(&leaf, &bundle.store, rest, at, ALGORITHMS.all)
    }

    fn refuse_revoked(&self, leaf: &Der<'_>) -> Result<(), Error> {
        if self.is_revoked(leaf) {
            return Err(CertificateError::Revoked.into());
        }
        Ok(())
    }

    /// A certificate that expired within the grace is judged as of its last second.
    fn time_to_judge(&self, leaf: &Der<'_>, now: UnixTime) -> UnixTime {
        let forgiven = || {
            let end = u64::try_from(Leaf::from_der(leaf).ok()?.not_after.timestamp()).ok()?;
            let late = now.as_secs().checked_sub(end)?;
            (late <= self.grace.as_secs())
                .then(|| UnixTime::since_unix_epoch(Duration::from_secs(end)))
        };
        if self.grace.is_zero() { now } else { forgiven().unwrap_or(now) }
    }
}

/// The part that both of rustls's traits have.
macro_rules! standard_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            leaf: &Der<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, leaf, signature, &ALGORITHMS)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &Der<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, leaf, signature, &ALGORITHMS)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            ALGORITHMS.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Clients {
    fn offer_client_auth(&self) -> bool {
        self.1 != ClientCertificate::NotAsked
    }

    fn client_auth_mandatory(&self) -> bool {
        self.1 == ClientCertificate::Required
    }

    /// None, which lets a client show any certificate. The roots can change, and this list cannot.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &Der<'_>,
        rest: &[Der<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.0.refuse_revoked(leaf)?;
        self.0.verify_client(leaf, rest, self.0.time_to_judge(leaf, now))?;
        Ok(ClientCertVerified::assertion())
    }

    standard_signatures!();
}

impl ServerCertVerifier for Servers {
    fn verify_server_cert(
        &self,
        leaf: &Der<'_>,
        rest: &[Der<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.refuse_revoked(leaf)?;
        self.0.verify_server(leaf, rest, now)?;
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    standard_signatures!();
}
