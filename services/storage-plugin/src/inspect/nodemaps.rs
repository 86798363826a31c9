//! Nodemaps and their ranges.

use std::collections::{BTreeSet, HashMap, HashSet};

use proto::common::v1::{ForeignMember, IsolationLayer::Nodemap, Wall};

use super::{Books, Comparison};
use crate::{
    drivers::lustre::{Lustre, Overview, Verdict, output::Range},
    model::{Directory, Mapping, MappingPhase, Place},
};

const SAFE: &str = "nodemaps are active, and the default one is closed";

impl Comparison {
    pub fn add_nodemaps(&mut self, lustre: &Lustre, overview: &Overview, books: &Books) {
        let mappings = books.mappings.iter().map(|it| &it.resource).chain(&books.moved);
        let places = mappings.filter_map(|mapping| mapping.place.as_ref());
        let accounted: HashSet<_> =
            places.map(|it| (&it.nodemap, lustre.range_of(it.address))).collect();

        for record in &books.directories {
            let directory @ Directory { tenant_id, .. } = &record.resource;
            let Some(layout) = directory.open_layout() else { continue };
            let (subject, found) =
                (format!("nodemap {}", layout.nodemap), overview.nodemaps.get(&layout.nodemap));
            if books.has_changed(record) {
                self.of(tenant_id).walls.push(Wall::changing(Nodemap, subject));
                continue;
            }
            let actual = found.map(|it| it.settings.clone()).unwrap_or_default();
            let wall = Wall::compare(Nodemap, &subject, overview.settings_for(layout), actual);
            self.repairs.directories.extend(wall.has_drifted().then(|| record.clone()));
            self.of(tenant_id).walls.extend([wall, site_wall(&overview.site)]);

            let ranges = found.iter().flat_map(|it| &it.ranges);
            for range in ranges.filter(|&it| !accounted.contains(&(&layout.nodemap, it.clone()))) {
                let (layer, member) = (Nodemap.into(), format!("range {range}"));
                self.of(tenant_id).foreign_members.push(ForeignMember {
                    layer,
                    found_in: subject.clone(),
                    member,
                    project_ids: Vec::new(),
                });
                self.repairs.stray_ranges.push((layout.nodemap.clone(), range.clone()));
            }
        }
        self.add_side_doors(overview, books);
        self.add_machines(lustre, overview, books);
    }

    /// The hosts that reach a tenant's files in a way that is not ours to close.
    fn add_side_doors(&mut self, overview: &Overview, books: &Books) {
        let directories = books.directories.iter().map(|it| &it.resource).filter_map(|it| {
            let layout = it.open_layout()?;
            Some((
                &it.tenant_id,
                &layout.plot,
                Some(&layout.nodemap),
                "the tenant's directory".to_owned(),
                Vec::new(),
            ))
        });
        let volumes = books.volumes.iter().map(|it| &it.resource).filter_map(|it| {
            let name = format!("volume {}/{}", it.owner.project_id, it.name);
            Some((&it.owner.tenant_id, it.plot_in_use()?, None, name, it.audience()))
        });
        for (tenant_id, plot, own, found_in, project_ids) in directories.chain(volumes) {
            for (name, nodemap) in overview.leading_to(&plot.path) {
                let ranges = nodemap.ranges.iter().filter(|_| own != Some(name));
                let members = ranges.map(|range| format!("range {range}, through another nodemap"));
                let others =
                    (nodemap.other_ranges > 0).then(|| "a range that is not IPv4".to_owned());
                self.of(tenant_id).foreign_members.extend(members.chain(others).map(|member| {
                    ForeignMember {
                        layer: Nodemap.into(),
                        found_in: found_in.clone(),
                        member,
                        project_ids: project_ids.clone(),
                    }
                }));
            }
        }
    }

    fn add_machines(&mut self, lustre: &Lustre, overview: &Overview, books: &Books) {
        let ranges = || {
            overview
                .nodemaps
                .iter()
                .flat_map(|(name, it)| it.ranges.iter().map(move |range| (range, name)))
        };
        let exact: HashMap<_, _> = ranges().collect();
        let holder = |own: &Range| {
            exact.get(own).copied().or_else(|| Some(ranges().find(|it| it.0.covers(own))?.1))
        };

        for record in &books.mappings {
            let Mapping { machine_id, wish, phase, place, .. } = &record.resource;
            let (Some(tenant_id), Some(Place { nodemap, address, .. })) = (&wish.tenant_id, place)
            else {
                continue;
            };
            let wall = if *phase == MappingPhase::Mapped && !books.has_changed(record) {
                let range = lustre.range_of(*address);
                let line = |found| match found == nodemap {
                    true => format!("{range} in nodemap {nodemap}"),
                    false => format!("{range} in a foreign nodemap"),
                };
                Wall::compare(
                    Nodemap,
                    machine_id,
                    [line(nodemap)].into(),
                    holder(&range).map(line).into_iter().collect(),
                )
            } else {
                Wall::changing(Nodemap, machine_id)
            };
            self.repairs.mappings.extend(wall.has_drifted().then(|| record.clone()));
            self.of(tenant_id).machines.push(wall);
        }
    }
}

fn site_wall(site: &Verdict) -> Wall {
    let actual = match site {
        Verdict::Holds => SAFE,
        Verdict::NotYet(flaw) => flaw,
    };
    Wall::compare(
        Nodemap,
        "the file system",
        BTreeSet::from([SAFE.into()]),
        BTreeSet::from([actual.into()]),
    )
}
