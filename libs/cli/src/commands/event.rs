//! `gpuaas event`.

use anyhow::{Result, bail};
use domain::Code;
use proto::relay::v1::*;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    failure::Exit,
    output::{self, Column, Format, counted},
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
        /// All of them, within --tenant and --project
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
                session.format.list(DEAD_LETTERS, &output::rows(&dead_letters(session).await?)?)
            }
            Self::Replay { delivery, .. } => {
                let replayed = replay(session, delivery).await?;
                if matches!(session.format, Format::Json | Format::Yaml) {
                    return session.format.document(&output::json(&Replay { replayed })?);
                }
                output::note(format!(
                    "Sending {} again.",
                    counted(replayed as usize, "dead letter")
                ));
                Ok(())
            }
        }
    }
}

/// The API narrows them to a tenant only.
async fn dead_letters(session: &Session) -> Result<Vec<DeadLetter>> {
    let (tenant_id, project_id) = session.scope().await?;
    let mut letters =
        session.api.all(ListDeadLettersRequest { tenant_id, ..Default::default() }).await?;
    letters.retain(|it| project_id.is_empty() || it.project_id == project_id);
    Ok(letters)
}

/// One letter, or all in scope. It gives their number.
async fn replay(session: &Session, delivery: Option<String>) -> Result<u32> {
    let mut letters = dead_letters(session).await?;
    if let Some(id) = &delivery {
        letters.retain(|it| it.delivery_id == *id);
        if letters.is_empty() {
            let cause = format!("there is no dead letter {id:?}");
            bail!(Exit::NotFound.because(cause).next("see `gpuaas event dead-letters`"));
        }
    } else {
        session.confirm(
            Risk::Cost,
            &format!("Send {} again?", counted(letters.len(), "dead letter")),
        )?;
    }
    let (tenant_id, project_id) = session.scope().await?;
    if delivery.is_none() && project_id.is_empty() {
        let request = ReplayDeadLettersRequest { tenant_id, ..Default::default() };
        return Ok(session.send::<Replay>(&request).await?.replayed);
    }
    let mut replayed = 0;
    for DeadLetter { delivery_id, .. } in letters {
        match session.api.call::<Replay>(&ReplayDeadLetterRequest { delivery_id }).await {
            Ok(replay) => replayed += replay.replayed,
            // It has left with an earlier letter about the same resource.
            Err(error) if replayed > 0 && error.code() == Some(Code::NotFound) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(replayed)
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
