//! What an operator sets in UFM's own files.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::subnet::{Membership, PKey};
use crate::control::Reply;
use crate::http::{SiteState, patched};
use crate::inventory::Guid;

#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// That of every port in the default partition.
    pub default_membership: Membership,
    pub m_key: Key,
    pub sm_key: Key,
    pub sa_key: Key,
    pub m_key_per_port: bool,
    pub version: String,
    /// How long after its reply an addition or removal of members takes effect.
    #[serde(with = "humantime_serde")]
    pub lag: Duration,
    /// Replies spell a PKey in upper case, with its membership bit.
    pub odd_pkeys: bool,
    /// Replies spell a GUID in upper case, with a prefix and padding.
    pub odd_guids: bool,
}

impl Settings {
    pub fn spell_pkey(&self, pkey: PKey) -> String {
        if self.odd_pkeys { format!("{:#X}", pkey.with_membership_bit()) } else { pkey.to_string() }
    }

    pub fn spell_guid(&self, guid: Guid) -> String {
        let usual = guid.to_string();
        if self.odd_guids { format!("0x00{}", usual.to_uppercase()) } else { usual }
    }
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Key {
    Number(u64),
    Text(String),
}

impl Key {
    pub fn text(&self) -> String {
        match self {
            Self::Number(number) => format!("{number:#018x}"),
            Self::Text(text) => text.clone(),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_membership: Membership::Limited,
            m_key: Key::Number(0x5e_1f01),
            sm_key: Key::Number(0x5e_1f02),
            sa_key: Key::Number(0x5e_1f03),
            m_key_per_port: true,
            version: "6.23.1-6".into(),
            lag: Duration::ZERO,
            odd_pkeys: false,
            odd_guids: false,
        }
    }
}

pub async fn change(State(site): SiteState, body: Bytes) -> Reply {
    let settings = &mut site.write().ufm.settings;
    *settings = patched(settings, &body)?;
    Ok(Json(json!(settings)))
}
