//! The lists in the firewall's configuration that hold objects of ours.

use std::collections::BTreeMap;

use strum::VariantArray;

use super::Element;
use crate::config::PanosConfig;

pub(super) const DEVICE: &str = "/config/devices/entry[@name='localhost.localdomain']";

/// An object refers only to those on earlier shelves. So they are written in this order, and
/// deleted in the opposite one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray, strum::Display)]
pub enum Shelf {
    #[strum(to_string = "interface")]
    FabricInterfaces,
    #[strum(to_string = "interface")]
    PortalInterfaces,
    #[strum(to_string = "import of")]
    Imports,
    #[strum(to_string = "zone")]
    Zones,
    #[strum(to_string = "address")]
    Addresses,
    #[strum(to_string = "service")]
    Services,
    #[strum(to_string = "router")]
    Routers,
    /// In the operator's router to the internet.
    #[strum(to_string = "route")]
    ReturnRoutes,
    #[strum(to_string = "rule")]
    SecurityRules,
    #[strum(to_string = "NAT rule")]
    NatRules,
}

/// What is on each shelf, in the firewall's order.
#[derive(Clone, Default)]
pub struct Shelves(BTreeMap<Shelf, Vec<Element>>);

impl Shelf {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// `None` if the site has no such list.
    pub(super) fn xpath(self, config: &PanosConfig) -> Option<String> {
        let vsys = |rest| format!("{DEVICE}/vsys/entry[@name='{}']/{rest}", config.vsys);
        let units = |trunk| format!("{}/layer3/units", trunk_xpath(trunk));
        let routers = format!("{DEVICE}/network/virtual-router");
        Some(match self {
            Self::FabricInterfaces => units(&config.fabric_interface),
            Self::PortalInterfaces => units(&config.portal_interface),
            Self::Imports => vsys("import/network/interface"),
            Self::Zones => vsys("zone"),
            Self::Addresses => vsys("address"),
            Self::Services => vsys("service"),
            Self::Routers => routers,
            Self::ReturnRoutes => {
                let router = &config.egress.as_ref()?.router;
                format!("{routers}/entry[@name='{router}']/routing-table/ip/static-route")
            }
            Self::SecurityRules => vsys("rulebase/security/rules"),
            Self::NatRules => vsys("rulebase/nat/rules"),
        })
    }
}

pub(super) fn trunk_xpath(name: &str) -> String {
    let kind = if name.starts_with("ae") { "aggregate-ethernet" } else { "ethernet" };
    format!("{DEVICE}/network/interface/{kind}/entry[@name='{name}']")
}

impl Shelves {
    pub fn on(&self, shelf: Shelf) -> &[Element] {
        self.0.get(&shelf).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, shelf: Shelf, key: &str) -> Option<&Element> {
        self.on(shelf).iter().find(|element| element.key() == key)
    }

    pub fn has(&self, shelf: Shelf, wanted: &Element) -> bool {
        self.get(shelf, wanted.key()).is_some_and(|found| found.means_the_same(wanted))
    }

    pub fn put(&mut self, shelf: Shelf, elements: impl IntoIterator<Item = Element>) {
        self.0.entry(shelf).or_default().extend(elements);
    }

    /// In the order of writing.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Shelf, &Element)> {
        self.0.iter().flat_map(|(&shelf, elements)| elements.iter().map(move |it| (shelf, it)))
    }
}
