//! `gpuaas whoami`.

use anyhow::Result;
use serde_json::json;

use crate::{
    output::{self, Column},
    session::Session,
};

const COLUMNS: &[Column] = &[
    Column::text("PRINCIPAL", "principal_id"),
    Column::text("NAME", "name"),
    Column::text("TENANT", "tenant_id"),
    Column::text("ROLES", "roles"),
    Column::text("API", "api"),
];

pub async fn run(session: &Session) -> Result<()> {
    let mut caller = match session.caller().await? {
        Some(caller) => output::json(&caller)?,
        None => {
            output::note("The API accepts this login, but does not let it read GET /api/me.");
            json!({})
        }
    };
    caller["api"] = json!(session.target.endpoint.api);
    caller["through"] = json!(session.target.origin);
    session.format.details(COLUMNS, caller, &["permissions", "projects.permissions"])
}
