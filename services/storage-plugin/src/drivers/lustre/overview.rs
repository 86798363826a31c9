//! Every nodemap at once, as the metadata server enforces it.

use std::collections::{BTreeMap, BTreeSet};

use domain::Result;
use futures::future::try_join_all;

use super::{
    Lustre, Verdict,
    nodemap::PROPERTIES,
    output::{Fileset, Range, by_nodemap},
};
use crate::model::{Layout, NodemapName, overlap};

pub struct Overview {
    pub site: Verdict,
    pub nodemaps: BTreeMap<NodemapName, Nodemap>,
    /// The properties that this release has, as a tenant's nodemap should show them.
    properties: BTreeSet<String>,
}

#[derive(Default)]
pub struct Nodemap {
    /// Its fileset and properties, a line each.
    pub settings: BTreeSet<String>,
    pub ranges: Vec<Range>,
    /// How many more it has, of a kind that we never write.
    pub other_ranges: usize,
    /// What its hosts can mount, as paths on the client host. Empty for an administrative one.
    pub roots: Vec<String>,
}

impl Overview {
    /// The nodemaps that have hosts, and lead them to `path` or into it.
    pub fn leading_to<'a>(
        &'a self,
        path: &'a str,
    ) -> impl Iterator<Item = (&'a NodemapName, &'a Nodemap)> {
        let has_hosts = |it: &Nodemap| it.ranges.len() + it.other_ranges > 0;
        self.nodemaps
            .iter()
            .filter(move |(_, it)| has_hosts(it) && it.roots.iter().any(|root| overlap(root, path)))
    }

    pub fn settings_for(&self, layout: &Layout) -> BTreeSet<String> {
        self.properties.iter().cloned().chain([format!("fileset={}", layout.fileset)]).collect()
    }
}

impl Lustre {
    /// Takes the same few commands, however many tenants there are.
    pub async fn overview(&self) -> Result<Overview> {
        let fields = PROPERTIES.iter().map(|it| it.shown_as).chain(["fileset", "ranges"]);
        let read = |field| async move {
            let printed =
                self.mds.find(&["lctl", "get_param", &format!("nodemap.*.{field}")]).await?;
            Ok::<_, domain::Error>(printed.map(|printed| (field, printed)))
        };
        let (site, printed) = tokio::try_join!(self.check_site(), try_join_all(fields.map(read)))?;
        let printed: BTreeMap<_, _> = printed.into_iter().flatten().collect();

        let mut nodemaps = BTreeMap::<_, Nodemap>::new();
        for (&field, printed) in &printed {
            for (name, value) in by_nodemap(printed) {
                let Some(name) = NodemapName::reported(name) else { continue };
                let nodemap = nodemaps.entry(name).or_default();
                match field {
                    "ranges" => (nodemap.ranges, nodemap.other_ranges) = Range::parse_some(&value),
                    "fileset" => {
                        let filesets = Fileset::all(&value);
                        nodemap.settings.extend(filesets.iter().map(|it| format!("fileset={it}")));
                        nodemap.roots = filesets.iter().map(|it| self.mounted(it)).collect();
                        nodemap.roots.extend(filesets.is_empty().then(|| self.mounted("")));
                    }
                    _ => drop(nodemap.settings.insert(format!("{field}={}", value.trim()))),
                }
            }
        }
        let is_admin =
            |name: &NodemapName| self.settings.admin_nodemaps.iter().any(|it| it == name.as_str());
        nodemaps.iter_mut().filter(|(name, _)| is_admin(name)).for_each(|(_, it)| it.roots.clear());
        let known = PROPERTIES.iter().filter(|it| printed.contains_key(it.shown_as));
        let properties = known.map(|it| format!("{}={}", it.shown_as, it.value)).collect();
        Ok(Overview { site, nodemaps, properties })
    }
}
