//! Brings directories, volumes and machines' places from a backup up to what Lustre and the
//! gateways show. Nothing here removes a file.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use domain::{OrderId, ProjectId, Scope, TenantId, VolumeId, time};
use reconcile::recovery::{Difference, Rehoming, sole_writer};
use store::hold::Gap;

use crate::{
    Config,
    drivers::{
        gateway::Gateways,
        lustre::{Lustre, Nodemap, output::Range},
    },
    inspect::Books,
    model::{
        Allowance, Duty, Exports, Guest, IbAddress, Mapping, NodemapName, Place, Volume, Wish,
    },
    store::Store,
};

pub struct Recovery {
    store: Store,
    lustre: Option<Lustre>,
    gateways: Option<Gateways>,
    grace: Duration,
    books: Books,
    /// Those that are named as we name them.
    nodemaps: Vec<(NodemapName, Nodemap)>,
    shown: Vec<Exports>,
    /// The paths on record that Lustre no longer has, with what each was.
    destroyed: Vec<(String, String)>,
    /// The paths of the volumes that Lustre has.
    volumes: Vec<String>,
}

/// A size that takes quota.
pub struct Allotment {
    pub order_id: OrderId,
    pub tenant_id: TenantId,
    /// `None` for the tenant's directory.
    pub volume: Option<(ProjectId, VolumeId)>,
    pub gb: u64,
}

impl Recovery {
    pub async fn compare(config: &Config) -> anyhow::Result<Self> {
        let (lustre, gateways) = crate::drivers::open(config)?;
        let store = Store::open(&config.database).await?;
        let books = Books::read(&store, &Scope::Platform).await?;
        let (mut nodemaps, mut destroyed, mut volumes) = (Vec::new(), Vec::new(), Vec::new());
        if let Some(lustre) = &lustre {
            volumes = lustre.volumes().await?;
            nodemaps.extend(lustre.overview().await?.nodemaps);
            nodemaps.retain(|(name, _)| name.is_derived());
            let directories = books.directories.iter().map(|it| &it.resource).filter_map(|it| {
                Some((&it.open_layout()?.plot, format!("the directory of {}", it.tenant_id)))
            });
            let recorded = books.volumes.iter().map(|it| &it.resource);
            let recorded = recorded.filter_map(|it| Some((it.exported_plot()?, name(it))));
            for (plot, subject) in directories.chain(recorded) {
                if !lustre.has(plot).await? {
                    destroyed.push((plot.path.clone(), subject));
                }
            }
        }
        let shown = match &gateways {
            Some(gateways) => gateways.read().await?,
            None => Vec::new(),
        };
        let grace = config.storage.grace;
        Ok(Self { store, lustre, gateways, grace, books, nodemaps, shown, destroyed, volumes })
    }

    pub fn differences(&self) -> Vec<Difference> {
        let nodemaps = self.unknown_nodemaps().map(|(name, nodemap)| {
            Difference::new(
                format!("nodemap {name}"),
                format!("No record accounts for it. It leads to {}.", nodemap.roots.join(", ")),
                "Take every machine out of it, and keep the files.",
            )
        });
        let exports = self.unknown_exports().into_iter().map(|path| {
            let (found, remedy) =
                ("No record accounts for it.", "Withdraw it, and keep the files.");
            Difference::new(format!("export {path}"), found, remedy)
        });
        let destroyed = self.destroyed.iter().map(|(path, subject)| {
            let remedy = "Keep its record, which has no files. Delete it again.";
            Difference::new(subject, format!("{path} is gone from Lustre."), remedy)
        });
        let deleted = self.deleted_volumes().map(|record| {
            let found = "It was deleted, which its owner may have undone since.";
            Difference::new(name(&record.resource), found, "Start its grace period again.")
        });
        let known = self.books.paths();
        let volumes = self.volumes.iter().filter(|path| !known.contains(path)).map(|path| {
            let remedy =
                "Keep the files, for you to move into a new volume. No deletion erases them.";
            let found = format!("No record accounts for it. {}", self.users_of(path));
            Difference::new(format!("volume {path}"), found, remedy)
        });
        nodemaps.chain(exports).chain(volumes).chain(destroyed).chain(deleted).collect()
    }

    pub async fn accept(&self, rehomings: &[Rehoming], gap: Gap) -> anyhow::Result<()> {
        let (store, claim) = (&self.store, sole_writer());
        if let Some(lustre) = &self.lustre {
            for (nodemap, range) in self.stray_ranges(lustre, rehomings) {
                lustre.evict(&claim, nodemap, range).await?;
            }
        }
        for rehoming in rehomings {
            self.remap(rehoming).await?;
        }
        for record in self.deleted_volumes() {
            let respite = |volume: &mut Volume| volume.destroy_at = Some(time::now() + self.grace);
            store.volumes.save(record.change(respite)).await?;
        }
        store.volumes.resume(gap).await?;
        store.directories.resume(gap).await?;
        if let Some(gateways) = &self.gateways {
            // The writer leaves a path that is not on record exported, to addresses that are reused.
            let (books, unknown) =
                (Books::read(store, &Scope::Platform).await?, self.unknown_exports());
            let own = books.paths().into_iter().chain(unknown).collect();
            gateways.write(&claim, &books.exports(), &own).await?;
            store.draw_ticket().await?;
        }
        Ok(store.schedule.hasten(Duty::Patrol.as_ref()).await?)
    }

    pub fn allotments(&self) -> Vec<Allotment> {
        let allot = |Allowance { order, gb, .. }: &Allowance, tenant_id: &TenantId, volume| {
            let (order_id, tenant_id) = (order.clone()?, tenant_id.clone());
            Some(Allotment { order_id, tenant_id, volume, gb: (*gb)? })
        };
        let directories = self.books.directories.iter().map(|it| &it.resource);
        let directories = directories.filter_map(|it| allot(&it.allowance, &it.tenant_id, None));
        let volumes = self.books.volumes.iter().map(|it| &it.resource).filter_map(|it| {
            let volume = (it.owner.project_id.clone(), it.volume_id.clone());
            allot(&it.allowance, &it.owner.tenant_id, Some(volume))
        });
        directories.chain(volumes).collect()
    }

    /// An adopted node's range is in place already, and taking it out first would stall its jobs.
    async fn remap(&self, rehoming: &Rehoming) -> store::Result<()> {
        let Rehoming { machine_id, generation, ib_address, home, .. } = rehoming;
        let guest = home.as_ref().map(|it| Guest { owner: it.owner.clone(), address: it.address });
        let tenant_id = guest.as_ref().map(|guest| guest.owner.tenant_id.clone());
        let address = ib_address.map(IbAddress);
        let mut directories = self.books.directories.iter().map(|it| &it.resource);
        let directory = directories.find(|it| Some(&it.tenant_id) == tenant_id.as_ref());
        let place = directory.and_then(|directory| {
            let nodemap = directory.open_layout()?.nodemap.clone();
            Some(Place { directory_id: directory.directory_id.clone(), nodemap, address: address? })
        });
        let wish = Wish { generation: *generation, address, tenant_id, guest };
        let mappings = &self.store.mappings;
        match (mappings.get(machine_id).await?, home) {
            (Some(known), Some(_)) => {
                let found = Mapping::found(machine_id.clone(), wish, place);
                mappings.save(known.change(|mapping| *mapping = found)).await
            }
            (None, Some(_)) => {
                mappings.create(Mapping::found(machine_id.clone(), wish, place)).await
            }
            (Some(known), None) if known.resource.wish.tenant_id.is_some() => {
                mappings.save(known.change(|mapping| mapping.pursue(wish))).await
            }
            (_, None) => Ok(()),
        }
    }

    /// A release takes a machine only out of the nodemaps on record, so `clean` rests on this.
    fn stray_ranges(&self, lustre: &Lustre, rehomings: &[Rehoming]) -> Vec<(&NodemapName, &Range)> {
        let homeless = rehomings.iter().filter(|it| it.home.is_none());
        let homeless = homeless.filter_map(|it| Some(lustre.range_of(IbAddress(it.ib_address?))));
        let homeless: HashSet<_> = homeless.collect();
        let ranges = self.nodemaps.iter();
        let ranges = ranges.flat_map(|(name, it)| it.ranges.iter().map(move |range| (name, range)));
        let unknown: HashSet<_> = self.unknown_nodemaps().map(|(name, _)| name).collect();
        ranges.filter(|(name, range)| unknown.contains(name) || homeless.contains(range)).collect()
    }

    fn unknown_nodemaps(&self) -> impl Iterator<Item = &(NodemapName, Nodemap)> {
        let layouts = self.books.directories.iter().filter_map(|it| it.resource.layout.as_ref());
        let known: HashSet<_> = layouts.map(|layout| &layout.nodemap).collect();
        self.nodemaps.iter().filter(move |(name, _)| !known.contains(name))
    }

    /// Of volumes, and of the directories behind unknown nodemaps. Any other is the site's own.
    fn unknown_exports(&self) -> BTreeSet<&String> {
        let roots: HashSet<_> = self.unknown_nodemaps().flat_map(|(_, it)| &it.roots).collect();
        let is_volume = |path: &str| self.lustre.as_ref().is_some_and(|it| it.is_volume(path));
        let known = self.books.paths();
        let shown = self.shown.iter().flat_map(|exports| exports.0.keys());
        shown.filter(|it| !known.contains(it) && (is_volume(it) || roots.contains(it))).collect()
    }

    /// All that is left to say whose a volume is.
    fn users_of(&self, path: &str) -> String {
        let rules = self.shown.iter().filter_map(|exports| exports.0.get(path));
        let clients: BTreeSet<_> = rules.flat_map(|rules| rules.keys()).collect();
        let guests = self.books.mappings.iter().filter_map(|it| it.resource.wish.guest.as_ref());
        let guests: HashMap<_, _> = guests.map(|it| (it.address.to_string(), &it.owner)).collect();
        let user = |client: &String| match guests.get(client) {
            Some(owner) => format!("{}/{}", owner.tenant_id, owner.project_id),
            None => client.clone(),
        };
        let users = Vec::from_iter(BTreeSet::from_iter(clients.into_iter().map(user)));
        match &users[..] {
            [] => "It is exported to nobody.".into(),
            users => format!("It is exported to {}.", users.join(", ")),
        }
    }

    fn deleted_volumes(&self) -> impl Iterator<Item = &reconcile::Record<Volume>> {
        let is_reprievable = |it: &Volume| it.destroy_at.is_some() && it.plot_in_use().is_some();
        self.books.volumes.iter().filter(move |record| is_reprievable(&record.resource))
    }
}

fn name(Volume { owner, name, .. }: &Volume) -> String {
    format!("volume {}/{}/{name}", owner.tenant_id, owner.project_id)
}
