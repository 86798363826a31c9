//! GUIDs, MAC addresses and switch ports, as people write them.

use std::collections::BTreeMap;

use domain::{MacAddress, Port, PortGuid, Result, quoted};

use super::{Cell, Place, Row, column::Field};
use crate::model::{Cabling, Topology};

/// A breakout cable splits a port in eight at most. A larger third number is a date's year.
const MAX_LANE: u16 = 8;

pub fn guids(cell: &Cell) -> Result<Vec<PortGuid>> {
    hexadecimal(cell, 16)
}

pub fn macs(cell: &Cell) -> Result<Vec<MacAddress>> {
    hexadecimal(cell, 12)
}

fn hexadecimal<T: std::str::FromStr<Err: ToString>>(cell: &Cell, digits: usize) -> Result<Vec<T>> {
    // Spaces may part the groups of one value, as well as one value from the next.
    if let Ok(only) = cell.text.replace([' ', '-'], "").parse() {
        return Ok(vec![only]);
    }
    if let Some(number) = cell.text.split([' ', ';', '|', '\n']).find(|it| is_rounded(it, digits)) {
        return Err(cell.place.invalid(format!(
            "a spreadsheet has turned this into the number {}, and digits are lost; format the \
             column as text and enter it again",
            quoted(number)
        )));
    }
    let parse = |word: &str| {
        word.replace('-', "").parse().map_err(|problem: T::Err| {
            let shortened = word.len() < digits && word.bytes().all(|it| it.is_ascii_digit());
            let hint =
                if shortened { "; a spreadsheet may have dropped its leading zeros" } else { "" };
            cell.place.invalid(problem.to_string() + hint)
        })
    };
    words(&cell.text).map(parse).collect()
}

/// A rack's name and the like. Two spellings of one would split it in two.
pub fn label(Cell { text, place, .. }: &Cell) -> Result<String> {
    const MONTHS: &str = "jan feb mar apr may jun jul aug sep oct nov dec";
    let label = Topology::parse_label(&place.to_string(), text)?;
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let is_month = |text: &str| MONTHS.split(' ').any(|month| month == text);
    let is_date = label.split_once('-').is_some_and(|(one, other)| {
        is_digits(one) && is_month(other) || is_month(one) && is_digits(other)
    });
    let is_error =
        label == "nan" || label == "#n/a" || label.starts_with('#') && label.ends_with(['!', '?']);
    if is_date || is_error || label.contains('+') && is_rounded(&label, 0) {
        return Err(place.invalid(format!(
            "a spreadsheet has turned this into {}; enter it again as text",
            quoted(text)
        )));
    }
    Ok(label.strip_suffix(".0").filter(|whole| is_digits(whole)).unwrap_or(&label).to_owned())
}

/// Such as `2.48E+15` or `2,48E+15`.
fn is_rounded(word: &str, digits: usize) -> bool {
    let is_number = word.replace(',', ".").parse::<f64>().is_ok();
    is_number && word.contains(['e', 'E']) && (word.contains('+') || word.len() < digits)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| it.is_whitespace() || ",;|".contains(it)).filter(|it| !it.is_empty())
}

/// The columns that are numbered alike. `None` where there is no such column.
#[derive(Default)]
struct Group<'a> {
    switches: Option<Vec<(String, &'a Place)>>,
    ports: Option<Vec<(String, &'a Place)>>,
}

/// Pairs each of a row's switches with its ports.
pub fn ports(row: &Row) -> Result<Vec<(Port, Place)>> {
    let mut groups: BTreeMap<&str, Group> = BTreeMap::new();
    for cell in row.all(Field::Switch).chain(row.all(Field::Ports)) {
        groups.entry(&cell.column.group).or_default().add(cell)?;
    }
    // `Leaf A, Leaf B, Port` and `Switch, Port 1, Port 2` share the column without a number.
    let is_half = |group: &Group| group.switches.is_none() || group.ports.is_none();
    let lends = groups.iter().any(|(name, group)| !name.is_empty() && is_half(group));
    let shared = (lends && groups.get("").is_some_and(is_half)).then(|| groups.remove(""));
    let shared = shared.flatten().unwrap_or_default();

    let mut cabled = Vec::new();
    for group in groups.values() {
        let switches = group.switches.as_ref().or(shared.switches.as_ref());
        let ports = group.ports.as_ref().or(shared.ports.as_ref());
        let is_unused = [&group.switches, &group.ports].into_iter().flatten().all(Vec::is_empty);
        if !is_unused {
            cabled.extend(pair(switches.map_or(&[], |it| it), ports.map_or(&[], |it| it))?);
        }
        // A shared column multiplies the others.
        if cabled.len() > Cabling::MAX_PORTS {
            return Err(Cabling::wrong_size(&row.place.to_string()));
        }
    }
    match shared.switches.iter().chain(&shared.ports).flatten().next() {
        Some((name, place)) if cabled.is_empty() => Err(unpaired(name, place)),
        _ => Ok(cabled),
    }
}

impl<'a> Group<'a> {
    /// A cell of ports may name their switches too, as in `FDO1:Eth1/5 FDO2:Eth1/5`.
    fn add(&mut self, cell: &'a Cell) -> Result<()> {
        let is_switch = cell.column.field == Field::Switch;
        if is_switch { &mut self.switches } else { &mut self.ports }.get_or_insert_default();
        let text = cell.text.replace(':', " ");
        let mut words = words(&text).peekable();
        while let Some(word) = words.next() {
            let mut word = word.to_owned();
            if !is_switch && kind(&word).is_some() {
                word += words.next().unwrap_or_default();
            }
            let (list, name) = match port_name(&word).filter(|_| !is_switch || word.contains('/')) {
                Some(name) => (&mut self.ports, name),
                // Serial numbers are in capitals, and NDFC knows them in no other case.
                None if is_switch || words.peek().is_some() => {
                    (&mut self.switches, word.to_ascii_uppercase())
                }
                None => {
                    let problem = "is not a port like Ethernet1/5, Eth1/5 or Po5";
                    return Err(cell.place.invalid(format!("{} {problem}", quoted(&word))));
                }
            };
            list.get_or_insert_default().push((name, &cell.place));
        }
        Ok(())
    }
}

fn pair(switches: &[(String, &Place)], ports: &[(String, &Place)]) -> Result<Vec<(Port, Place)>> {
    let count = match (switches, ports) {
        ([], []) => 0,
        ([(name, place), ..], []) | ([], [(name, place), ..]) => return Err(unpaired(name, place)),
        ([_], _) | (_, [_]) => switches.len().max(ports.len()),
        _ if switches.len() == ports.len() => ports.len(),
        (_, [(_, place), ..]) => {
            let (switches, ports) = (switches.len(), ports.len());
            return Err(
                place.invalid(format!("{ports} ports cannot be paired with {switches} switches"))
            );
        }
    };
    let pairs = switches.iter().cycle().zip(ports.iter().cycle()).take(count);
    pairs
        .map(|((switch, switch_place), (name, place))| {
            // The port's name is already in NDFC's spelling, so only the switch can be at fault.
            Ok((Port::parse(&switch_place.to_string(), switch, name)?, Place::clone(place)))
        })
        .collect()
}

fn unpaired(name: &str, place: &Place) -> domain::Error {
    place.invalid(format!("{} is half a link, which needs both a switch and a port", quoted(name)))
}

fn kind(prefix: &str) -> Option<&'static str> {
    match &*prefix.to_ascii_lowercase() {
        "e" | "et" | "eth" | "ethernet" => Some("Ethernet"),
        "po" | "portchannel" | "port-channel" => Some("Port-channel"),
        _ => None,
    }
}

/// NDFC's spelling of a port.
fn port_name(word: &str) -> Option<String> {
    let (prefix, numbers) = word.split_at(word.find(|it: char| it.is_ascii_digit())?);
    let kind = if prefix.is_empty() { "Ethernet" } else { kind(prefix)? };
    let parts: Vec<u16> = numbers.split('/').map(|it| it.parse().ok()).collect::<Option<_>>()?;
    match (kind, &parts[..]) {
        ("Port-channel", [number]) => Some(format!("{kind}{number}")),
        ("Ethernet", [slot, port]) => Some(format!("{kind}{slot}/{port}")),
        ("Ethernet", [slot, port, lane]) if !prefix.is_empty() || *lane <= MAX_LANE => {
            Some(format!("{kind}{slot}/{port}/{lane}"))
        }
        _ => None,
    }
}
