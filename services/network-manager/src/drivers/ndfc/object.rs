//! Creating, listing and deleting VRFs and networks.

use domain::Result;
use ipnet::Ipv4Net;
use reconcile::Claim;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Kind, Ndfc, REST};
use crate::model::{Segment, Vlan, Vni};

/// A VRF or a network that exists.
#[derive(Debug)]
pub struct Object {
    pub name: String,
    pub vni: Option<Vni>,
    pub vlan: Option<Vlan>,
    /// Its ports cannot reach each other.
    pub isolated: bool,
}

impl Object {
    fn read(kind: Kind, object: &Value) -> Self {
        let field = |suffix| &object[format!("{kind}{suffix}")];
        // The template's settings are a string that holds JSON.
        let settings = field("TemplateConfig").as_str().unwrap_or_default();
        let settings: Value = serde_json::from_str(settings).unwrap_or_default();
        let vlan = match kind {
            Kind::Vrf => &settings["vrfVlanId"],
            Kind::Network => &settings["vlanId"],
        };
        Self {
            name: field("Name").as_str().unwrap_or_default().to_owned(),
            vni: number(field("Id")).map(Vni),
            vlan: number(vlan).map(Vlan),
            isolated: settings["type"] == "Isolated",
        }
    }

    /// Whether we made it. A name alone does not show that.
    pub fn is(&self, segment: &Segment) -> bool {
        self.name == segment.name && self.vni == Some(segment.vni)
    }
}

impl Ndfc {
    /// Listing is the one sure way to learn that something does not exist.
    pub async fn list(&self, kind: Kind) -> Result<Vec<Object>> {
        let reply = self.session.get(&self.path(kind, "")).await?;
        let found: Vec<Value> = reply.accepted(&format!("list its {kind}s"))?.json()?;
        Ok(found.iter().map(|object| Object::read(kind, object)).collect())
    }

    pub async fn network(&self, name: &str) -> Result<Option<Object>> {
        let reply = self.session.get(&self.path(Kind::Network, &format!("/{name}"))).await?;
        match reply.accepted("show a network").and_then(|reply| reply.json()) {
            Ok(object) => {
                Ok(Some(Object::read(Kind::Network, &object)).filter(|it| it.name == name))
            }
            Err(_) => Ok(self.list(Kind::Network).await?.into_iter().find(|it| it.name == name)),
        }
    }

    pub async fn create_vrf(&self, claim: &Claim, vrf: &Segment) -> Result<()> {
        let Segment { name, vlan: Vlan(vlan), vni: Vni(vni) } = vrf;
        let settings = json!({ "vrfName": name, "vrfSegmentId": vni.to_string(), "vrfVlanId": vlan.to_string() });
        let body = json!({
            "fabric": self.fabric,
            "vrfName": name,
            "vrfId": vni,
            "vrfTemplate": "Default_VRF_Universal",
            "vrfExtensionTemplate": "Default_VRF_Extension_Universal",
            "vrfTemplateConfig": settings.to_string(),
        });
        let reply = self.session.post(claim, &self.path(Kind::Vrf, ""), &body).await?;
        reply.accepted("create the VRF").map(drop)
    }

    pub async fn create_network(
        &self,
        claim: &Claim,
        vrf: &str,
        network: &Segment,
        gateway: Ipv4Net,
    ) -> Result<()> {
        let Segment { name, vlan: Vlan(vlan), vni: Vni(vni) } = network;
        let settings = json!({
            "networkName": name,
            "segmentId": vni.to_string(),
            "vrfName": vrf,
            "vlanId": vlan.to_string(),
            "gatewayIpAddress": gateway.to_string(),
            "isLayer2Only": "false",
        });
        let body = json!({
            "fabric": self.fabric,
            "networkName": name,
            "networkId": vni,
            "vrf": vrf,
            "networkTemplate": "Default_Network_Universal",
            "networkExtensionTemplate": "Default_Network_Extension_Universal",
            "networkTemplateConfig": settings.to_string(),
        });
        let reply = self.session.post(claim, &self.path(Kind::Network, ""), &body).await?;
        reply.accepted("create a network").map(drop)
    }

    pub async fn delete(&self, claim: &Claim, kind: Kind, name: &str) -> Result<()> {
        let reply = self.session.delete(claim, &self.path(kind, &format!("/{name}"))).await?;
        reply.accepted(&format!("delete a {kind}")).map(drop)
    }

    /// NDFC can keep a deleted VRF's VLAN reserved, and would refuse it to the next holder.
    pub async fn release_vrf_vlan(&self, claim: &Claim, vrf: &str) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Reservation {
            id: Value,
            entity_name: Option<String>,
        }

        let pool =
            format!("{REST}/resource-manager/fabric/{}/pools/TOP_DOWN_VRF_VLAN", self.fabric);
        let reserved: Vec<Reservation> =
            self.session.get(&pool).await?.accepted("list its VLANs")?.json()?;
        let left_over = reserved.iter().filter(|it| it.entity_name.as_deref() == Some(vrf));
        let ids: Vec<_> = left_over.filter_map(|it| number(&it.id)).collect();
        for id in ids {
            let path = format!("{REST}/resource-manager/resources?id={id}");
            self.session.delete(claim, &path).await?.accepted("release a VLAN")?;
        }
        Ok(())
    }
}

/// Numbers come as numbers or as strings.
fn number(value: &Value) -> Option<u32> {
    match value {
        Value::String(text) => text.parse().ok(),
        other => other.as_u64()?.try_into().ok(),
    }
}
