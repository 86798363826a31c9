//! A site as the API server holds it. Others write these objects too, so reading is lenient: what
//! makes no sense counts as missing, and what is missing never lets anyone in.

use chrono::{DateTime, SecondsFormat};
use domain::{Result, SiteId, time::Time};
use serde::Deserialize;
use serde_json::{Value, json};
use store::{Sealed, Sealer};

use crate::model::{Health, Otp, Site, State, Status};

pub(super) const API_VERSION: &str = "forge.nvidia.io/v1";
const FIRST_STATUS: &str = "forge.nvidia.io/first-status";
/// Tells our passcodes from the clear ones of NVIDIA's manager.
const SEALED: &str = "sealed:";

#[derive(Deserialize)]
pub(super) struct Object(pub(super) Value);

pub(super) fn name(id: &SiteId) -> String {
    format!("site-{id}")
}

impl Object {
    pub(super) fn new(site: &Site) -> Self {
        let mut object = Self::named(&site.id);
        object["metadata"]["annotations"][FIRST_STATUS] = written(&site.status).to_string().into();
        object["spec"] = json!({
            "uuid": site.id,
            "sitename": site.name,
            "provider": site.provider.as_ref().map_or("", |provider| provider.as_str()),
            "fcorg": site.fc_org,
        });
        Self(object)
    }

    /// Has every field that we ever write.
    pub(super) fn specimen(id: &SiteId) -> Self {
        let status = Status {
            state: State::AwaitHandshake,
            otp: None,
            otp_expires_at: Time::UNIX_EPOCH,
            lineage_id: None,
            health: Health::Unknown,
            last_heartbeat_at: None,
        };
        let (name, fc_org) = Default::default();
        let site = Site { id: id.clone(), name, provider: None, fc_org, status };
        let mut object = Self::new(&site);
        object.0["status"] = written(&site.status);
        object
    }

    /// The API server takes it only while the object is still at `version`.
    pub(super) fn status_change(id: &SiteId, version: &str, status: &Status) -> Self {
        let (uid, resource_version) = version.split_once('/').unwrap_or_default();
        let mut object = Self::named(id);
        object["metadata"]["uid"] = uid.into();
        object["metadata"]["resourceVersion"] = resource_version.into();
        object["status"] = written(status);
        Self(object)
    }

    /// A patch on the same terms, if there is a first status to remove.
    pub(super) fn without_first_status(&self) -> Option<Self> {
        let metadata = &self.0["metadata"];
        metadata["annotations"].get(FIRST_STATUS)?;
        Some(Self(json!({"metadata": {
            "resourceVersion": metadata["resourceVersion"],
            "annotations": {FIRST_STATUS: null},
        }})))
    }

    pub(super) fn uid(&self) -> &str {
        text(&self.0["metadata"]["uid"])
    }

    pub(super) fn version(&self) -> String {
        format!("{}/{}", self.uid(), text(&self.0["metadata"]["resourceVersion"]))
    }

    pub(super) fn has_status(&self) -> bool {
        self.0["status"].is_object()
    }

    /// We always write `lineageid`, even when it is empty.
    pub(super) fn has_our_status(&self) -> bool {
        let passcode = text(&self.0["status"]["otp"]["passcode"]);
        self.0["status"]["lineageid"].is_string()
            && (passcode.is_empty() || passcode.starts_with(SEALED))
    }

    /// `None` if it is not named like a site, or only a finalizer keeps it.
    pub(super) fn site(&self, sealer: &Sealer) -> Result<Option<Site>> {
        let (metadata, spec) = (&self.0["metadata"], &self.0["spec"]);
        let own_name = text(&metadata["name"]);
        let id = own_name.strip_prefix("site-").and_then(|id| id.parse().ok());
        let is_live = metadata["deletionTimestamp"].is_null();
        let Some(id) = id.filter(|id| is_live && name(id) == own_name) else { return Ok(None) };

        let first: Option<Value> = text(&metadata["annotations"][FIRST_STATUS]).parse().ok();
        let status = first.as_ref().filter(|_| !self.has_status()).unwrap_or(&self.0["status"]);
        Ok(Some(Site {
            name: text(&spec["sitename"]).to_owned(),
            provider: text(&spec["provider"]).parse().ok(),
            fc_org: text(&spec["fcorg"]).to_owned(),
            status: read(status, sealer, &id)?,
            id,
        }))
    }

    fn named(id: &SiteId) -> Value {
        json!({"apiVersion": API_VERSION, "kind": "Site", "metadata": {"name": name(id)}})
    }
}

fn written(status: &Status) -> Value {
    let time = |time: Time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true);
    let passcode = status.otp.as_ref().map(|sealed| format!("{SEALED}{}", text(&json!(sealed))));
    json!({
        "otp": {"passcode": passcode.unwrap_or_default(), "timestamp": time(status.otp_expires_at)},
        "bootstrapstate": status.state,
        "controlplanestatus": status.health,
        "lineageid": status.lineage_id.as_ref().map_or("", |id| id.as_str()),
        "lastheartbeat": status.last_heartbeat_at.map(time).unwrap_or_default(),
    })
}

fn read(status: &Value, sealer: &Sealer, id: &SiteId) -> Result<Status> {
    let state = text(&status["bootstrapstate"]).parse().ok();
    let passcode = text(&status["otp"]["passcode"]);
    let otp = if let Some(sealed) = passcode.strip_prefix(SEALED) {
        // One that was copied from another site does not open.
        let sealed = Sealed::deserialize(json!(sealed)).ok();
        sealed.filter(|sealed| Otp::open(sealer, id, sealed).is_ok())
    } else {
        // NVIDIA's manager leaves a used one in place.
        let is_usable =
            |otp: &Otp| state == Some(State::AwaitHandshake) && !otp.reveal().is_empty();
        let clear = Some(Otp::presented(passcode)).filter(is_usable);
        clear.map(|otp| otp.seal(sealer, id)).transpose()?
    };
    Ok(Status {
        state: state.unwrap_or(State::AwaitHandshake),
        otp: state.and(otp),
        otp_expires_at: time(&status["otp"]["timestamp"]).unwrap_or(Time::UNIX_EPOCH),
        lineage_id: text(&status["lineageid"]).parse().ok(),
        health: text(&status["controlplanestatus"]).parse().unwrap_or(Health::Unknown),
        last_heartbeat_at: time(&status["lastheartbeat"]),
    })
}

/// RFC 3339, or Go's `2026-03-08 10:15:30.123456789 +0000 UTC m=+0.1`.
fn time(value: &Value) -> Option<Time> {
    let text = text(value).trim();
    let go = || DateTime::parse_and_remainder(text, "%Y-%m-%d %H:%M:%S%.f %z").map(|(it, _)| it);
    Some(DateTime::parse_from_rfc3339(text).or_else(|_| go()).ok()?.to_utc())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
