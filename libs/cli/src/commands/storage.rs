//! `gpuaas storage`.

use anyhow::{Result, bail};
use domain::{ProjectId, VolumeName};
use proto::{common::v1::SetupState, storage::v1::*};

use crate::{
    failure::Exit,
    output::{self, Column, Tone},
    price::{self, Basket, Quote},
    progress::{Outcome, Wait},
    resource::{Resource, some_of},
    session::{Risk, Session},
    values::gigabytes,
};

#[derive(clap::Subcommand)]
#[command(after_help = examples![
    "storage create data --size 500GB",
    "storage grant data speech --write",
    "storage directory --size 20TB",
])]
pub enum Verb {
    /// List volumes
    List,
    /// Show a volume, with its grants
    Show { volume: String },
    /// List the sizes that can be ordered by name
    Tiers,
    /// Create a volume in a project
    #[command(mut_group("Size", |size| size.required(true)))]
    Create {
        name: VolumeName,
        #[command(flatten)]
        size: Size,
        #[command(flatten)]
        quote: Quote,
        #[command(flatten)]
        wait: Wait,
    },
    /// Change a volume's size
    #[command(mut_group("Size", |size| size.required(true)))]
    Resize {
        #[command(flatten)]
        change: Change,
        #[command(flatten)]
        size: Size,
    },
    /// Open a volume to another project
    Grant {
        #[command(flatten)]
        change: Change,
        #[arg(value_name = "PROJECT")]
        grantee: ProjectId,
        /// Let it write too
        #[arg(long)]
        write: bool,
    },
    /// Take a project's grant away
    Revoke {
        #[command(flatten)]
        change: Change,
        #[arg(value_name = "PROJECT")]
        grantee: ProjectId,
    },
    /// End all access to a volume, and destroy its files after a grace period
    Delete {
        #[command(flatten)]
        change: Change,
        /// Destroy them now
        #[arg(long)]
        purge: bool,
    },
    /// Undo a deletion within its grace period
    Restore(Change),
    /// Show the directory that all the tenant's nodes share, or give it a size
    Directory {
        #[command(flatten)]
        size: Size,
        #[command(flatten)]
        wait: Wait,
    },
}

#[derive(clap::Args)]
pub struct Change {
    volume: String,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Size {
    /// Such as 500GB or 2TB
    #[arg(long = "size", value_name = "SIZE", value_parser = gigabytes)]
    gb: Option<u64>,
    /// From `gpuaas storage tiers`
    #[arg(long)]
    tier: Option<String>,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List => session.list::<Volume>(false).await,
            Self::Show { volume } => session.show(&Volume::find(session, &volume).await?),
            Self::Tiers => session.print_pages(TIERS, ListTiersRequest::default()).await,
            Self::Create { name, size, quote, wait } => {
                let (tenant_id, project_id) = session.owner().await?;
                if let Some((file, _)) = name.as_str().split_once('.') {
                    let note =
                        format!("`gpuaas apply` will count it among those of a file named {file}");
                    output::tell(Tone::Busy, "Note:", note);
                }
                let mut basket = Basket::default();
                basket.storage(size.in_gb(session).await?);
                if !quote.accepted(session, &tenant_id, &basket).await? {
                    return Ok(());
                }
                let (name, quota_gb, tier) = (name.into(), size.gb, size.tier.unwrap_or_default());
                let request = CreateVolumeRequest { tenant_id, project_id, name, quota_gb, tier };
                wait.on(session, session.send(&request).await?, ready).await
            }
            Self::Resize { change, size } => {
                let volume = Volume::find(session, &change.volume).await?;
                size.confirm_growth(session, &volume.tenant_id, volume.quota_gb).await?;
                let (quota_gb, tier) = (size.gb, size.tier.unwrap_or_default());
                change
                    .run(session, |volume_id| ResizeVolumeRequest { volume_id, quota_gb, tier })
                    .await
            }
            Self::Grant { change, grantee, write } => {
                let Volume { volume_id, .. } = Volume::find(session, &change.volume).await?;
                let request = CreateGrantRequest {
                    volume_id: volume_id.clone(),
                    grantee_project_id: grantee.into(),
                    access: if write { Access::ReadWrite } else { Access::ReadOnly }.into(),
                };
                session.send::<Grant>(&request).await?;
                change.wait.on(session, Volume::get(session, volume_id).await?, ready).await
            }
            Self::Revoke { change, grantee } => {
                let volume = Volume::find(session, &change.volume).await?.title();
                session
                    .confirm(Risk::Loss, &format!("Take {volume} away from {grantee}'s nodes?"))?;
                let grantee_project_id = grantee.into();
                change
                    .run(session, |volume_id| RevokeGrantRequest { volume_id, grantee_project_id })
                    .await
            }
            Self::Delete { change, purge } => {
                let volume = Volume::find(session, &change.volume).await?;
                let files = if purge { "now" } else { "after the grace period" };
                let question = format!("Delete {}, and destroy its files {files}?", volume.title());
                session.confirm(Risk::Loss, &question)?;
                let request = DeleteVolumeRequest { volume_id: volume.volume_id, purge };
                let goal = if purge { destroyed } else { deleting };
                change.wait.on(session, session.send(&request).await?, goal).await
            }
            Self::Restore(change) => {
                change.run(session, |volume_id| RestoreVolumeRequest { volume_id }).await
            }
            Self::Directory { size: Size { gb: None, tier: None }, .. } => {
                session.show(&Directory::get(session, session.tenant().await?).await?)
            }
            Self::Directory { size, wait } => {
                let tenant_id = session.tenant().await?;
                // It may have none yet.
                let present = Directory::get(session, tenant_id.clone())
                    .await
                    .ok()
                    .and_then(|it| it.quota_gb)
                    .unwrap_or(0);
                size.confirm_growth(session, &tenant_id, present).await?;
                let tier = size.tier.unwrap_or_default();
                let request =
                    OrderDirectoryRequest { tenant_id, quota_gb: size.gb, tier, nfs: None };
                let sized = |it: &Directory| Outcome::of_setup(it.state(), &it.reason);
                wait.on(session, session.send(&request).await?, sized).await
            }
        }
    }
}

impl Change {
    async fn run<M: prost::Name>(
        self,
        session: &Session,
        request: impl FnOnce(String) -> M,
    ) -> Result<()> {
        let request = request(Volume::find(session, &self.volume).await?.volume_id);
        self.wait.on(session, session.send(&request).await?, ready).await
    }
}

impl Size {
    /// Shrinking loses nothing, since the API refuses a size below what is stored.
    async fn confirm_growth(&self, session: &Session, tenant: &str, present_gb: u64) -> Result<()> {
        let more @ 1.. = self.in_gb(session).await?.saturating_sub(present_gb) else {
            return Ok(());
        };
        price::tell(session, tenant, Basket::default().storage(more)).await?;
        session.confirm(Risk::Cost, &format!("Add {more} GB?"))
    }

    async fn in_gb(&self, session: &Session) -> Result<u64> {
        let Some(name) = &self.tier else { return Ok(self.gb.unwrap_or_default()) };
        let tiers = session.api.all(ListTiersRequest::default()).await?;
        if let Some(tier) = tiers.iter().find(|tier| tier.name.eq_ignore_ascii_case(name)) {
            return Ok(tier.quota_gb);
        }
        let names = some_of(&Vec::from_iter(tiers.iter().map(|tier| tier.name.as_str())));
        bail!(
            Exit::BadInput
                .because(format!("there is no tier {name:?}"))
                .next(format!("use {names}"))
        )
    }
}

pub fn ready(volume: &Volume) -> Outcome {
    Outcome::of_setup(volume.state(), &volume.reason)
}

fn deleting(volume: &Volume) -> Outcome {
    Outcome::once(volume.has_ended() || volume.state() == SetupState::Deleting)
}

fn destroyed(volume: &Volume) -> Outcome {
    Outcome::once(volume.has_ended())
}

const TIERS: &[Column] = &[Column::text("NAME", "name"), Column::number("GB", "quota_gb")];

impl Resource for Volume {
    const NOUN: &str = "volume";
    const LIST: &str = "storage list";
    const COLUMNS: &[Column<'static>] = &[
        Column::id("ID", "volume_id"),
        Column::text("NAME", "name"),
        Column::text("TENANT", "tenant_id"),
        Column::text("PROJECT", "project_id"),
        Column::word("STATE", "state"),
        Column::number("GB", "quota_gb"),
        Column::text("MOUNTED AT", "mount_point"),
        Column::time("DESTROYED AT", "destroy_at"),
        Column::text("REASON", "reason"),
    ];
    const OMITTED: &[&str] = &["version", "grants.volume_id", "grants.tenant_id"];

    fn id(&self) -> &str {
        &self.volume_id
    }

    fn home(&self) -> (&str, &str) {
        (&self.tenant_id, &self.project_id)
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn has_ended(&self) -> bool {
        matches!(self.state(), SetupState::Deleted | SetupState::Failed)
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        let (tenant_id, project_id) = session.scope().await?;
        Ok(session
            .api
            .all(ListVolumesRequest { tenant_id, project_id, ..Default::default() })
            .await?)
    }

    async fn get(session: &Session, volume_id: String) -> Result<Self> {
        Ok(session.api.call(&GetVolumeRequest { volume_id }).await?)
    }
}

/// A tenant has one, which goes by the tenant's id.
impl Resource for Directory {
    const NOUN: &str = "directory";
    const LIST: &str = "storage directory";
    const COLUMNS: &[Column<'static>] = &[
        Column::text("TENANT", "tenant_id"),
        Column::word("STATE", "state"),
        Column::number("GB", "quota_gb"),
        Column::text("PATH", "path"),
        Column::text("REASON", "reason"),
    ];

    fn id(&self) -> &str {
        &self.tenant_id
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        Ok(vec![Self::get(session, session.tenant().await?).await?])
    }

    async fn get(session: &Session, tenant_id: String) -> Result<Self> {
        Ok(session.api.call(&GetDirectoryRequest { tenant_id }).await?)
    }
}
