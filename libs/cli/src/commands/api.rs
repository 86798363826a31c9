//! `gpuaas api`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use client::Raw;
use reqwest::Method;
use serde_json::Value;
use uuid::Uuid;

use crate::{
    failure::Exit,
    output, saved,
    session::{Risk, Session},
    values::{pair, typed},
};

#[derive(clap::Args)]
#[command(after_help = examples![
    "api /api/principals -f subject=ann",
    "api '/api/tenants/{tenant_id}/memberships' -X POST -f subject=ann -F 'roles=[\"Tenant Viewer\"]'",
    "api /api/baremetal-manager/machines --paginate -o yaml",
    "api /api/metering/rate-cards/list-2027 -X PUT --input card.json",
])]
pub struct Api {
    /// Such as /api/tenants. {tenant_id} and {project_id} are filled in
    path: String,
    /// [default: GET, or POST with --input]
    #[arg(long, short = 'X', value_parser = method)]
    method: Option<Method>,
    /// A field with a text value: in the query of a GET or DELETE, and otherwise in the body
    #[arg(long = "field", short = 'f', value_name = "NAME=TEXT", value_parser = pair)]
    texts: Vec<(String, String)>,
    /// A field whose value is JSON, or else text. @FILE is that file's text
    #[arg(long = "typed-field", short = 'F', value_name = "NAME=VALUE", value_parser = pair)]
    values: Vec<(String, String)>,
    /// Holds the body, and leaves the fields to the query. `-` is standard input
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// A further header
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Read every page of a list, and print them as one
    #[arg(long)]
    paginate: bool,
}

fn method(text: &str) -> Result<Method> {
    Ok(text.to_uppercase().parse()?)
}

fn header(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once(':').context("expected NAME: VALUE")?;
    Ok((name.trim().to_lowercase(), value.trim().to_owned()))
}

impl Api {
    pub async fn run(self, session: &Session) -> Result<()> {
        let request = self.request(session).await?;
        if self.paginate && request.method != Method::GET {
            bail!(Exit::BadInput.because("--paginate works only with GET"));
        }
        if request.method == Method::DELETE {
            session.confirm(Risk::Loss, &format!("Send DELETE {}?", request.path))?;
        }
        let reply = session.api.raw(&request).await?;
        if !reply.content_type.starts_with("application/json") {
            return output::relay(reply).await;
        }
        let mut whole: Value = serde_json::from_slice(&reply.body.all().await?)?;
        while let Some(token) = next_page(&whole).filter(|_| self.paginate) {
            let mut request = request.clone();
            request.query.retain(|(name, _)| name != "page_token");
            request.query.push(("page_token".to_owned(), token));
            let page = session.api.raw(&request).await?.body.all().await?;
            let mut page: Value = serde_json::from_slice(&page)?;
            let (Value::Array(items), Value::Array(more)) =
                (&mut whole["items"], page["items"].take())
            else {
                bail!(Exit::BadInput.because("--paginate works only with a list of `items`"));
            };
            items.extend(more);
            whole["next_page_token"] = page["next_page_token"].take();
        }
        session.format.document(&whole)
    }

    async fn request(&self, session: &Session) -> Result<Raw> {
        let mut path = format!("/{}", self.path.trim_start_matches('/'));
        if path.contains("{project_id}") {
            path = path.replace("{project_id}", &session.owner().await?.1);
        }
        if path.contains("{tenant_id}") {
            path = path.replace("{tenant_id}", &session.tenant().await?);
        }
        let usual = if self.input.is_some() { Method::POST } else { Method::GET };
        let (method, mut headers) = (self.method.clone().unwrap_or(usual), self.headers.clone());
        if method == Method::POST && headers.iter().all(|(name, _)| name != "idempotency-key") {
            headers.push(("idempotency-key".to_owned(), Uuid::new_v4().to_string()));
        }

        let mut fields =
            Vec::from_iter(self.texts.iter().map(|(it, text)| (it.clone(), text.as_str().into())));
        for (name, value) in &self.values {
            let file = value.strip_prefix('@').map(|path| saved::given(path.as_ref(), saved::text));
            fields
                .push((name.clone(), file.transpose()?.map_or_else(|| typed(value), Value::from)));
        }
        let body = match &self.input {
            Some(file) => saved::given(file, saved::bytes)?,
            None if [Method::GET, Method::DELETE].contains(&method) => Vec::new(),
            None => Value::from_iter(fields.drain(..)).to_string().into(),
        };
        let query = fields.into_iter().map(|(name, value)| (name, output::flat(&value))).collect();
        Ok(Raw { method, path, query, headers, body: body.into() })
    }
}

fn next_page(reply: &Value) -> Option<String> {
    reply["next_page_token"].as_str().filter(|token| !token.is_empty()).map(str::to_owned)
}
