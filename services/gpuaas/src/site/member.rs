//! A site that has its certificate: it registers, renews and sends heartbeats.

use std::time::Duration;

use anyhow::Context;
use mesh::{
    keeper::{Keeper, Renewed},
    trust,
};
use pki::Credentials;
use reqwest::StatusCode;
use secrecy::ExposeSecret;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::time::sleep;

use super::{Home, Options, handshake};
use crate::{
    link::{Bundle, Failure, Link},
    process::Streak,
    saved,
};

/// Between heartbeats that fail, unless they are more frequent anyway.
const RETRY: Duration = Duration::from_secs(2);

pub struct Member<'a> {
    options: &'a Options,
    link: Link,
    bundle: Bundle,
}

#[derive(Deserialize)]
struct Heard {
    cacertificate: String,
    heartbeatseconds: u32,
}

impl<'a> Member<'a> {
    /// Ends only when nothing but a new one-time password can help, or for `--once`.
    pub async fn run(options: &'a Options, home: &mut Home) -> anyhow::Result<()> {
        handshake::settle_trust(options, home).await?;
        let bundle = Bundle::open(home.bundle())?;
        let mut keeper = Keeper::load("site", home.pair(), ["--dir"; 2], &bundle.roots)?;
        let apart = home.server_bundle().exists();
        let servers =
            if apart { saved::roots(&home.server_bundle())? } else { bundle.roots.clone() };
        let link = Link::new(&options.url, &servers, Some(keeper.credentials()))?;
        let member = Self { options, link, bundle };
        if options.once {
            return member.visit(&mut keeper, home).await;
        }

        let Bundle { roots, path } = &member.bundle;
        tokio::select! {
            never = trust::reload(servers, home.server_bundle()), if apart => match never {},
            never = trust::reload(roots.clone(), path.clone()) => match never {},
            never = keeper.renew(|own| member.renew(own)) => match never {},
            ended = member.keep_beating(home) => ended,
        }
    }

    /// Waits out an outage, and nothing else.
    async fn visit(&self, keeper: &mut Keeper, home: &mut Home) -> anyhow::Result<()> {
        let mut streak = Streak::new("the heartbeat");
        loop {
            let attempt = async {
                keeper.renew_if_due(|own| self.renew(own)).await?;
                self.beat(home).await?;
                // The heartbeat may have brought a new root.
                keeper.renew_if_due(|own| self.renew(own)).await
            };
            let Err(error) = attempt.await else { return Ok(()) };
            let Some(failure) = error.downcast_ref::<Failure>().filter(|it| it.is_transient())
            else {
                return Err(with_advice(error));
            };
            let pause = RETRY.max(failure.asked_pause());
            streak.note(Err(error));
            sleep(pause).await;
        }
    }

    async fn keep_beating(&self, home: &mut Home) -> anyhow::Result<()> {
        let (mut streak, mut interval) = (Streak::new("the heartbeat"), RETRY);
        loop {
            match self.beat(home).await {
                Ok(asked) => {
                    interval = asked;
                    streak.note(Ok(()));
                    sleep(interval).await;
                }
                Err(error) => {
                    let failure = error.downcast_ref::<Failure>();
                    if failure.is_some_and(is_cut_off) {
                        return Err(with_advice(error));
                    }
                    let pause = failure.map(Failure::asked_pause).unwrap_or_default();
                    streak.note(Err(with_advice(error)));
                    sleep(interval.min(RETRY).max(pause)).await;
                }
            }
        }
    }

    /// Returns the time until the next.
    async fn beat(&self, home: &mut Home) -> anyhow::Result<Duration> {
        if !home.is_registered() {
            match self.link.post::<IgnoredAny>(&self.route("register"), &json!({})).await {
                Ok(_) => tracing::info!("registered"),
                // Our first call got through, or the site was rolled since.
                Err(Failure::Refused { status: StatusCode::CONFLICT, .. }) => {}
                Err(failure) => return Err(failure.into()),
            }
            home.note_registration()?;
        }
        let heard: Heard = self.link.post(&self.route("heartbeat"), &json!({})).await?;
        self.bundle.learn(&heard.cacertificate)?;
        Ok(Duration::from_secs(heard.heartbeatseconds.max(1).into()))
    }

    async fn renew(&self, own: Credentials) -> anyhow::Result<Renewed> {
        let renewed =
            self.link.apply(&self.route("renew"), &json!({}), &own.signing_request()?).await;
        sleep(renewed.as_ref().err().map(Failure::asked_pause).unwrap_or_default()).await;
        let granted = renewed?;
        self.bundle.learn(&granted.cacertificate).context("the new roots are unusable")?;
        let key = granted.key.map(|key| key.expose_secret().to_owned());
        Ok(Renewed { chain: granted.certificate, key })
    }

    fn route(&self, verb: &str) -> String {
        format!("/v1/site/{verb}/{}", self.options.uuid)
    }
}

/// Anything else may be a proxy's or an operator's mistake, and pass.
fn is_cut_off(failure: &Failure) -> bool {
    matches!(failure, Failure::Revoked | Failure::Expired)
        || failure.says(StatusCode::FORBIDDEN, "certificate")
        || failure.says(StatusCode::NOT_FOUND, "site UUID")
}

fn with_advice(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Failure::UnknownRoot | Failure::UntrustedServer(_)) => error.context(
            "if the site's root was retired, it needs a roll, its new OTP and the present --ca",
        ),
        Some(failure) if is_cut_off(failure) => {
            error.context("the site needs a roll, and its new OTP")
        }
        _ => error,
    }
}
