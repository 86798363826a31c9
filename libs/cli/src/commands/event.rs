//! `gpuaas event`.

use anyhow::Result;
use proto::relay::v1::*;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    output::{self, Column, counted},
    session::{Risk, Session},
};

const LARGEST_PAGE: usize = 1_000;

const COLUMNS: &[Column] = &[
    Column::text("ID", "id"),
    Column::time("TIME", "time"),
    Column::text("TYPE", "type"),
    Column::text("TENANT", "tenantid"),
    Column::id("SUBJECT", "subject"),
    Column::text("CORRELATION ID", "correlationid"),
];

const DEAD_LETTERS: &[Column] = &[
    Column::text("ID", "delivery_id"),
    Column::text("TYPE", "type"),
    Column::text("TENANT", "tenant_id"),
    Column::number("ATTEMPTS", "attempts"),
    Column::age("AGE", "created_at"),
    Column::text("ERROR", "last_error"),
];

#[derive(clap::Subcommand)]
#[command(after_help = examples![
    "event list --type 'node.*'",
    "event watch --type 'alert.*' -o json",
    "event replay --all -t acme",
])]
pub enum Verb {
    /// List events, oldest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// The most to list
        #[arg(long, value_name = "COUNT", default_value_t = 1_000)]
        limit: usize,
    },
    /// Print each new event as it happens, on a line of its own
    Watch(Filter),
    /// List the deliveries that ran out of retries
    DeadLetters,
    /// Send dead letters again
    Replay {
        /// From `gpuaas event dead-letters`
        #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
        delivery: Option<String>,
        /// All of them, or all of --tenant's
        #[arg(long)]
        all: bool,
    },
}

#[derive(clap::Args)]
pub struct Filter {
    /// Such as node.active or 'alert.*'. Repeat it for more
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Begin after the event with this id, or at the `start`
    #[arg(long, value_name = "ID")]
    after: Option<String>,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (tenant_id, project_id) = session.scope().await?;
        match self {
            Self::List { filter: Filter { types: r#type, after }, limit } => {
                let after = after.unwrap_or_default();
                let request = ListEventsRequest {
                    tenant_id,
                    project_id,
                    r#type,
                    after,
                    ..Default::default()
                };
                session.format.list(COLUMNS, &read(session, request, limit).await?)
            }
            Self::Watch(Filter { types: r#type, after }) => {
                let after = after.unwrap_or_default();
                let request = StreamEventsRequest {
                    tenant_id,
                    project_id,
                    r#type,
                    after,
                    ..Default::default()
                };
                let (mut feed, mut is_first) = (session.api.follow(request).await?, true);
                while session.format.next(COLUMNS, feed.next().await?, is_first)? {
                    is_first = false;
                }
                Ok(())
            }
            Self::DeadLetters => {
                let request = ListDeadLettersRequest { tenant_id, ..Default::default() };
                session.print_pages(DEAD_LETTERS, request).await
            }
            Self::Replay { delivery, .. } => {
                let Replay { replayed } = match delivery {
                    Some(delivery_id) => {
                        session.send(&ReplayDeadLetterRequest { delivery_id }).await?
                    }
                    None => {
                        session.confirm(Risk::Cost, "Send every dead letter again?")?;
                        session
                            .send(&ReplayDeadLettersRequest { tenant_id, ..Default::default() })
                            .await?
                    }
                };
                output::note(format!(
                    "Sending {} again.",
                    counted(replayed as usize, "dead letter")
                ));
                Ok(())
            }
        }
    }
}

/// As JSON, since an event's `data` does not say which message it is.
pub async fn read(
    session: &Session,
    mut request: ListEventsRequest,
    limit: usize,
) -> Result<Vec<Value>> {
    #[derive(Deserialize)]
    struct Page {
        items: Vec<Value>,
        next_page_token: String,
        cursor: String,
    }

    let mut events = Vec::new();
    while events.len() < limit {
        request.page_size = (limit - events.len()).min(LARGEST_PAGE).try_into()?;
        let page: Page =
            serde_json::from_slice(&session.api.request(&request).bytes().await?.body)?;
        events.extend(page.items);
        if page.next_page_token.is_empty() {
            break;
        }
        if events.len() >= limit {
            output::note(format!("More follow: add --after {}", page.cursor));
        }
        request.page_token = page.next_page_token;
    }
    Ok(events)
}
