//! `gpuaas usage`.

use anyhow::Result;
use chrono::Utc;
use proto::{auth::v1::Tenant, metering::v1::*};
use serde_json::json;

use crate::{
    output::{self, Column, Format},
    resource::Resource,
    session::Session,
    values::{time, word},
};

#[derive(clap::Subcommand)]
#[command(after_help = examples![
    "usage show --from 7d --by flavor",
    "usage show --from 2026-03-01 --to 2026-04-01 --by-label team -o csv",
    "usage statement 2026-03",
    "usage export 2026-03 --focus > focus.csv",
])]
pub enum Verb {
    /// Show the hours held and the data used
    Show(Show),
    /// Show what a month costs, as far as it has come
    Statement {
        /// Such as 2026-03 [default: the present one]
        month: Option<String>,
    },
    /// Print a month's charges as CSV, with a row for each resource and rate
    Export {
        /// Such as 2026-03 [default: the present one]
        month: Option<String>,
        /// As a FinOps FOCUS data set
        #[arg(long)]
        focus: bool,
    },
    /// Show what the tenant owes, or has in credit
    Balance,
    /// List the tenant's rates
    Prices,
}

#[derive(clap::Args)]
pub struct Show {
    /// A date, a time, or a span back from now such as 7d [default: the month's start]
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<String>,
    /// Exclusive [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<String>,
    /// A row for each of these
    #[arg(long, value_name = "GROUP", default_value = "project", ignore_case = true)]
    #[arg(value_parser = word::<GroupBy>())]
    by: i32,
    /// A row for each value of this label
    #[arg(long, value_name = "KEY", conflicts_with = "by")]
    by_label: Option<String>,
    /// A row for each of these spans instead
    #[arg(long, value_name = "SPAN", ignore_case = true, conflicts_with_all = ["by", "by_label"])]
    #[arg(value_parser = word::<Granularity>())]
    per: Option<i32>,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (tenant_id, (_, project_id)) = (session.tenant().await?, session.filter());
        let Session { api, format, .. } = session;
        match self {
            Self::Show(show) => show.run(session, tenant_id, project_id).await,
            Self::Statement { month } => statement(session, tenant_id, month).await,
            Self::Export { month, focus } => {
                let period = month.unwrap_or_default();
                let reply = if focus {
                    let version = String::new();
                    let request = ExportFocusRequest { tenant_id, project_id, period, version };
                    api.request(&request).stream().await
                } else if *format == Format::Json {
                    api.request(&ExportJsonRequest { tenant_id, project_id, period }).stream().await
                } else {
                    api.request(&ExportCsvRequest { tenant_id, project_id, period }).stream().await
                };
                output::relay(reply?).await
            }
            Self::Balance => {
                let balance: Balance = api.call(&GetBalanceRequest { tenant_id }).await?;
                format.row(BALANCE, output::json(&balance)?)
            }
            Self::Prices => {
                let request = GetPricesRequest { tenant_id, ..Default::default() };
                let prices: Prices = api.call(&request).await?;
                let mut rows = Vec::new();
                for card in &prices.cards {
                    for mut rate in output::rows(&card.rates)? {
                        (rate["currency"], rate["card"]) = (json!(card.currency), json!(card.name));
                        rows.push(rate);
                    }
                }
                format.report(&output::json(&prices)?, RATES, &rows)
            }
        }
    }
}

impl Show {
    async fn run(self, session: &Session, tenant_id: String, project_id: String) -> Result<()> {
        let mut request = GetUsageRequest {
            tenant_id,
            project_id,
            from: self.from.unwrap_or_default(),
            to: self.to.unwrap_or_default(),
            granularity: self.per.unwrap_or_default(),
            group_by: match (self.per, &self.by_label) {
                (Some(_), _) => GroupBy::Unspecified.into(),
                (None, Some(_)) => GroupBy::Label.into(),
                (None, None) => self.by,
            },
            label_key: self.by_label.unwrap_or_default(),
            ..Default::default()
        };
        let mut usage: Usage = session.api.call(&request).await?;
        while !usage.next_page_token.is_empty() {
            request.page_token = usage.next_page_token;
            let page: Usage = session.api.call(&request).await?;
            usage.groups.extend(page.groups);
            usage.next_page_token = page.next_page_token;
        }
        let (first, mut rows) = match self.per {
            Some(_) => (Column::time("FROM", "from"), output::rows(&usage.buckets)?),
            None => (Column::text("GROUP", "key"), output::rows(&usage.groups)?),
        };
        let usage = output::json(&usage)?;
        if session.format == Format::Table {
            rows.push(json!({ "key": "(total)", "from": "(total)", "totals": usage["totals"] }));
        }
        session.format.report(&usage, &[&[first], METERS].concat(), &rows)
    }
}

async fn statement(session: &Session, tenant_id: String, month: Option<String>) -> Result<()> {
    let period = match month {
        Some(month) => month,
        None => {
            let zone = Tenant::get(session, tenant_id.clone()).await?.timezone;
            let zone = zone.parse().unwrap_or(chrono_tz::UTC);
            Utc::now().with_timezone(&zone).format("%Y-%m").to_string()
        }
    };
    let statement: Statement = session.api.call(&GetStatementRequest { tenant_id, period }).await?;
    let mut rows = output::rows(&statement.lines)?;
    if session.format == Format::Table {
        let Statement { total, currency, .. } = &statement;
        rows.push(json!({ "kind": "(total)", "amount": total, "currency": currency }));
    }
    session.format.report(&output::json(&statement)?, LINES, &rows)
}

const METERS: &[Column] = &[
    Column::number("GPU HOURS", "totals.gpu_hours"),
    Column::number("CPU HOURS", "totals.cpu_hours"),
    Column::number("NODE HOURS", "totals.node_hours"),
    Column::number("CLUSTER HOURS", "totals.cluster_hours"),
    Column::number("SLURM GPU HOURS", "totals.slurm_gpu_hours"),
    Column::number("GB HOURS", "totals.storage_gb_hours"),
    Column::number("INFINIBAND TB", "totals.ib_tb"),
];

const LINES: &[Column] = &[
    Column::text("KIND", "kind"),
    Column::text("PROJECT", "project_id"),
    Column::text("METER", "pricing.meter"),
    Column::text("FLAVOR", "pricing.flavor"),
    Column::number("QUANTITY", "pricing.quantity"),
    Column::number("PRICE", "pricing.unit_price"),
    Column::number("AMOUNT", "amount"),
    Column::text("CURRENCY", "currency"),
    Column::text("REASON", "reason"),
];

const BALANCE: &[Column] = &[
    Column::text("TENANT", "tenant_id"),
    Column::number("BALANCE", "balance"),
    Column::number("UNBILLED", "unbilled"),
    Column::number("AVAILABLE", "available"),
    Column::text("CURRENCY", "currency"),
];

const RATES: &[Column] = &[
    Column::text("METER", "meter"),
    Column::text("FLAVOR", "flavor"),
    Column::number("PRICE", "price"),
    Column::text("CURRENCY", "currency"),
    Column::text("CARD", "card"),
];
