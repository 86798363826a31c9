use std::time::Duration;

use domain::{
    Error, Identity, LineageId, Result, SiteId, SiteProvider,
    time::{self, Time},
};
use proto::site::v1::{BootstrapState, ControlPlaneStatus};
use serde::{Deserialize, Serialize};
use store::Sealed;
use strum::{Display, EnumString, VariantArray};

const MISSED_HEARTBEATS: u32 = 3;

/// Only its status ever changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub id: SiteId,
    pub name: String,
    pub provider: Option<SiteProvider>,
    pub fc_org: String,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    /// After the handshake it is kept only to recognise a repeat, and never shown.
    pub otp: Option<Sealed>,
    pub otp_expires_at: Time,
    /// The certificates of the latest handshake, which alone speak for the site.
    pub lineage_id: Option<LineageId>,
    pub health: Health,
    pub last_heartbeat_at: Option<Time>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantArray,
)]
#[strum(ascii_case_insensitive)]
pub enum State {
    AwaitHandshake,
    HandshakeComplete,
    RegistrationComplete,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantArray,
)]
#[strum(ascii_case_insensitive)]
pub enum Health {
    Unknown,
    Healthy,
    Degraded,
    Unreachable,
}

impl Site {
    pub fn identity(&self) -> Identity {
        Identity::Site(self.id.clone())
    }
}

impl Status {
    pub fn new(otp: Sealed, lifetime: Duration) -> Self {
        Self {
            state: State::AwaitHandshake,
            otp: Some(otp),
            otp_expires_at: time::now() + lifetime,
            lineage_id: None,
            health: Health::Unknown,
            last_heartbeat_at: None,
        }
    }

    /// From any state. The site goes on with its present certificate until the next handshake.
    pub fn roll(&mut self, otp: Sealed, lifetime: Duration) {
        let Self { state, otp, otp_expires_at, .. } = Self::new(otp, lifetime);
        *self = Self { state, otp, otp_expires_at, ..self.clone() };
    }

    pub fn complete_handshake(&mut self, lineage_id: LineageId, repeatable: bool) {
        self.state = State::HandshakeComplete;
        self.lineage_id = Some(lineage_id);
        self.otp.take_if(|_| !repeatable);
    }

    pub fn register(&mut self) -> Result<()> {
        match self.state {
            State::HandshakeComplete => {
                (self.state, self.otp) = (State::RegistrationComplete, None);
                Ok(())
            }
            State::RegistrationComplete => Err(Error::conflict("the site is already registered")),
            State::AwaitHandshake => Err(Error::conflict("the site must first use its new OTP")),
        }
    }

    pub fn has_expired(&self) -> bool {
        self.otp_expires_at <= time::now()
    }

    /// What its last heartbeat said, unless that is too long ago.
    pub fn present_health(&self, heartbeat: Duration) -> Health {
        let overdue = |at: Time| at + heartbeat * MISSED_HEARTBEATS < time::now();
        if self.last_heartbeat_at.is_some_and(overdue) { Health::Unreachable } else { self.health }
    }
}

impl From<State> for BootstrapState {
    fn from(state: State) -> Self {
        match state {
            State::AwaitHandshake => Self::AwaitHandshake,
            State::HandshakeComplete => Self::HandshakeComplete,
            State::RegistrationComplete => Self::RegistrationComplete,
        }
    }
}

impl From<Health> for ControlPlaneStatus {
    fn from(health: Health) -> Self {
        match health {
            Health::Unknown => Self::Unknown,
            Health::Healthy => Self::Healthy,
            Health::Degraded => Self::Degraded,
            Health::Unreachable => Self::Unreachable,
        }
    }
}

impl State {
    pub fn of(state: BootstrapState) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|&own| state == own.into())
    }
}

impl Health {
    pub fn of(status: ControlPlaneStatus) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|&own| status == own.into())
    }
}
