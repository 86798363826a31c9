//! Cisco NDFC 12: VRFs, networks, and the switch ports that carry them.

mod attachment;
mod object;
mod session;

use std::collections::{BTreeSet, HashMap};

use domain::Result;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use self::session::Session;
pub use self::{
    attachment::{Attachments, Change, State},
    object::Object,
};
use crate::config::{NdfcConfig, RouteTargets};

const REST: &str = "/appcenter/cisco/ndfc/api/v1/lan-fabric/rest";

pub struct Ndfc {
    session: Session,
    fabric: String,
    route_targets: Option<RouteTargets>,
}

/// VRFs and networks have the same calls, under different names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Vrf,
    Network,
}

/// Every switch of the fabric by serial number, with its vPC peer.
pub type Switches = HashMap<String, Option<String>>;

pub fn with_peers<'a>(
    switches: &'a Switches,
    some: impl Iterator<Item = &'a String>,
) -> BTreeSet<&'a String> {
    let peer = |switch| switches.get(switch).and_then(Option::as_ref);
    some.flat_map(|switch| [Some(switch), peer(switch)]).flatten().collect()
}

impl Ndfc {
    pub fn new(config: &NdfcConfig) -> anyhow::Result<Self> {
        Ok(Self {
            session: Session::new(config)?,
            fabric: config.fabric.clone(),
            route_targets: config.route_targets.clone(),
        })
    }

    pub async fn version(&self) -> Result<String> {
        let reply = self.session.get("/appcenter/cisco/ndfc/api/about/version").await?;
        let about: Value = reply.accepted("tell its version")?.json()?;
        Ok(about["version"].as_str().unwrap_or_default().to_owned())
    }

    /// Asks to attach nothing, so only a refusal of the account tells anything.
    pub async fn may_write(&self) -> Result<bool> {
        let path = self.path(Kind::Network, "/attachments");
        Ok(self.session.probe(&path, &json!([])).await?.status != StatusCode::FORBIDDEN)
    }

    pub async fn switches(&self) -> Result<Switches> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Switch {
            serial_number: String,
            peer_serial_number: Option<String>,
        }

        let path = format!("{REST}/control/fabrics/{}/inventory/switchesByFabric", self.fabric);
        let found: Vec<Switch> =
            self.session.get(&path).await?.accepted("list its switches")?.json()?;
        let entry = |switch: Switch| {
            let peer = switch.peer_serial_number.filter(|peer| !matches!(&**peer, "" | "None"));
            (switch.serial_number, peer)
        };
        Ok(found.into_iter().map(entry).collect())
    }

    fn path(&self, kind: Kind, rest: &str) -> String {
        format!("{REST}/top-down/fabrics/{}/{kind}s{rest}", self.fabric)
    }
}
