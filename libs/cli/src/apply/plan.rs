//! The difference between a file and what there is. Nothing here calls the API.

mod clusters;
mod networks;
mod nodes;
mod volumes;

use std::collections::BTreeMap;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;
use serde_saphyr::{Location, Spanned};

use super::{
    action::{Action, Place, Underway},
    file::File,
    holdings::Holdings,
};
use crate::{
    commands::node::only_image,
    failure::Failure,
    output::{self, Column, Format, Tone},
    price::Basket,
    resource::{Resource, pick, some_of},
};

/// The label that names the file which owns a node or a cluster.
const OWNER: &str = "gpuaas/apply";
/// The label with a digest of the settings that the API does not show again.
const SETTINGS: &str = "gpuaas/settings";

type Labels = BTreeMap<String, String>;

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub basket: Basket,
    /// What an earlier run began.
    pub underway: Underway,
    notes: Vec<String>,
}

pub struct Step {
    pub action: Action,
    pub name: String,
    detail: String,
    /// `None` for what the file no longer has.
    pub at: Option<Location>,
}

struct Planner<'a> {
    file: &'a File,
    held: &'a Holdings,
    prune: bool,
    plan: Plan,
}

impl Plan {
    pub fn make(file: &File, held: &Holdings, prune: bool) -> Result<Self> {
        let mut planner = Planner { file, held, prune, plan: Self::default() };
        planner.networks()?;
        planner.volumes();
        planner.nodes()?;
        planner.clusters()?;
        planner.plan.steps.sort_by_key(|step| step.action.stage());
        Ok(planner.plan)
    }

    pub fn show(&self, format: Format) -> Result<()> {
        const COLUMNS: &[Column] = &[
            Column::text("ACTION", "action"),
            Column::text("KIND", "kind"),
            Column::text("NAME", "name"),
            Column::text("DETAIL", "detail"),
        ];

        let row = |Step { action, name, detail, .. }: &Step| {
            let (action, kind) = action.words();
            json!({ "action": action, "kind": kind, "name": name, "detail": detail })
        };
        if self.steps.is_empty() && format == Format::Table {
            output::note("There is nothing to change.");
        } else {
            format.list(COLUMNS, &Vec::from_iter(self.steps.iter().map(row)))?;
        }
        self.notes.iter().for_each(|note| output::tell(Tone::Busy, "Note:", note));
        Ok(())
    }
}

impl Planner<'_> {
    fn step<T>(&mut self, at: &Spanned<T>, name: &str, action: Action, detail: String) {
        self.plan.steps.push(Step {
            action,
            name: name.to_owned(),
            detail,
            at: Some(at.referenced),
        });
    }

    /// For what the file owns and no longer names.
    fn leftover(&mut self, name: &str, action: Action, detail: String) {
        if self.prune {
            self.plan.steps.push(Step { action, name: name.to_owned(), detail, at: None });
        } else {
            let (verb, kind) = action.words();
            self.plan.notes.push(format!(
                "the file has no {kind} {name}, which bears its name; --prune would {verb} that"
            ));
        }
    }

    fn owns(&self, labels: &Labels) -> bool {
        labels.get(OWNER) == Some(&self.file.wanted.name.0)
    }

    /// `hidden` are the settings that count only when something is made.
    fn labels(&self, own: &BTreeMap<String, Spanned<String>>, hidden: &[&str]) -> Labels {
        let mut labels =
            Labels::from_iter(own.iter().map(|(key, it)| (key.clone(), it.value.clone())));
        let settings = fingerprint(&json!([labels, hidden]).to_string().into_bytes());
        labels.insert(SETTINGS.to_owned(), settings);
        labels.insert(OWNER.to_owned(), self.file.wanted.name.0.clone());
        labels
    }

    fn flavor(&self, named: &Spanned<String>) -> Result<String, Failure> {
        let offered = Vec::from_iter(self.held.flavors.iter().map(|it| it.name.as_str()));
        let flavor = named.value.to_lowercase();
        if offered.contains(&flavor.as_str()) {
            return Ok(flavor);
        }
        Err(self.file.mistake(named, format!("the flavor must be {}", some_of(&offered))))
    }

    fn image<T>(
        &self,
        entry: &Spanned<T>,
        named: Option<&Spanned<String>>,
    ) -> Result<String, Failure> {
        let images = &self.held.images;
        let Some(named) = named else {
            return only_image(images).map_err(|why| self.file.mistake(entry, why));
        };
        let (offered, image) =
            (images.iter().map(|it| it.name.as_str()), named.value.to_lowercase());
        let offered = Vec::from_iter(offered);
        if offered.contains(&image.split_once('@').map_or(&image, |(name, _)| name)) {
            return Ok(image);
        }
        Err(self.file.mistake(named, format!("the image must be {}", some_of(&offered))))
    }

    fn place(&self, network: Option<&Spanned<String>>) -> Result<Place, Failure> {
        let Some(named) = network else { return Ok(Place::Default) };
        let (name, held) = (&named.value, &self.held.networks);
        let is_in_file = self.file.wanted.networks.iter().any(|it| it.name.value.as_str() == name);
        if is_in_file && held.iter().all(|it| it.vpc_id != *name) {
            return Ok(Place::New(name.clone()));
        }
        let found = pick(held, name).map_err(|why| self.file.mistake(named, why))?;
        Ok(Place::Existing(found.id().to_owned()))
    }

    fn is_in(&self, place: &Place, network_id: &str) -> bool {
        match place {
            Place::Default => {
                self.held.networks.iter().all(|it| it.is_default || it.id() != network_id)
            }
            Place::Existing(id) => id == network_id,
            Place::New(_) => false,
        }
    }

    /// Making it anew would erase its disks, which an edit of one line should never do.
    fn unchangeable<T>(&self, at: &Spanned<T>, what: &str) -> Failure {
        let mistake =
            self.file.mistake(at, format!("it exists with another {what}, which cannot change"));
        mistake.next("give the entry a new name, and add --prune to remove the old one")
    }
}

fn texts(entries: &[Spanned<String>]) -> Vec<String> {
    entries.iter().map(|it| it.value.clone()).collect()
}

fn text(entry: Option<&Spanned<String>>) -> &str {
    entry.map_or("", |it| &it.value)
}

/// The same wish, made while the same things existed, is the same request. So a run cannot repeat
/// an order of an earlier run that the API has accepted, and does not list yet.
pub fn idempotency_key<R: Resource>(request: &impl prost::Message, forerunners: &[&R]) -> String {
    let mut seed = request.encode_length_delimited_to_vec();
    seed.extend(forerunners.iter().flat_map(|it| it.id().bytes()));
    format!("apply-{}", fingerprint(&seed))
}

fn fingerprint(bytes: &[u8]) -> String {
    hex::encode(&digest(&SHA256, bytes).as_ref()[..16])
}
