//! The verbs of `gpuaas site` that an administrator uses.

use anyhow::Result;
use domain::SiteId;
use proto::site::v1::*;
use uuid::Uuid;

use crate::{
    output::{self, Column, counted},
    resource::Resource,
    session::{Risk, Session},
};

/// With what a site needs in order to join.
const INVITATION: &[Column] = &[
    Column::text("ID", "site_id"),
    Column::text("NAME", "name"),
    Column::text("ONE-TIME PASSWORD", "otp"),
    Column::time("EXPIRES", "otp_expires_at"),
];

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List remote sites
    List,
    /// Show a site, with its one-time password while that is unused
    Show { site: String },
    /// Create a site, and the one-time password with which it joins
    Create {
        name: String,
        /// The company that runs it [default: a Provider Admin's own]
        #[arg(long)]
        provider: Option<String>,
        /// Its FleetCommand organization
        #[arg(long)]
        org: Option<String>,
        /// [default: a new one]
        #[arg(long)]
        uuid: Option<SiteId>,
    },
    /// Give a site a new one-time password, with which it must join again
    Roll { site: String },
    /// Delete a site, and revoke its certificates
    Delete { site: String },
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let invite = |site: Site| session.format.row(INVITATION, output::json(&site)?);
        match self {
            Self::List => session.list::<Site>(true).await,
            Self::Show { site } => session.show(&Site::find(session, &site).await?),
            Self::Create { name, provider, org, uuid } => {
                let site_id = uuid.map_or_else(|| Uuid::new_v4().to_string(), String::from);
                let [provider, fc_org] = [provider, org].map(Option::unwrap_or_default);
                invite(session.send(&CreateSiteRequest { site_id, name, provider, fc_org }).await?)
            }
            Self::Roll { site } => {
                let site = Site::find(session, &site).await?;
                session.confirm(Risk::Loss, &format!("Make {} join again?", site.title()))?;
                invite(session.send(&RollSiteRequest { site_id: site.site_id }).await?)
            }
            Self::Delete { site } => {
                let site = Site::find(session, &site).await?;
                let title = site.title();
                session.confirm(
                    Risk::Loss,
                    &format!("Delete {title}, and revoke its certificates?"),
                )?;
                let DeleteSiteResponse { revoked_certificates: revoked } =
                    session.send(&DeleteSiteRequest { site_id: site.site_id }).await?;
                let revoked = counted(revoked as usize, "certificate");
                output::note(format!("Deleted {title}, and revoked {revoked}."));
                Ok(())
            }
        }
    }
}

impl Resource for Site {
    const NOUN: &str = "site";
    const LIST: &str = "site list";
    const COLUMNS: &[Column<'static>] = &[
        Column::id("ID", "site_id"),
        Column::text("NAME", "name"),
        Column::text("PROVIDER", "provider"),
        Column::word("STATE", "state"),
        Column::word("STATUS", "control_plane_status"),
        Column::age("HEARTBEAT", "last_heartbeat_at"),
    ];

    fn id(&self) -> &str {
        &self.site_id
    }

    fn name(&self) -> &str {
        &self.name
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        Ok(session.api.all(ListSitesRequest::default()).await?)
    }

    async fn get(session: &Session, site_id: String) -> Result<Self> {
        Ok(session.api.call(&GetSiteRequest { site_id }).await?)
    }
}
