//! What a command works with: the API, the tenant and project that are meant, and its user.

use std::{
    io::{IsTerminal, Write, stderr, stdin},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use client::{Client, Paged, Reply};
use domain::{Code, CorrelationId};
use prost::Name;
use proto::auth::v1::{
    Caller, GetCallerRequest, ListProjectsRequest, ListTenantsRequest, Project, Tenant,
};
use tokio::sync::OnceCell;
use uuid::Uuid;

use crate::{
    access::Target,
    failure::Exit,
    options::Options,
    output::{self, Column, Format, inline},
    resource::{Resource, some_of},
};

/// Longer than the API takes to give up a request whose service has died.
const ADMISSION: Duration = Duration::from_secs(60);

pub struct Session {
    pub api: Client,
    pub target: Target,
    pub format: Format,
    pub correlation: CorrelationId,
    yes: bool,
    tenant: OnceCell<String>,
}

/// What a step risks, which decides whether it may be taken where nobody can be asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Risk {
    Cost,
    Loss,
}

impl Session {
    pub async fn open(options: &Options, correlation: CorrelationId) -> Result<Self> {
        let target = Target::choose(options).await?;
        let api = target.client()?.with_correlation_id(correlation.clone());
        let tenant = OnceCell::new_with(target.tenant.clone().map(String::from));
        Ok(Self { api, target, format: options.output, correlation, yes: options.yes, tenant })
    }

    /// Sends a change under a key of its own, so that a retry cannot make it twice.
    pub async fn send<R: Name + Default>(&self, request: &impl Name) -> Result<R> {
        Ok(self.send_once(&Uuid::new_v4().to_string(), request).await?.body)
    }

    /// If an earlier request under this key is still running, this waits for its answer.
    pub async fn send_once<R: Name + Default>(
        &self,
        key: &str,
        request: &impl Name,
    ) -> Result<Reply<R>> {
        let began = Instant::now();
        loop {
            match self.api.request(request).idempotency_key(key).send().await {
                Err(error)
                    if error.code() == Some(Code::InProgress) && began.elapsed() < ADMISSION => {}
                answered => return Ok(answered?),
            }
        }
    }

    /// Sends a change, and prints the resource that it gives back.
    pub async fn change<R: Resource>(&self, request: &impl Name) -> Result<()> {
        self.print(&self.send::<R>(request).await?)
    }

    pub fn print<R: Resource>(&self, resource: &R) -> Result<()> {
        self.format.row(R::COLUMNS, output::json(resource)?)
    }

    pub fn print_all<R: Resource>(&self, resources: &[R]) -> Result<()> {
        self.format.list(R::COLUMNS, &output::rows(resources)?)
    }

    pub fn show<R: Resource>(&self, resource: &R) -> Result<()> {
        self.format.details(R::COLUMNS, output::json(resource)?, R::OMITTED)
    }

    /// Prints the resources in scope, without those that have ended unless `all` is set.
    pub async fn list<R: Resource>(&self, all: bool) -> Result<()> {
        let mut resources = R::list(self).await?;
        resources.retain(|resource| all || !resource.has_ended());
        self.print_all(&resources)
    }

    pub async fn print_pages<P>(&self, columns: &[Column<'_>], request: P) -> Result<()>
    where
        P: Paged<Item: Name>,
    {
        self.format.list(columns, &output::rows(&self.api.all(request).await?)?)
    }

    /// The tenant and project that a list is narrowed to. Empty means all that the caller may see.
    pub fn filter(&self) -> (String, String) {
        let Target { tenant, project, .. } = &self.target;
        let tenant = tenant.clone().map(String::from).unwrap_or_default();
        (tenant, project.clone().map(String::from).unwrap_or_default())
    }

    /// As [`Self::filter`], for a list that takes a project only together with its tenant.
    pub async fn scope(&self) -> Result<(String, String)> {
        match self.filter() {
            (_, project) if !project.is_empty() => Ok((self.tenant().await?, project)),
            filter => Ok(filter),
        }
    }

    pub async fn tenant(&self) -> Result<String> {
        let infer = async || match self.caller().await?.map(|caller| caller.tenant_id) {
            Some(own) if !own.is_empty() => Ok(own),
            _ => only_tenant(&self.api).await,
        };
        self.tenant.get_or_try_init(infer).await.cloned()
    }

    /// The tenant and project that something new belongs to.
    pub async fn owner(&self) -> Result<(String, String)> {
        let tenant_id = self.tenant().await?;
        if let Some(project) = &self.target.project {
            return Ok((tenant_id, project.to_string()));
        }
        let request = ListProjectsRequest { tenant_id: tenant_id.clone(), ..Default::default() };
        Ok((tenant_id, only::<Project>(self.api.all(request).await)?))
    }

    pub async fn caller(&self) -> Result<Option<Caller>> {
        permitted(self.api.call(&GetCallerRequest {}).await)
    }

    pub fn confirm(&self, risk: Risk, question: &str) -> Result<()> {
        let has_user = stdin().is_terminal() && stderr().is_terminal();
        if self.yes || risk == Risk::Cost && !has_user {
            return Ok(());
        }
        if !has_user {
            let cause = format!("there is no terminal at which to ask: {question}");
            bail!(Exit::Unconfirmed.because(cause).next("add --yes"));
        }
        let default = if risk == Risk::Cost { "Y/n" } else { "y/N" };
        write!(stderr(), "{} [{default}] ", inline(question))?;
        let mut answer = String::new();
        let is_answered = stdin().read_line(&mut answer)? > 0;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            "" if is_answered && risk == Risk::Cost => Ok(()),
            _ => bail!(Exit::Unconfirmed.because("you declined, so nothing was changed")),
        }
    }
}

/// `None` for what the caller's roles, or a service account's allowlist, leave out.
pub fn permitted<T>(result: client::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Some(Code::Forbidden) => Ok(None),
        result => Ok(Some(result?)),
    }
}

pub async fn only_tenant(api: &Client) -> Result<String> {
    only::<Tenant>(api.all(ListTenantsRequest::default()).await)
}

fn only<R: Resource>(listed: client::Result<Vec<R>>) -> Result<String> {
    let (noun, listed) = (R::NOUN, permitted(listed)?);
    let ids = Vec::from_iter(listed.iter().flatten().filter(|it| !it.has_ended()).map(R::id));
    let unknown = |cause: String| Exit::BadInput.because(cause);
    let choose = format!("add --{noun}, or set GPUAAS_{}", noun.to_uppercase());
    bail!(match ids[..] {
        [id] => return Ok(id.to_owned()),
        _ if listed.is_none() => unknown(format!("the {noun} is not known")).next(choose),
        [] =>
            unknown(format!("there is no {noun} yet")).next(format!("run `gpuaas {noun} create`")),
        _ => unknown(format!("the {noun} could be {}", some_of(&ids))).next(choose),
    })
}
