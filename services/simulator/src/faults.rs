//! The ways in which a device can be told to misbehave.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::http::{LoseReply, Refusal, Routes};
use crate::world::Site;

/// How long a fixed credential is refused, unless the fault has an end of its own.
const DEFAULT_LAPSE: TimeDelta = TimeDelta::seconds(1);

#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum Device {
    Maas,
    Ndfc,
    Ufm,
    Lustre,
    /// Both peers.
    Panos,
    /// Both ours and the portal's, which share a listener.
    Keycloak,
    Portal,
    /// Every machine's BMC.
    Redfish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    None,
    /// Answers 503, or drops the connection, without acting.
    Down,
    Slow,
    /// Acts, then drops the connection.
    LoseReplies,
    /// Refuses whatever would add something. Each device knows which of its calls those are.
    Reject,
    /// The caller's login lapses. [`inflict`] says what that means for each device.
    ExpireLogin,
}

/// A fault that any device can have, or one that only some can.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Affliction {
    /// The account may read, but not write.
    ReadOnly,
    #[serde(untagged)]
    Common(Fault),
}

impl Affliction {
    pub fn applies_to(self, device: Device) -> bool {
        self != Self::ReadOnly
            || matches!(device, Device::Maas | Device::Ndfc | Device::Ufm | Device::Panos)
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Faults(BTreeMap<Device, (Affliction, Option<DateTime<Utc>>)>);

impl Faults {
    fn present(&self, device: Device) -> Option<Affliction> {
        let (affliction, until) = self.0.get(&device)?;
        until.is_none_or(|until| Utc::now() < until).then_some(*affliction)
    }

    pub fn of(&self, device: Device) -> Fault {
        match self.present(device) {
            Some(Affliction::Common(fault)) => fault,
            Some(Affliction::ReadOnly) | None => Fault::None,
        }
    }

    pub fn is_read_only(&self, device: Device) -> bool {
        self.present(device) == Some(Affliction::ReadOnly)
    }

    /// Refuses all but reads, while the account may only read.
    pub fn admit_method(&self, device: Device, method: &Method) -> Result<(), Refusal> {
        if self.is_read_only(device) && !method.is_safe() {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "The user may not make changes."));
        }
        Ok(())
    }

    pub fn rejects(&self, device: Device) -> bool {
        self.of(device) == Fault::Reject
    }

    /// Refuses a call that would add something, while the device rejects those.
    pub fn admit_addition(&self, device: Device) -> Result<(), Refusal> {
        if self.rejects(device) { Err(Refusal::rejected()) } else { Ok(()) }
    }
}

/// Replaces the device's fault, and returns when the new one ends. One without an end lasts until
/// it is replaced.
pub fn inflict(
    site: &Site,
    device: Device,
    fault: Affliction,
    until: Option<DateTime<Utc>>,
) -> Option<DateTime<Utc>> {
    let until = match (fault, device) {
        (
            Affliction::Common(Fault::ExpireLogin),
            Device::Maas | Device::Ufm | Device::Panos | Device::Portal,
        ) => until.or_else(|| Some(Utc::now() + DEFAULT_LAPSE)),
        // A session ends in an instant, so whatever fault the device has stays in place.
        (Affliction::Common(Fault::ExpireLogin), _) => {
            end_sessions(site, device);
            return Some(Utc::now());
        }
        _ => until,
    };
    site.write().faults.0.insert(device, (fault, until));
    until
}

fn end_sessions(site: &Site, device: Device) {
    match device {
        Device::Ndfc => site.ndfc_tokens.forget_all(),
        Device::Lustre => site.ssh_hangup.notify_waiters(),
        Device::Keycloak => site.keycloak_tokens.forget_all(),
        Device::Redfish => site.bmc_sessions.forget_all(),
        // These keep no sessions.
        Device::Panos | Device::Maas | Device::Ufm | Device::Portal => {}
    }
}

/// Subjects a device's routes to its faults.
pub fn afflict(routes: Routes, site: &Arc<Site>, device: Device) -> Routes {
    let site = site.clone();
    routes.layer(from_fn(move |request: Request, next: Next| {
        let fault = site.read().faults.of(device);
        let delay = site.delays().slow;
        async move {
            match fault {
                Fault::Down => {
                    return (StatusCode::SERVICE_UNAVAILABLE, "Service Unavailable")
                        .into_response();
                }
                // It has a way of its own to refuse a key.
                Fault::ExpireLogin if device == Device::Panos => {}
                Fault::ExpireLogin => return Refusal::unauthorized("Unauthorized").into_response(),
                Fault::Slow => tokio::time::sleep(delay).await,
                Fault::None | Fault::LoseReplies | Fault::Reject => {}
            }
            let mut response = next.run(request).await;
            if fault == Fault::LoseReplies {
                response.extensions_mut().insert(LoseReply);
            }
            response
        }
    }))
}
