//! `gpuaas tenant`.

use anyhow::{Result, bail};
use domain::{ProjectId, TenantId};
use proto::{
    auth::v1::*,
    baremetal::v1::{GetIsolationReportRequest, IsolationReport},
    common::v1::{Verdict, Wall},
};

use super::quota::Limits;
use crate::{
    failure::Exit,
    output::{self, Column},
    progress::{Outcome, Wait},
    resource::{Resource, pick},
    session::{Risk, Session},
};

#[derive(clap::Subcommand)]
#[command(after_help = examples![
    "tenant create acme --name 'Acme Robotics' --projects lab,speech --gpus 64",
    "tenant isolation acme",
    "tenant suspend acme --reason 'Invoice 2026-03 is overdue'",
])]
pub enum Verb {
    /// List tenants
    List {
        /// Include those that are deleted
        #[arg(long, short)]
        all: bool,
    },
    /// Show a tenant
    Show {
        #[arg(value_name = "TENANT")]
        which: Option<String>,
    },
    /// Onboard a tenant
    Create(Create),
    /// Read a tenant's walls back from the devices. Fails if one has drifted, or cannot be read
    Isolation {
        #[arg(value_name = "TENANT")]
        which: Option<String>,
    },
    /// Block a tenant's changes
    Suspend {
        #[arg(value_name = "TENANT")]
        which: String,
        /// The tenant reads this
        #[arg(long)]
        reason: String,
    },
    /// End a suspension
    Resume {
        #[arg(value_name = "TENANT")]
        which: String,
    },
    /// Delete a tenant for good
    Delete {
        #[arg(value_name = "TENANT")]
        which: String,
        /// Also release its nodes, and destroy its files
        #[arg(long)]
        cascade: bool,
        #[command(flatten)]
        wait: Wait,
    },
}

#[derive(clap::Args)]
pub struct Create {
    id: TenantId,
    /// For people [default: the id]
    #[arg(long)]
    name: Option<String>,
    /// The ids of its first projects
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    projects: Vec<ProjectId>,
    /// The realm whose tokens speak for it [default: the id]
    #[arg(long)]
    realm: Option<String>,
    /// An IANA name [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// An ISO 4217 code [default: the site's]
    #[arg(long, value_name = "CODE")]
    currency: Option<String>,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    wait: Wait,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let meant = async |which: Option<String>| match which {
            Some(which) => Tenant::find(session, &which).await,
            None => Tenant::get(session, session.tenant().await?).await,
        };
        match self {
            Self::List { all } => session.list::<Tenant>(all).await,
            Self::Show { which } => session.show(&meant(which).await?),
            Self::Create(create) => create.run(session).await,
            Self::Isolation { which } => isolation(session, meant(which).await?.tenant_id).await,
            Self::Suspend { which, reason } => {
                let tenant = Tenant::find(session, &which).await?;
                session.confirm(Risk::Loss, &format!("Suspend {}?", tenant.title()))?;
                let request = SuspendTenantRequest { tenant_id: tenant.tenant_id, reason };
                session.change::<Tenant>(&request).await
            }
            Self::Resume { which } => {
                let tenant_id = Tenant::find(session, &which).await?.tenant_id;
                session.change::<Tenant>(&ResumeTenantRequest { tenant_id }).await
            }
            Self::Delete { which, cascade, wait } => {
                let tenant = Tenant::find(session, &which).await?;
                let with = if cascade { ", with all its nodes and files" } else { "" };
                session
                    .confirm(Risk::Loss, &format!("Delete {} for good{with}?", tenant.title()))?;
                let request = DeleteTenantRequest { tenant_id: tenant.tenant_id, cascade };
                wait.on(session, session.send(&request).await?, deleted).await
            }
        }
    }
}

impl Create {
    async fn run(self, session: &Session) -> Result<()> {
        let project = |id: ProjectId| NewProject { project_id: id.into(), name: String::new() };
        let request = CreateTenantRequest {
            name: self.name.unwrap_or_else(|| self.id.to_string()),
            tenant_id: self.id.into(),
            realm_name: self.realm.unwrap_or_default(),
            timezone: self.timezone.unwrap_or_default(),
            currency: self.currency.unwrap_or_default(),
            projects: self.projects.into_iter().map(project).collect(),
            quota: Some(self.limits.quota()),
            ..Default::default()
        };
        self.wait.on(session, session.send(&request).await?, onboarded).await
    }
}

fn onboarded(tenant: &Tenant) -> Outcome {
    match tenant.state() {
        TenantState::Pending => Outcome::Pending,
        TenantState::Active | TenantState::Suspended => Outcome::Reached,
        _ => Outcome::missed("it was not onboarded", &tenant.reason),
    }
}

fn deleted(tenant: &Tenant) -> Outcome {
    match tenant.state() {
        TenantState::Deleting => Outcome::Pending,
        TenantState::Deleted => Outcome::Reached,
        _ => Outcome::missed("it was not deleted", &tenant.reason),
    }
}

async fn isolation(session: &Session, tenant_id: String) -> Result<()> {
    const COLUMNS: &[Column] = &[
        Column::id("SUBJECT", "subject"),
        Column::text("LAYER", "layer"),
        Column::word("VERDICT", "verdict"),
        Column::text("DETAIL", "detail"),
    ];

    let mut request = GetIsolationReportRequest { tenant_id, ..Default::default() };
    let mut report: IsolationReport = session.api.call(&request).await?;
    while !report.next_page_token.is_empty() {
        request.page_token = report.next_page_token;
        let page: IsolationReport = session.api.call(&request).await?;
        report.nodes.extend(page.nodes);
        (report.verdict, report.next_page_token) =
            (report.verdict.max(page.verdict), page.next_page_token);
    }
    let of_nodes = report.nodes.iter().flat_map(|node| {
        node.layers.iter().map(|wall| Wall { subject: node.node_id.clone(), ..wall.clone() })
    });
    let foreign = report.foreign_members.iter().map(|it| Wall {
        layer: it.layer,
        subject: it.found_in.clone(),
        verdict: Verdict::Drifted.into(),
        detail: format!("{} is not the tenant's", it.member),
        ..Wall::default()
    });
    let walls = Vec::from_iter(report.walls.iter().cloned().chain(of_nodes).chain(foreign));
    session.format.report(&output::json(&report)?, COLUMNS, &output::rows(&walls)?)?;
    match report.verdict() {
        Verdict::Intact | Verdict::Changing => Ok(()),
        Verdict::Drifted => bail!(Exit::Failed.because("a wall is not as it should be")),
        _ => bail!(Exit::Unavailable.because("a device could not be read").next("try again")),
    }
}

impl Resource for Tenant {
    const NOUN: &str = "tenant";
    const LIST: &str = "tenant list";
    const COLUMNS: &[Column<'static>] = &[
        Column::text("ID", "tenant_id"),
        Column::text("NAME", "name"),
        Column::word("STATE", "state"),
        Column::text("CURRENCY", "currency"),
        Column::age("AGE", "created_at"),
        Column::text("REASON", "reason"),
    ];

    fn id(&self) -> &str {
        &self.tenant_id
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn has_ended(&self) -> bool {
        self.state() == TenantState::Deleted
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        Ok(session.api.all(ListTenantsRequest::default()).await?)
    }

    async fn get(session: &Session, tenant_id: String) -> Result<Self> {
        Ok(session.api.call(&GetTenantRequest { tenant_id }).await?)
    }

    async fn find(session: &Session, text: &str) -> Result<Self> {
        pick(&Self::list(session).await?, text).cloned()
    }
}
