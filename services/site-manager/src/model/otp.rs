use aws_lc_rs::constant_time::verify_slices_are_equal;
use domain::{Error, Result, SiteId};
use secrecy::{ExposeSecret, SecretString};
use store::{Sealed, Sealer};

const LENGTH: usize = 20;

/// A site's one-time password: 20 letters and digits, or 119 bits.
#[derive(Debug)]
pub struct Otp(SecretString);

impl Otp {
    pub fn generate() -> Result<Self> {
        let mut text = String::new();
        // Dropping the other bytes favours no character, as a remainder would.
        while text.len() < LENGTH {
            let mut bytes = [0; 128];
            aws_lc_rs::rand::fill(&mut bytes).map_err(Error::internal)?;
            text.extend(bytes.into_iter().filter(u8::is_ascii_alphanumeric).map(char::from));
        }
        Ok(Self(text[..LENGTH].into()))
    }

    /// As it comes from a file, with whatever white space an editor put around it.
    pub fn presented(text: &str) -> Self {
        Self(domain::text::trim(text).into())
    }

    pub fn matches(&self, other: &Self) -> bool {
        verify_slices_are_equal(self.reveal().as_bytes(), other.reveal().as_bytes()).is_ok()
    }

    pub fn reveal(&self) -> &str {
        self.0.expose_secret()
    }

    pub fn seal(&self, sealer: &Sealer, site_id: &SiteId) -> Result<Sealed> {
        sealer.seal(&place(site_id), self.reveal().as_bytes())
    }

    pub fn open(sealer: &Sealer, site_id: &SiteId, sealed: &Sealed) -> Result<Self> {
        let text = String::from_utf8(sealer.open(&place(site_id), sealed)?);
        Ok(Self(text.map_err(|_| Error::internal("a sealed password is not text"))?.into()))
    }
}

fn place(site_id: &SiteId) -> String {
    format!("site {site_id}")
}
