//! The ways in which one controller differs from another. Each is off until it is asked for.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::control::Reply;
use crate::http::{SiteState, patched};

#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub version: String,
    /// A VRF that leaves a switch keeps its VLAN there, until that resource is deleted.
    pub keep_vrf_vlans: bool,
    pub ids_as_strings: bool,
    /// `switchPorts` replaces the ports, where it would add to them.
    pub remove_omitted_ports: bool,
    /// The keys of an attach reply read `name--SERIAL(leaf)`.
    pub dashed_attach_keys: bool,
    /// What an attach reply says of a VLAN in use, in place of the known wordings.
    pub vlan_conflict_verdict: Option<String>,
    /// So many of the coming deployments push nothing, and end `OUT-OF-SYNC`.
    pub out_of_sync_deploys: u32,
    pub poll_lists_unattached: bool,
    /// A poll takes at most 30 names.
    pub limit_poll_names: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: "12.2.2".into(),
            keep_vrf_vlans: false,
            ids_as_strings: false,
            remove_omitted_ports: false,
            dashed_attach_keys: false,
            vlan_conflict_verdict: None,
            out_of_sync_deploys: 0,
            poll_lists_unattached: false,
            limit_poll_names: false,
        }
    }
}

pub async fn change(State(site): SiteState, body: Bytes) -> Reply {
    let settings = &mut site.write().ndfc.settings;
    *settings = patched(settings, &body)?;
    Ok(Json(json!(settings)))
}
