//! The gateways' exports.

use std::collections::{BTreeSet, HashSet};

use domain::TenantId;
use proto::common::v1::{ForeignMember, IsolationLayer::Nfs, Wall};

use super::{Books, Comparison};
use crate::model::{Access, DirectoryPhase, Exports, Mapping, Plot, Rule, VolumePhase, overlap};

struct Sides<'a> {
    wanted: Exports,
    /// By each gateway.
    shown: &'a [Exports],
    /// The clients that are coming or going, each with the tenant whose exports may list it.
    moving: HashSet<(&'a TenantId, String)>,
}

impl Comparison {
    pub fn add_exports(&mut self, shown: &[Exports], books: &Books) {
        let is_served =
            |it: &Mapping| it.is_settled() && it.ticket.is_none_or(|ticket| ticket <= books.served);
        let moving =
            books.mappings.iter().filter(|it| books.has_changed(it) || !is_served(&it.resource));
        let guests = moving
            .map(|it| &it.resource)
            .chain(&books.moved)
            .flat_map(|it| it.wish.guest.iter().chain(&it.former));
        let moving =
            guests.map(|guest| (&guest.owner.tenant_id, guest.address.to_string())).collect();
        let sides = Sides { wanted: books.exports(), shown, moving };

        for record in &books.directories {
            let (directory, subject) = (&record.resource, "the export of the tenant's directory");
            let Some(layout) = directory.open_layout() else { continue };
            let is_at_rest =
                directory.phase == DirectoryPhase::Active && !books.has_changed(record);
            // One that we do not export has no such wall, but someone else may still export it.
            let wall = self.compare_export(
                &sides,
                &directory.tenant_id,
                &layout.plot,
                Wall::changing(Nfs, subject),
                is_at_rest,
            );
            self.of(&directory.tenant_id).walls.extend(directory.nfs.then_some(wall));
        }
        for record in &books.volumes {
            let (volume, owner) = (&record.resource, &record.resource.owner);
            let Some(plot) = volume.plot_in_use() else { continue };
            let is_at_rest = matches!(volume.phase, VolumePhase::Active | VolumePhase::Withdrawn)
                && !books.has_changed(record);
            let subject = format!("the export of volume {}/{}", owner.project_id, volume.name);
            let blank = Wall::changing(Nfs, subject).of_projects(volume.audience());
            let wall = self.compare_export(&sides, &owner.tenant_id, plot, blank, is_at_rest);
            self.of(&owner.tenant_id).walls.push(wall);
        }
    }

    fn compare_export(
        &mut self,
        sides: &Sides,
        tenant_id: &TenantId,
        plot: &Plot,
        changing: Wall,
        is_at_rest: bool,
    ) -> Wall {
        if !is_at_rest {
            return changing;
        }
        let Wall { subject, project_ids, .. } = &changing;
        let is_settled = |client: &String| !sides.moving.contains(&(tenant_id, client.clone()));
        let wanted = sides.wanted.0.get(&plot.path);
        let rules = wanted.into_iter().flatten().filter(|(client, _)| is_settled(client));
        let expected: BTreeSet<_> = rules.map(|(client, rule)| line(client, rule, plot)).collect();

        let (mut strays, mut walls) = (BTreeSet::new(), Vec::new());
        for gateway in sides.shown {
            let mut actual = BTreeSet::new();
            // An export above it or within it leads to its files too.
            for (path, rules) in gateway.0.iter().filter(|(path, _)| overlap(path, &plot.path)) {
                for (client, rule) in rules {
                    if *path != plot.path {
                        strays.insert(format!("client {client}, through {path}"));
                    } else if is_settled(client) && wanted.is_some_and(|it| it.contains_key(client))
                    {
                        actual.insert(line(client, rule, plot));
                    } else if is_settled(client) {
                        strays.insert(format!("client {client}"));
                    }
                }
            }
            walls.push(Wall::compare(Nfs, subject, expected.clone(), actual));
        }
        let worst = walls.into_iter().max_by_key(Wall::verdict).unwrap_or_default();
        self.repairs.exports |= worst.has_drifted() || !strays.is_empty();
        let stray = |member| ForeignMember {
            layer: Nfs.into(),
            found_in: subject.clone(),
            member,
            project_ids: project_ids.clone(),
        };
        self.of(tenant_id).foreign_members.extend(strays.into_iter().map(stray));
        worst.of_projects(changing.project_ids)
    }
}

fn line(client: &str, rule: &Rule, plot: &Plot) -> String {
    let access = if rule.access == Access::ReadOnly { "read-only" } else { "read-write" };
    let is_sound = rule.confined && rule.fsid == Some(plot.project.0);
    format!("{client} {access}{}", if is_sound { "" } else { " with altered options" })
}
