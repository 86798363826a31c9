//! The verb of `gpuaas audit` that goes through the API.

use anyhow::Result;
use proto::auth::v1::{AuditKind, ListAuditRecordsRequest};

use crate::{
    output::Column,
    session::Session,
    values::{time, word},
};

const COLUMNS: &[Column] = &[
    Column::text("CORRELATION ID", "entry.correlation_id"),
    Column::time("TIME", "entry.time"),
    Column::text("KIND", "entry.kind"),
    Column::text("ACTION", "entry.action"),
    Column::text("TENANT", "entry.tenant_id"),
    Column::text("ACTOR", "entry.actor_name"),
    Column::word("RESULT", "entry.result"),
    Column::text("REASON", "entry.reason"),
];

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Search the audit log, oldest record first
    List {
        /// A date, a time, or a span back from now
        #[arg(long, value_name = "TIME", default_value = "24h", value_parser = time)]
        from: String,
        /// Exclusive [default: now]
        #[arg(long, value_name = "TIME", value_parser = time)]
        to: Option<String>,
        /// Only records of this kind
        #[arg(long, ignore_case = true, value_parser = word::<AuditKind>())]
        kind: Option<i32>,
        /// Only this action, such as Allocate
        #[arg(long)]
        action: Option<String>,
        /// Only what the principal with this id did
        #[arg(long, value_name = "ID")]
        actor: Option<String>,
    },
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let Self::List { from, to, kind, action, actor } = self;
        let [to, action, actor_id] = [to, action, actor].map(Option::unwrap_or_default);
        let ((tenant_id, _), kind) = (session.filter(), kind.unwrap_or_default());
        let request = ListAuditRecordsRequest {
            tenant_id,
            from,
            to,
            kind,
            action,
            actor_id,
            ..Default::default()
        };
        session.print_pages(COLUMNS, request).await
    }
}
