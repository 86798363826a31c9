//! The machines and flavors that a sheet may refer to.

use std::collections::{HashMap, HashSet};

use domain::{FlavorName, MachineId, Result, parse, quoted};

use super::{Cell, Place, Row, column::Field, values};
use crate::model::{Machine, Sighting};

pub struct Known<'a> {
    flavors: &'a [FlavorName],
    pub(super) registered: HashMap<&'a MachineId, &'a Machine>,
    tags: HashMap<&'a MachineId, &'a [String]>,
    /// By id, host name and MAC address, in lower case.
    names: HashMap<String, HashSet<&'a MachineId>>,
}

impl<'a> Known<'a> {
    pub fn new(
        flavors: &'a [FlavorName],
        machines: &'a [Machine],
        sightings: &'a [Sighting],
    ) -> Self {
        let mut known = Self {
            flavors,
            registered: HashMap::new(),
            tags: HashMap::new(),
            names: HashMap::new(),
        };
        for machine in machines {
            known.name(
                &machine.id,
                machine.macs.iter().map(AsRef::as_ref).chain([&*machine.hostname]),
            );
            known.registered.insert(&machine.id, machine);
        }
        for Sighting { id, hostname, macs, tags, .. } in sightings {
            known.name(id, macs.iter().map(AsRef::as_ref).chain([&**hostname]));
            known.tags.insert(id, tags);
        }
        // A retired machine's name, or its network card, may have gone to its successor.
        let is_retired =
            |id: &MachineId| known.registered.get(id).is_some_and(|it| it.is_retired());
        for ids in known.names.values_mut().filter(|ids| !ids.iter().all(|id| is_retired(id))) {
            ids.retain(|id| !is_retired(id));
        }
        known
    }

    fn name(&mut self, id: &'a MachineId, names: impl Iterator<Item = &'a str>) {
        for name in names.chain([id.as_str()]) {
            self.names.entry(name.to_lowercase()).or_default().insert(id);
        }
    }

    pub(super) fn is_retired(&self, id: &MachineId) -> bool {
        self.registered.get(id).is_some_and(|machine| machine.is_retired())
    }

    /// `None` for a row that names none at all. Every name that we know must be of the one machine.
    pub(super) fn machine_of(&self, row: &Row) -> Result<Option<MachineId>> {
        let names = names(row)?;
        let mut found =
            names.iter().filter_map(|(name, cell)| Some((self.names.get(name)?, *cell)));
        let id = match (row.filled(Field::MachineId).next(), found.clone().next(), names.first()) {
            (Some(cell), ..) => self.id(cell)?,
            (None, Some((ids, cell)), _) => match Vec::from_iter(ids)[..] {
                [&only] => only.clone(),
                _ => {
                    return Err(cell
                        .place
                        .invalid("fits several machines; add a machine_id column"));
                }
            },
            (None, None, Some((_, Cell { text, place, .. }))) => {
                let name = quoted(text);
                return Err(
                    place.invalid(format!("{name} is no machine that a survey of MAAS has found"))
                );
            }
            (None, None, None) => return Ok(None),
        };
        let is_others = |ids: &HashSet<&MachineId>| {
            !ids.contains(&id) && !ids.iter().all(|it| self.is_retired(it))
        };
        match found.find(|(ids, _)| is_others(ids)).filter(|_| !self.is_retired(&id)) {
            Some((ids, cell)) => {
                let other = Vec::from_iter(ids.iter().map(|id| id.as_str())).join(" and ");
                Err(cell.place.invalid(format!("belongs to {other}, and the row is of {id}")))
            }
            None => Ok(Some(id)),
        }
    }

    /// MAAS makes its ids in lower case.
    fn id(&self, Cell { text, place, .. }: &Cell) -> Result<MachineId> {
        let lower = text.to_lowercase();
        let known = self
            .names
            .get(&lower)
            .into_iter()
            .flatten()
            .find(|id| id.as_str().eq_ignore_ascii_case(text));
        known.map_or_else(|| parse(&place.to_string(), &lower), |&id| Ok(id.clone()))
    }

    pub(super) fn flavor(
        &self,
        id: &MachineId,
        given: Option<&Cell>,
        row: &Place,
    ) -> Result<FlavorName> {
        let named =
            |name: &str| self.flavors.iter().find(|it| it.as_str().eq_ignore_ascii_case(name));
        let choices = || Vec::from_iter(self.flavors.iter().map(FlavorName::as_str)).join(", ");
        if let Some(Cell { text, place, .. }) = given {
            let unknown =
                || format!("{} is unknown; the choices are [{}]", quoted(text), choices());
            return named(text).cloned().ok_or_else(|| place.invalid(unknown()));
        }
        let tags = self.tags.get(id);
        let tagged: Vec<_> =
            tags.into_iter().copied().flatten().filter_map(|tag| named(tag)).collect();
        match (self.registered.get(id), &tagged[..]) {
            (Some(machine), _) => Ok(machine.flavor.clone()),
            (None, &[only]) => Ok(only.clone()),
            (None, _) if tags.is_none() => {
                Err(row
                    .invalid(format!("no survey has found a machine {id}, and it has no flavor")))
            }
            (None, _) => {
                Err(row
                    .invalid(format!("{id} needs a flavor, or a tag in MAAS from [{}]", choices())))
            }
        }
    }
}

/// Each way to read a row's host names and MAC addresses.
fn names(row: &Row) -> Result<Vec<(String, &Cell)>> {
    let mut names = Vec::new();
    for cell in row.filled(Field::Hostname) {
        let name = cell.text.to_lowercase();
        names.extend(values::macs(cell).into_iter().flatten().map(|mac| (mac.into(), cell)));
        names.extend(name.split_once('.').map(|(host, _)| (host.to_owned(), cell)));
        names.push((name, cell));
    }
    for cell in row.filled(Field::MacAddress) {
        names.extend(values::macs(cell)?.into_iter().map(|mac| (mac.into(), cell)));
    }
    Ok(names)
}
