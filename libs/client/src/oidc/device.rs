//! The device flow (RFC 8628), for a terminal.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use url::Url;

use super::{
    Error, Provider, Result, SCOPE, Tokens,
    code::{challenge, random},
    read,
};

/// The pause between polls where a provider names none, and what each `slow_down` adds.
const PAUSE: Duration = Duration::from_secs(5);

/// A login that waits for its person to enter `user_code` at `verification_uri`.
#[derive(Debug, Deserialize)]
pub struct DeviceLogin {
    pub user_code: String,
    pub verification_uri: Url,
    /// With the code filled in.
    pub verification_uri_complete: Option<Url>,
    device_code: SecretString,
    expires_in: u32,
    interval: Option<u32>,
    #[serde(skip)]
    verifier: SecretString,
}

impl Provider {
    pub async fn begin_device_login(&self) -> Result<DeviceLogin> {
        let endpoint = self.metadata.device_authorization_endpoint.as_ref();
        let endpoint = endpoint.ok_or(Error::Unfit("does not offer the device flow"))?;
        // Keycloak asks for PKCE here too, from a client that is set to use it.
        let verifier = random()?;
        let challenge = challenge(&verifier);
        let form =
            [("scope", SCOPE), ("code_challenge", &challenge), ("code_challenge_method", "S256")];
        let login = read(self.post(endpoint, &form).await?).await?;
        Ok(DeviceLogin { verifier: verifier.into(), ..login })
    }

    /// Polls until the person has agreed or declined, or the code has expired.
    pub async fn finish_device_login(&self, login: &DeviceLogin) -> Result<Tokens> {
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:device_code"),
            ("device_code", login.device_code.expose_secret()),
            ("code_verifier", login.verifier.expose_secret()),
        ];
        let seconds = |count: u32| Duration::from_secs(count.max(1).into());
        let expires_at = Instant::now() + seconds(login.expires_in);
        let mut pause = login.interval.map_or(PAUSE, seconds);
        while Instant::now() < expires_at {
            sleep(pause).await;
            let answer =
                async { read(self.post(&self.metadata.token_endpoint, &form).await?).await };
            match answer.await {
                Err(Error::Refused { code, .. }) if code == "authorization_pending" => {}
                Err(Error::Refused { code, .. }) if code == "slow_down" => pause += PAUSE,
                Err(Error::Transport(_) | Error::Status(500..)) => pause += PAUSE,
                settled => return settled,
            }
        }
        let description = Some("the code expired before it was entered".to_owned());
        Err(Error::Refused { code: "expired_token".to_owned(), description })
    }
}
