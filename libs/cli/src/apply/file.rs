//! The file, and the mistakes that can be found in it without asking the API.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    path::Path,
    str::FromStr,
};

use anyhow::{Result, bail};
use domain::{ProjectId, TenantId, VolumeName, VpcId};
use ipnet::Ipv4Net;
use proto::orchestrator::v1::ClusterKind;
use serde::Deserialize;
use serde_saphyr::{Location, Spanned};

use crate::{
    commands::node::NAME,
    failure::{Exit, Failure},
    options::Options,
    saved,
    values::{choice, gigabytes},
    yaml::Document,
};

/// Begins the keys of the labels that `apply` sets.
pub const OURS: &str = "gpuaas/";
const MOST_NODES: u32 = 1_024;

pub struct File {
    pub wanted: Wanted,
    document: Document,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    pub name: Name,
    tenant: Option<Spanned<TenantId>>,
    project: Option<Spanned<ProjectId>>,
    #[serde(default)]
    pub networks: Vec<Network>,
    #[serde(default)]
    pub volumes: Vec<Volume>,
    #[serde(default)]
    pub nodes: Vec<Nodes>,
    #[serde(default)]
    pub clusters: Vec<Cluster>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    pub name: Spanned<VpcId>,
    pub cidr: Spanned<Ipv4Net>,
    #[serde(default)]
    pub egress_nat: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    pub name: Spanned<VolumeName>,
    pub size: Gigabytes,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nodes {
    pub name: Spanned<Name>,
    pub flavor: Spanned<String>,
    pub count: Option<Spanned<u32>>,
    pub image: Option<Spanned<String>>,
    pub network: Option<Spanned<String>>,
    #[serde(default)]
    pub ssh_keys: Vec<Spanned<String>>,
    #[serde(default)]
    pub user_data: String,
    #[serde(default)]
    pub labels: BTreeMap<String, Spanned<String>>,
    #[serde(default)]
    pub auto_replace: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub name: Spanned<Name>,
    #[serde(default = "kubernetes", deserialize_with = "choice")]
    pub kind: ClusterKind,
    pub flavor: Spanned<String>,
    pub workers: Spanned<u32>,
    pub control_planes: Option<Spanned<u32>>,
    pub control_plane_flavor: Option<Spanned<String>>,
    pub kubernetes_version: Option<Spanned<String>>,
    #[serde(default)]
    pub addons: Vec<String>,
    pub image: Option<Spanned<String>>,
    pub network: Option<Spanned<String>>,
    #[serde(default)]
    pub ssh_keys: Vec<Spanned<String>>,
    #[serde(default)]
    pub labels: BTreeMap<String, Spanned<String>>,
}

fn kubernetes() -> ClusterKind {
    ClusterKind::Kubernetes
}

/// It holds no dot, so `NAME.VOLUME` can belong to one file only.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Gigabytes(pub u64);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_fit = |it: u8| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-';
        let has_fit_ends = !text.starts_with('-') && !text.ends_with('-');
        if (1..=63).contains(&text.len()) && text.bytes().all(is_fit) && has_fit_ends {
            return Ok(Self(text));
        }
        Err(format!("{text:?} is not 1 to 63 lower-case letters, digits and inner '-'"))
    }
}

impl TryFrom<String> for Gigabytes {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        gigabytes(&text).map(Self)
    }
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        let mut file = Self::parse(Document::read(path)?)?;
        let Wanted { nodes, clusters, .. } = &mut file.wanted;
        let of_clusters = clusters.iter_mut().map(|it| &mut it.ssh_keys);
        for keys in nodes.iter_mut().map(|it| &mut it.ssh_keys).chain(of_clusters) {
            *keys = read_keys(&file.document, keys)?;
        }
        Ok(file)
    }

    /// Opens none of the files that it names.
    pub fn parse(document: Document) -> Result<Self, Failure> {
        let file = Self { wanted: document.parse()?, document };
        file.check().map(|()| file)
    }

    /// The file's tenant and project win over a context's, but a flag must not contradict them.
    pub fn direct(&self, options: &mut Options) -> Result<()> {
        self.impose("tenant", &self.wanted.tenant, &mut options.tenant)?;
        self.impose("project", &self.wanted.project, &mut options.project)
    }

    fn impose<T>(&self, key: &str, own: &Option<Spanned<T>>, given: &mut Option<T>) -> Result<()>
    where
        T: Clone + Display + PartialEq,
    {
        let Some(own) = own else { return Ok(()) };
        match given.replace(own.value.clone()) {
            Some(other) if other != own.value => {
                bail!(self.mistake(own, format!("the command names another {key}, {other}")))
            }
            _ => Ok(()),
        }
    }

    pub fn mistake<T>(&self, at: &Spanned<T>, what: impl Display) -> Failure {
        self.document.mistake(at.referenced, what)
    }

    /// Adds the line to the API's word that the file's tenant or project does not exist.
    pub fn locate(&self, error: anyhow::Error) -> anyhow::Error {
        let problem = error.downcast_ref().and_then(client::Error::problem);
        let Wanted { tenant, project, .. } = &self.wanted;
        let at = match problem.and_then(|it| it.detail.split(' ').next()) {
            Some("tenant") => tenant.as_ref().map(|it| it.referenced),
            Some("project") => project.as_ref().map(|it| it.referenced),
            _ => None,
        };
        match at {
            Some(at) => error.context(self.place(at)),
            None => error,
        }
    }

    pub fn place(&self, at: Location) -> String {
        self.document.place(at)
    }

    /// What the API calls one of this file's volumes.
    pub fn volume_name(&self, name: &str) -> String {
        format!("{}.{name}", self.wanted.name.0)
    }

    fn check(&self) -> Result<(), Failure> {
        let Wanted { networks, volumes, nodes, clusters, .. } = &self.wanted;
        self.check_unique(networks.iter().map(|it| (&it.name, it.name.value.as_str())))?;
        self.check_unique(volumes.iter().map(|it| (&it.name, it.name.value.as_str())))?;
        self.check_unique(nodes.iter().map(|it| (&it.name, &*it.name.value.0)))?;
        self.check_unique(clusters.iter().map(|it| (&it.name, &*it.name.value.0)))?;

        if let Some(Network { cidr, .. }) =
            networks.iter().find(|it| it.cidr.value.trunc() != it.cidr.value)
        {
            return Err(
                self.mistake(cidr, format!("host bits are set; write {}", cidr.value.trunc()))
            );
        }
        for Volume { name, .. } in volumes {
            let whole = VolumeName::from_str(&self.volume_name(name.value.as_str()));
            whole.map_err(|why| self.mistake(name, why))?;
        }
        let counts = nodes.iter().filter_map(|it| it.count.as_ref());
        if let Some(count) =
            counts.chain(clusters.iter().map(|it| &it.workers)).find(|it| it.value > MOST_NODES)
        {
            return Err(self.mistake(count, format!("the most is {MOST_NODES}")));
        }
        let mut control_planes = clusters.iter().filter_map(|it| it.control_planes.as_ref());
        if let Some(count) = control_planes.find(|it| ![1, 3, 5].contains(&it.value)) {
            return Err(self.mistake(count, "a cluster has 1, 3 or 5"));
        }
        let labels = nodes.iter().map(|it| &it.labels).chain(clusters.iter().map(|it| &it.labels));
        match labels.flatten().find(|(key, _)| *key == NAME || key.starts_with(OURS)) {
            Some((key, value)) => Err(self.mistake(value, format!("the label {key} is reserved"))),
            None => Ok(()),
        }
    }

    fn check_unique<'a, T: 'a>(
        &self,
        mut names: impl Iterator<Item = (&'a Spanned<T>, &'a str)>,
    ) -> Result<(), Failure> {
        let mut seen = BTreeSet::new();
        match names.find(|(_, name)| !seen.insert(*name)) {
            Some((at, name)) => Err(self.mistake(at, format!("{name} is named twice"))),
            None => Ok(()),
        }
    }
}

/// Each entry is a public key, or a file of them.
fn read_keys(document: &Document, entries: &[Spanned<String>]) -> Result<Vec<Spanned<String>>> {
    let mut keys = Vec::new();
    for entry in entries {
        let is_key = ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| entry.value.starts_with(kind));
        if is_key && entry.value.contains(' ') {
            keys.push(entry.clone());
            continue;
        }
        if entry.value.contains("PRIVATE KEY") {
            let place = document.place(entry.referenced);
            bail!(Exit::BadInput.because(format!("{place}: this is a private key")));
        }
        let read = saved::ssh_keys(&document.beside(&entry.value));
        let read = read.map_err(|why| document.mistake(entry.referenced, why))?;
        keys.extend(read.into_iter().map(|value| Spanned { value, ..entry.clone() }));
    }
    Ok(keys)
}
