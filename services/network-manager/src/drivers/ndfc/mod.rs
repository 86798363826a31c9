//! Cisco NDFC 12: VRFs, networks, and the switch ports that carry them.

mod attachment;
mod object;
mod session;

use std::collections::HashMap;

use domain::Result;
use serde::Deserialize;

use self::session::Session;
pub use self::{
    attachment::{Attachments, Change, State},
    object::Object,
};
use crate::config::NdfcConfig;

const REST: &str = "/appcenter/cisco/ndfc/api/v1/lan-fabric/rest";

pub struct Ndfc {
    session: Session,
    fabric: String,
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

impl Ndfc {
    pub fn new(config: &NdfcConfig) -> anyhow::Result<Self> {
        Ok(Self { session: Session::new(config)?, fabric: config.fabric.clone() })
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
