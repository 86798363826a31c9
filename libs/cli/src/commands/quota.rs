//! `gpuaas quota`.

use std::iter;

use anyhow::{Result, anyhow, bail};
use proto::{common::v1::QuotaLimits, metering::v1::*};
use serde_json::json;

use crate::{
    failure::Exit,
    output::{self, Column, Format},
    session::{Risk, Session},
};

const COLUMNS: &[Column] = &[
    Column::text("RESOURCE", "resource"),
    Column::text("PROJECT", "project_id"),
    Column::number("USED", "used"),
    Column::number("LIMIT", "limit"),
    Column::word("LEVEL", "level"),
];

#[derive(clap::Subcommand)]
#[command(after_help = examples![
    "quota set -t acme --gpus 128 --nodes unlimited",
    "quota divide lab --gpus 32",
])]
pub enum Verb {
    /// Show a tenant's limits, and how much of each is used
    Show,
    /// Change a tenant's limits. Those left out stay
    Set(Limits),
    /// Give a project a part of its tenant's quota
    Divide {
        #[arg(value_name = "PROJECT")]
        which: domain::ProjectId,
        #[command(flatten)]
        limits: Limits,
    },
}

#[derive(clap::Args)]
pub struct Limits {
    /// The most GPUs, or `unlimited`
    #[arg(long, value_name = "LIMIT", value_parser = limit)]
    gpus: Option<Limit>,
    /// The most nodes, or `unlimited`
    #[arg(long, value_name = "LIMIT", value_parser = limit)]
    nodes: Option<Limit>,
    /// The most vCPUs, or `unlimited`
    #[arg(long, value_name = "LIMIT", value_parser = limit)]
    vcpus: Option<Limit>,
    /// The most clusters, or `unlimited`
    #[arg(long, value_name = "LIMIT", value_parser = limit)]
    clusters: Option<Limit>,
    /// The most storage, or `unlimited`
    #[arg(long, value_name = "LIMIT", value_parser = limit)]
    storage_gb: Option<Limit>,
}

#[derive(Clone, Copy, PartialEq)]
enum Limit {
    Unlimited,
    Most(i64),
}

fn limit(text: &str) -> Result<Limit> {
    match text.parse() {
        Ok(most @ 0..) => Ok(Limit::Most(most)),
        _ if text.eq_ignore_ascii_case("unlimited") => Ok(Limit::Unlimited),
        _ => Err(anyhow!("expected a count, or `unlimited`")),
    }
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let tenant_id = session.tenant().await?;
        let quota: Quota = match self {
            Self::Show => session.api.call(&GetQuotaRequest { tenant_id }).await?,
            Self::Set(limits) => {
                if let Some(project) = &session.target.project {
                    let question = format!(
                        "Set the quota of all of {tenant_id}? `quota divide {project}` sets that project's part."
                    );
                    session.confirm(Risk::Loss, &question)?;
                }
                let QuotaLimits { gpus, nodes, vcpus, clusters, storage_gb } = limits.quota();
                let unlimited = limits.lifted()?;
                let request = SetQuotaRequest {
                    tenant_id,
                    gpus,
                    nodes,
                    vcpus,
                    clusters,
                    storage_gb,
                    unlimited,
                };
                session.send(&request).await?
            }
            Self::Divide { which, limits } => {
                let QuotaLimits { gpus, nodes, vcpus, clusters, storage_gb } = limits.quota();
                let (project_id, unlimited) = (which.into(), limits.lifted()?);
                let request = SetProjectQuotaRequest {
                    tenant_id,
                    project_id,
                    gpus,
                    nodes,
                    vcpus,
                    clusters,
                    storage_gb,
                    unlimited,
                };
                session.send(&request).await?
            }
        };

        let parts = quota.projects.iter().map(|it| (it.project_id.as_str(), &it.resources));
        let mut rows = Vec::new();
        for (project_id, resources) in iter::once(("", &quota.resources)).chain(parts) {
            for (resource, used) in resources {
                let mut row = output::json(used)?;
                (row["resource"], row["project_id"]) = (json!(resource), json!(project_id));
                if used.limit.is_none() && session.format == Format::Table {
                    row["limit"] = json!("unlimited");
                }
                rows.push(row);
            }
        }
        session.format.report(&output::json(&quota)?, COLUMNS, &rows)
    }
}

impl Limits {
    fn named(&self) -> [(&'static str, Option<Limit>); 5] {
        let Self { gpus, nodes, vcpus, clusters, storage_gb } = *self;
        [
            ("gpus", gpus),
            ("nodes", nodes),
            ("vcpus", vcpus),
            ("clusters", clusters),
            ("storage_gb", storage_gb),
        ]
    }

    pub fn quota(&self) -> QuotaLimits {
        let [gpus, nodes, vcpus, clusters, storage_gb] =
            self.named().map(|(_, limit)| match limit {
                Some(Limit::Most(most)) => Some(most),
                _ => None,
            });
        QuotaLimits { gpus, nodes, vcpus, clusters, storage_gb }
    }

    fn lifted(&self) -> Result<Vec<String>> {
        if self.named().iter().all(|(_, limit)| limit.is_none()) {
            bail!(Exit::BadInput.because("no limit was given").next("add one, such as --gpus 64"));
        }
        let lifted = self.named().into_iter().filter(|&(_, it)| it == Some(Limit::Unlimited));
        Ok(lifted.map(|(name, _)| name.to_owned()).collect())
    }
}
