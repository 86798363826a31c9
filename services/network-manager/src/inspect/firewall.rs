//! Each link's objects in the firewall's running configuration.

use std::collections::BTreeSet;

use proto::common::v1::{IsolationLayer::Firewall, Wall};

use super::{Books, Comparison};
use crate::{
    config::PanosConfig,
    drivers::panos::Shelves,
    firewall::{Design, Linked},
    model::Link,
};

const FIRST: &str = "no foreign rule allows first";

pub(super) fn compare(
    running: &Shelves,
    config: &PanosConfig,
    books: &Books,
    out: &mut Comparison,
) {
    for (network, _, at_rest) in books.plans() {
        let Some(linked) = Linked::of(network) else { continue };
        let subject = format!("the link to VPC {}", linked.vpc.id);
        let (design, link) = (Design::new(config, linked), network.link.as_ref());
        let wall = if at_rest && link.is_some_and(Link::is_settled) {
            let (expected, actual) = describe(&design, running);
            let wall = Wall::compare(Firewall, subject, expected, actual);
            out.repairs.links.extend(wall.has_drifted().then(|| network.id.clone()));
            wall
        } else if design.present_rules(running).next().is_some() && design.is_overruled(running) {
            // A change that the firewall refuses can stay pending for ever.
            out.repairs.overruled.insert(network.id.clone());
            Wall::compare(Firewall, subject, [FIRST.to_owned()].into(), BTreeSet::new())
        } else {
            Wall::changing(Firewall, subject)
        };
        out.add_wall(Some(&network.tenant_id), wall.of_projects(network.audience()));
    }
}

fn describe(design: &Design, running: &Shelves) -> (BTreeSet<String>, BTreeSet<String>) {
    let (mut expected, mut actual) = (BTreeSet::new(), BTreeSet::new());
    for (shelf, wanted) in design.objects.iter() {
        let line = format!("{shelf} {}", wanted.key());
        actual.extend(running.get(shelf, wanted.key()).map(|found| {
            if found.means_the_same(wanted) { line.clone() } else { format!("{line}, altered") }
        }));
        expected.insert(line);
    }
    actual.extend(design.leftovers(running).map(|(shelf, key)| format!("{shelf} {key}")));
    for (line, holds) in [
        ("the rules in their order", design.is_in_order(running)),
        (FIRST, !design.is_overruled(running)),
    ] {
        expected.insert(line.to_owned());
        actual.extend(holds.then(|| line.to_owned()));
    }
    (expected, actual)
}
