//! `gpuaas context`.

use anyhow::Result;
use serde_json::json;

use crate::{
    access::{
        contexts::{Context, Contexts},
        tokens::Method,
    },
    options::Options,
    output::{self, Column},
};

const COLUMNS: &[Column] = &[
    Column::text("NAME", "name"),
    Column::text("CURRENT", "current"),
    Column::text("API", "api"),
    Column::text("TENANT", "tenant_id"),
    Column::text("PROJECT", "project_id"),
    Column::text("LOGIN", "login"),
];

#[derive(clap::Subcommand)]
#[command(after_help = examples!["context use production -t acme -p lab", "context leave"])]
pub enum Verb {
    /// List the saved logins
    List,
    /// Make one the current context. --tenant and --project become its defaults
    Use { name: String },
    /// Have no current context, so that commands go to a running `gpuaas dev`
    Leave,
    /// Log out of one, and forget it
    Delete { name: String },
}

impl Verb {
    pub async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::List => {
                let Contexts { current, contexts } = Contexts::read()?;
                let row = |(name, context): (&String, &Context)| {
                    json!({
                        "name": name,
                        "current": current.as_ref() == Some(name),
                        "api": context.endpoint.api,
                        "tenant_id": context.tenant,
                        "project_id": context.project,
                        "login": login(context),
                    })
                };
                options.output.list(COLUMNS, &Vec::from_iter(contexts.iter().map(row)))
            }
            Self::Use { name } => {
                let mut edit = Contexts::edit().await?;
                let context = edit.saved.get(&name)?;
                if options.tenant.is_some() && options.tenant != context.tenant {
                    (context.tenant, context.project) = (options.tenant.clone(), None);
                }
                context.project = options.project.clone().or(context.project.take());
                edit.saved.current = Some(name.clone());
                edit.commit()?;
                output::note(format!("The current context is {name}."));
                Ok(())
            }
            Self::Leave => {
                let mut edit = Contexts::edit().await?;
                edit.saved.current = None;
                edit.commit()
            }
            Self::Delete { name } => {
                let mut edit = Contexts::edit().await?;
                let context = edit.saved.take(&name)?;
                edit.commit()?;
                if let Some(login) = context.login {
                    login.end().await;
                }
                Ok(())
            }
        }
    }
}

fn login(context: &Context) -> &'static str {
    let login = context.login.as_ref().filter(|login| !login.access_token.is_empty());
    match login.map(|login| &login.method) {
        Some(Method::Person { .. }) => "person",
        Some(Method::ServiceAccount { .. }) => "service account",
        Some(Method::Token) => "token",
        None => "logged out",
    }
}
