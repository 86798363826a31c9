//! `gpuaas alert`.

use anyhow::Result;
use proto::{
    events::v1::{Alert, AlertStatus, Severity},
    relay::v1::*,
};

use crate::{
    output::Column,
    resource::{Resource, pick},
    session::Session,
    values::word,
};

#[derive(clap::Subcommand)]
#[command(after_help = examples!["alert list --severity critical", "alert ack GpuTemperatureHigh"])]
pub enum Verb {
    /// List the alerts that are firing, newest first
    List {
        /// Include those that are resolved
        #[arg(long, short)]
        all: bool,
        /// Only those that are at least this severe
        #[arg(long, ignore_case = true, value_parser = word::<Severity>())]
        severity: Option<i32>,
    },
    /// Show an alert, with the figures behind it
    Show { alert: String },
    /// Note that someone is seeing to an alert
    Ack { alert: String },
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { all, severity } => {
                let request = ListAlertsRequest {
                    status: if all { AlertStatus::Unspecified } else { AlertStatus::Firing }.into(),
                    min_severity: severity.unwrap_or_default(),
                    ..in_scope(session).await?
                };
                session.print_pages(Alert::COLUMNS, request).await
            }
            Self::Show { alert } => session.show(&Alert::find(session, &alert).await?),
            Self::Ack { alert } => {
                let alert_id = Alert::find(session, &alert).await?.alert_id;
                session.change::<Alert>(&AcknowledgeAlertRequest { alert_id }).await
            }
        }
    }
}

async fn in_scope(session: &Session) -> Result<ListAlertsRequest> {
    let (tenant_id, project_id) = session.scope().await?;
    Ok(ListAlertsRequest { tenant_id, project_id, ..Default::default() })
}

impl Resource for Alert {
    const NOUN: &str = "alert";
    const LIST: &str = "alert list";
    const COLUMNS: &[Column<'static>] = &[
        Column::id("ID", "alert_id"),
        Column::text("NAME", "name"),
        Column::word("SEVERITY", "severity"),
        Column::word("STATUS", "status"),
        Column::text("TENANT", "tenant_id"),
        Column::id("NODE", "node_id"),
        Column::age("AGE", "starts_at"),
        Column::age("ACKNOWLEDGED", "acknowledged_at"),
        Column::text("SUMMARY", "summary"),
    ];

    fn id(&self) -> &str {
        &self.alert_id
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn has_ended(&self) -> bool {
        self.status() == AlertStatus::Resolved
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        let mut alerts = session.api.all(in_scope(session).await?).await?;
        alerts.reverse();
        Ok(alerts)
    }

    /// The API lists alerts, and has no route for one.
    async fn get(session: &Session, id: String) -> Result<Self> {
        Self::find(session, &id).await
    }

    async fn find(session: &Session, text: &str) -> Result<Self> {
        pick(&Self::list(session).await?, text).cloned()
    }
}
