//! From rows to machines. Rows that name one machine add up, and what they leave blank stays as it
//! is registered.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, hash_map::Entry};

use domain::{Error, MacAddress, MachineId, Result, parse};

use super::{Cell, Known, Place, Row, Sheet, column::Field, values};
use crate::model::{Cabling, Details, Topology};

pub struct Merged {
    pub machines: Vec<Details>,
    /// Their rows were passed over.
    pub retired: BTreeSet<MachineId>,
    /// Where each of [`Cabling::parts`] stands, unless the sheet left it as it was.
    pub places: HashMap<String, Place>,
}

/// What the rows have said of one machine.
struct Draft<'a> {
    first_row: &'a Row,
    cabling: Cabling,
    first_mac: Option<MacAddress>,
    macs: HashSet<MacAddress>,
    single: HashMap<Field, &'a Cell>,
}

const MAX_MACHINES: usize = 5000;

/// A machine has one of each.
const SINGLE: [Field; 6] = [
    Field::Flavor,
    Field::IbAddress,
    Field::Rack,
    Field::IbSwitch,
    Field::NvlinkDomain,
    Field::Bmc,
];

impl Sheet {
    pub fn merge(&self, known: &Known) -> Result<Merged> {
        let (mut drafts, mut places) = (BTreeMap::new(), HashMap::new());
        let (mut retired, mut above) = (BTreeSet::new(), None);
        for row in &self.rows {
            let id = known.machine_of(row)?.map_or_else(|| continued(row, above), Ok)?;
            above = Some(id.clone());
            if known.is_retired(&id) {
                retired.insert(id);
                continue;
            }
            for (part, place) in drafts.entry(id).or_insert_with(|| Draft::at(row)).add(row)? {
                match places.entry(part) {
                    Entry::Vacant(vacant) => drop(vacant.insert(place)),
                    Entry::Occupied(first) => {
                        return Err(place.invalid(format!(
                            "{} is also at {}",
                            first.key(),
                            first.get()
                        )));
                    }
                }
            }
            if drafts.len() > MAX_MACHINES {
                let problem = format!("has more than {MAX_MACHINES} machines; split it");
                return Err(Error::invalid("sheet", problem));
            }
        }
        let machines = drafts.into_iter().map(|(id, draft)| draft.complete(id, known));
        Ok(Merged { machines: machines.collect::<Result<_>>()?, retired, places })
    }
}

/// A sheet with a row for each cable may name the machine once. Anywhere else, a guess would put
/// a tenant's VLANs on another device's port.
fn continued(row: &Row, above: Option<MachineId>) -> Result<MachineId> {
    let is_one_cable = row.disowned.is_none() && row.all(Field::Ports).count() <= 1;
    let place = row.disowned.as_ref().unwrap_or(&row.place);
    above.filter(|_| is_one_cable).ok_or_else(|| place.invalid("names no machine"))
}

impl<'a> Draft<'a> {
    fn at(first_row: &'a Row) -> Self {
        Self {
            first_row,
            cabling: Cabling::default(),
            first_mac: None,
            macs: HashSet::new(),
            single: HashMap::new(),
        }
    }

    /// Returns each part that the row brings, which nothing else may have.
    fn add(&mut self, row: &'a Row) -> Result<Vec<(String, Place)>> {
        let (mut cables, mut parts) = (Vec::new(), Vec::new());
        for (port, place) in values::ports(row)? {
            cables.push((Cabling { ports: vec![port], ..Cabling::default() }, place));
        }
        for cell in row.filled(Field::IbGuids) {
            cables.push((
                Cabling { ib_guids: values::guids(cell)?, ..Cabling::default() },
                cell.place.clone(),
            ));
        }
        for cell in row.filled(Field::MacAddress) {
            for mac in values::macs(cell)? {
                if self.macs.insert(mac.clone()) {
                    parts.push((format!("MAC address {mac}"), cell.place.clone()));
                    self.first_mac.get_or_insert(mac);
                }
            }
        }
        for cell @ Cell { column, text, place } in SINGLE.into_iter().flat_map(|it| row.filled(it))
        {
            match (self.single.insert(column.field, cell), column.field) {
                (Some(earlier), _) if !earlier.text.eq_ignore_ascii_case(text) => {
                    return Err(place
                        .invalid(format!("differs from the same machine's at {}", earlier.place)));
                }
                (None, Field::IbAddress) => {
                    let ib_address = Some(parse(&place.to_string(), text)?);
                    cables.push((Cabling { ib_address, ..Cabling::default() }, place.clone()));
                }
                (None, Field::Bmc) => {
                    parts.push((
                        format!("BMC {}", Details::parse_bmc(&place.to_string(), text)?),
                        place.clone(),
                    ));
                }
                _ => {}
            }
        }
        for (more, place) in cables {
            parts.extend(more.parts().map(|part| (part, place.clone())));
            self.cabling.ports.extend(more.ports);
            self.cabling.ib_guids.extend(more.ib_guids);
            self.cabling.ib_address = self.cabling.ib_address.or(more.ib_address);
        }
        if self.cabling.is_too_large() {
            return Err(Cabling::wrong_size(&self.first_row.place.to_string()));
        }
        Ok(parts)
    }

    fn complete(self, id: MachineId, known: &Known) -> Result<Details> {
        let (Self { first_row, cabling, first_mac, single, .. }, old) =
            (self, known.registered.get(&id));
        let given = |field| single.get(&field).copied();
        let flavor = known.flavor(&id, given(Field::Flavor), &first_row.place)?;
        let (old_cabling, old_topology) =
            old.map(|it| (it.cabling.clone(), it.topology.clone())).unwrap_or_default();
        let cabling = Cabling {
            ports: whole(first_row, Field::Ports, cabling.ports, old_cabling.ports)?,
            ib_guids: whole(first_row, Field::IbGuids, cabling.ib_guids, old_cabling.ib_guids)?,
            ib_address: cabling.ib_address.or(old_cabling.ib_address),
        };
        let label = |field, old| given(field).map_or(Ok(old), values::label);
        let bmc = given(Field::Bmc).map(|it| Details::parse_bmc(&it.place.to_string(), &it.text));
        Ok(Details {
            id,
            flavor,
            cabling: cabling.checked(&first_row.place.to_string())?,
            topology: Topology {
                ib_switch: label(Field::IbSwitch, old_topology.ib_switch)?,
                rack: label(Field::Rack, old_topology.rack)?,
                nvlink_domain: label(Field::NvlinkDomain, old_topology.nvlink_domain)?,
            },
            mac_address: first_mac.or_else(|| old?.mac_address.clone()),
            bmc: bmc.transpose()?.or_else(|| old?.bmc.clone()),
        })
    }
}

/// A list is replaced as a whole. A blank among its cells could mean to keep an item, or to drop it.
fn whole<T>(row: &Row, field: Field, new: Vec<T>, old: Vec<T>) -> Result<Vec<T>> {
    match row.all(field).find(|cell| cell.text.is_empty()) {
        _ if new.is_empty() => Ok(old),
        Some(blank) if new.len() < old.len() => Err(blank.place.invalid(format!(
            "is blank, and the machine has {}; give them all, or leave them all blank",
            old.len()
        ))),
        _ => Ok(new),
    }
}
