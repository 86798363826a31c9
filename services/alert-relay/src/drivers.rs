//! Where events go, and how they get there.

mod destinations;
mod mail;
mod portal;
mod signature;
mod webhook;

use std::sync::Arc;

use domain::{Error, Result};
use pki::{Credentials, Roots};
use store::Sealer;

use self::{
    destinations::Destinations,
    mail::{Mailer, Recipient},
    portal::Portal,
    webhook::Webhook,
};
pub use self::{
    destinations::{Resolver, system_resolver},
    signature::new_secret,
};
use crate::{
    Config,
    model::{Endpoint, Letter, Refusal, Target},
};

/// Takes letters to one endpoint.
pub enum Courier {
    Webhook(Box<Webhook>),
    Mail(Box<Recipient>),
    /// The settings no longer allow the endpoint. Its letters die, where someone will see them.
    Unable(String),
}

pub struct Couriers {
    portal: Option<Portal>,
    destinations: Destinations,
    mailer: Option<Mailer>,
}

impl Couriers {
    pub fn new(
        config: &Config,
        resolver: Resolver,
        roots: &Roots,
        own: &Credentials,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            portal: config
                .portal
                .as_ref()
                .map(|portal| Portal::new(portal, roots, own))
                .transpose()?,
            destinations: Destinations::new(&config.destinations, resolver)?,
            mailer: config.smtp.as_ref().map(Mailer::new).transpose()?,
        })
    }

    pub fn portal(&self) -> Option<&Portal> {
        self.portal.as_ref()
    }

    pub fn to(&self, endpoint: &Endpoint, sealer: &Sealer) -> Arc<Courier> {
        let made = match &endpoint.subscription {
            Some(subscription) => Target::open(sealer, &endpoint.id, &subscription.target)
                .and_then(|target| self.reach(&target))
                .map(Arc::new)
                .map_err(|error| error.detail),
            None => (self.portal.as_ref().and_then(|portal| portal.courier(&endpoint.id)))
                .ok_or_else(|| format!("the endpoint {} is no longer configured", endpoint.id)),
        };
        made.unwrap_or_else(|reason| Arc::new(Courier::Unable(reason)))
    }

    /// Refuses a new target that could not be sent to, naming the field at fault.
    pub async fn check(&self, target: &Target) -> Result<()> {
        self.reach(target)?;
        match target {
            Target::Webhook(hook) => self.destinations.check(&hook.url).await,
            Target::Mailbox(_) => Ok(()),
        }
    }

    fn reach(&self, target: &Target) -> Result<Courier> {
        Ok(match (target, &self.mailer) {
            (Target::Webhook(hook), _) => {
                Courier::Webhook(Webhook::subscribed(hook, &self.destinations)?.into())
            }
            (Target::Mailbox(address), Some(mailer)) => Courier::Mail(mailer.to(address)?.into()),
            (Target::Mailbox(_), None) => {
                return Err(Error::invalid("email", "the operator has set up no mail server"));
            }
        })
    }
}

impl Courier {
    pub async fn send(&self, letter: &Letter) -> Result<(), Refusal> {
        match self {
            Self::Webhook(webhook) => webhook.send(letter).await,
            Self::Mail(recipient) => recipient.send(letter).await,
            Self::Unable(reason) => Err(Refusal::new(reason)),
        }
    }
}
