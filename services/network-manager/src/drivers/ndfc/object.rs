//! Creating, listing and deleting VRFs and networks.

use std::collections::BTreeSet;

use domain::Result;
use ipnet::Ipv4Net;
use reconcile::Claim;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Kind, Ndfc, REST};
use crate::{
    config::{RouteTargets, SharedNetwork},
    drivers::Shared,
    model::{Segment, Vlan, Vni},
};

/// A VRF or a network that exists.
#[derive(Debug)]
pub struct Object {
    pub name: String,
    pub vni: Option<Vni>,
    pub vlan: Option<Vlan>,
    /// The VRF that routes a network.
    pub vrf: Option<String>,
    pub gateway: Option<Ipv4Net>,
    /// Its ports cannot reach each other.
    pub isolated: bool,
    /// Those of a VRF beside its automatic ones.
    pub route_targets: BTreeSet<String>,
}

impl Object {
    pub fn read(kind: Kind, object: &Value) -> Self {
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
            vrf: object["vrf"].as_str().map(str::to_owned),
            gateway: settings["gatewayIpAddress"].as_str().and_then(|it| it.parse().ok()),
            isolated: settings["type"] == "Isolated",
            route_targets: route_targets(&settings),
        }
    }

    /// What makes it unfit to be shared by machines of different tenants.
    pub fn flaw(
        found: Option<&Self>,
        SharedNetwork { name, vlan }: &SharedNetwork,
    ) -> Option<String> {
        let flaw = match found {
            None => "does not exist on NDFC".to_owned(),
            Some(network) if !network.isolated => "is not of type Isolated".to_owned(),
            Some(network) if network.vlan != Some(Vlan((*vlan).into())) => {
                format!("is not VLAN {vlan}")
            }
            Some(_) => return None,
        };
        Some(format!("the shared network {name} {flaw}"))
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

    /// Why the shared networks must not be used, if so.
    pub async fn flaw_of(
        &self,
        Shared { provisioning, management }: &Shared,
    ) -> Result<Option<String>> {
        let (one, other) =
            tokio::try_join!(self.network(&provisioning.name), self.network(&management.name))?;
        Ok(Object::flaw(one.as_ref(), provisioning).or(Object::flaw(other.as_ref(), management)))
    }

    async fn network(&self, name: &str) -> Result<Option<Object>> {
        let reply = self.session.get(&self.path(Kind::Network, &format!("/{name}"))).await?;
        match reply.accepted("show a network").and_then(|reply| reply.json()) {
            Ok(object) => {
                Ok(Some(Object::read(Kind::Network, &object)).filter(|it| it.name == name))
            }
            Err(_) => Ok(self.list(Kind::Network).await?.into_iter().find(|it| it.name == name)),
        }
    }

    pub fn route_targets(&self) -> BTreeSet<String> {
        route_targets(&self.vrf_settings())
    }

    /// What all our VRFs have in common.
    fn vrf_settings(&self) -> Value {
        match &self.route_targets {
            Some(RouteTargets { import, export }) => {
                json!({ "routeTargetImportEvpn": import, "routeTargetExportEvpn": export })
            }
            None => json!({}),
        }
    }

    pub async fn create_vrf(&self, claim: &Claim, vrf: &Segment) -> Result<()> {
        let Segment { name, vlan: Vlan(vlan), vni: Vni(vni) } = vrf;
        let mut settings = self.vrf_settings();
        settings["vrfName"] = name.as_str().into();
        settings["vrfSegmentId"] = vni.to_string().into();
        settings["vrfVlanId"] = vlan.to_string().into();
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

/// Each setting that holds any, with its value.
fn route_targets(settings: &Value) -> BTreeSet<String> {
    let all = settings
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, it)| Some((key, it.as_str()?)));
    let set =
        all.filter(|(key, value)| key.to_lowercase().contains("routetarget") && !value.is_empty());
    set.map(|(key, value)| format!("{key} {value}")).collect()
}

/// Numbers come as numbers or as strings.
fn number(value: &Value) -> Option<u32> {
    match value {
        Value::String(text) => text.parse().ok(),
        other => other.as_u64()?.try_into().ok(),
    }
}
