//! Which API a command talks to, and as whom.

pub mod contexts;
pub mod dev;
pub mod tokens;

use std::{
    env,
    path::{self, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use client::{Client, Retries};
use domain::{ProjectId, TenantId};
use mesh::retry::Policy;
use serde::{Deserialize, Serialize};

use self::{contexts::Contexts, dev::Dev, tokens::Tokens};
use crate::{
    failure::Exit,
    options::{Connection, Options},
    saved,
};

/// Someone is waiting, and would rather hear of an outage within seconds.
const PATIENCE: Policy = Policy {
    retries: 4,
    first_backoff: Duration::from_millis(250),
    max_backoff: Duration::from_secs(10),
    failures_to_open: 1_000,
    ..Policy::UNAVAILABLE
};

/// Holds paths rather than certificates, since those are renewed.
#[derive(Clone, Deserialize, Serialize)]
pub struct Endpoint {
    pub api: String,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

pub struct Target {
    /// How it was chosen, for people.
    pub origin: String,
    pub endpoint: Endpoint,
    pub tokens: Arc<Tokens>,
    pub tenant: Option<TenantId>,
    pub project: Option<ProjectId>,
}

enum Choice {
    Api(String),
    Context(String),
    Dev(PathBuf),
}

impl Target {
    pub async fn choose(options: &Options) -> Result<Self> {
        let Options { connection, tenant, project, .. } = options;
        let (mut tenant, mut project) = (tenant.clone(), project.clone());
        let choice = Choice::make(connection)?;
        if connection.role.is_some() && !matches!(choice, Choice::Dev(_)) {
            bail!(Exit::BadInput.because("--as works only with `gpuaas dev`").next("add --dir"));
        }
        if connection.token_file.is_some() && !matches!(choice, Choice::Api(_)) {
            bail!(Exit::BadInput.because("--token-file needs --api"));
        }
        let (origin, endpoint, tokens) = match choice {
            Choice::Api(api) => {
                let none = || Exit::BadInput.because("--api needs --token-file or GPUAAS_TOKEN");
                let token = connection.token()?.ok_or_else(none)?;
                ("--api".to_owned(), Endpoint::at(api), Tokens::Fixed(token.into()))
            }
            Choice::Context(name) => {
                let context = Contexts::read()?.take(&name)?;
                // A project's id means nothing in another tenant.
                if tenant.is_none() || tenant == context.tenant {
                    (tenant, project) = (context.tenant, project.or(context.project));
                }
                (format!("context {name}"), context.endpoint, Tokens::saved(name))
            }
            Choice::Dev(dir) => {
                let dev = Dev::running_in(&dir)?;
                let identity = dev.identity(options).await?;
                (format!("dev mode in {}", dir.display()), dev.endpoint(), Tokens::Dev(identity))
            }
        };
        let endpoint = endpoint.amended(connection)?;
        Ok(Self { origin, endpoint, tokens: Arc::new(tokens), tenant, project })
    }

    pub fn client(&self) -> Result<Client> {
        Ok(self.tokens.authorize(&self.endpoint.client()?))
    }
}

impl Choice {
    /// A flag, a variable, the current context, or else a running `gpuaas dev`.
    fn make(connection: &Connection) -> Result<Self> {
        let Connection { api, context, dir, .. } = connection.clone();
        if let Some(flag) = Self::one("--api, --context and --dir", api, context, dir)? {
            return Ok(flag);
        }
        let [api, context, dir] = ["GPUAAS_API", "GPUAAS_CONTEXT", "GPUAAS_DIR"].map(variable);
        let names = "GPUAAS_API, GPUAAS_CONTEXT and GPUAAS_DIR";
        if let Some(variable) = Self::one(names, api, context, dir.map(PathBuf::from))? {
            return Ok(variable);
        }
        let found = Contexts::read()?.current.map(Self::Context);
        found.or_else(|| dev::find().map(Self::Dev)).ok_or_else(|| {
            let none =
                Exit::Denied.because("you are not logged in, and no `gpuaas dev` is running");
            none.next("run `gpuaas login --api URL`, or start `gpuaas dev`").into()
        })
    }

    fn one(
        names: &str,
        api: Option<String>,
        context: Option<String>,
        dir: Option<PathBuf>,
    ) -> Result<Option<Self>> {
        let given = [api.map(Self::Api), context.map(Self::Context), dir.map(Self::Dev)];
        let mut given = given.into_iter().flatten();
        match (given.next(), given.next()) {
            (only, None) => Ok(only),
            _ => bail!(Exit::BadInput.because(format!("give only one of {names}"))),
        }
    }
}

impl Connection {
    /// A token that was handed over, as opposed to one of a login.
    pub fn token(&self) -> Result<Option<String>> {
        let file = self.token_file.as_deref().map(saved::credential).transpose()?;
        Ok(file.or_else(|| variable("GPUAAS_TOKEN")))
    }
}

impl Endpoint {
    pub fn at(api: String) -> Self {
        Self { api, ca: None, cert: None, key: None }
    }

    /// With the files that the flags name, by paths that hold from any directory.
    pub fn amended(self, flags: &Connection) -> Result<Self> {
        let pick = |flag: &Option<PathBuf>, own: Option<PathBuf>| {
            flag.clone().or(own).map(path::absolute).transpose()
        };
        let (ca, cert) = (pick(&flags.ca, self.ca)?, pick(&flags.cert, self.cert)?);
        Ok(Self { api: self.api, ca, cert, key: pick(&flags.key, self.key)? })
    }

    /// Without a token.
    pub fn client(&self) -> Result<Client> {
        let mut builder = Client::builder(&self.api).for_terminals();
        if let Some(ca) = &self.ca {
            builder = builder.trust(&saved::credential(ca)?);
        }
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => {
                builder = builder.identity(&saved::credential(cert)?, &saved::credential(key)?);
            }
            (None, None) => {}
            _ => bail!(Exit::BadInput.because("--cert and --key go together")),
        }
        let client = builder.build().map_err(|why| Exit::BadInput.because(anyhow::anyhow!(why)))?;
        let [orders, quota, exports, other] = [PATIENCE; 4];
        Ok(client.with_retries(Retries { orders, quota, exports, other }))
    }
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|it| domain::text::trim(&it).to_owned()).filter(|it| !it.is_empty())
}

/// Our folder within one of XDG's, which lies at `usual` in the home unless `name` moves it.
fn folder(name: &str, usual: &str) -> Result<PathBuf> {
    let moved = env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = moved.or_else(|| Some(env::home_dir()?.join(usual)));
    Ok(base.with_context(|| format!("neither HOME nor {name} is set"))?.join("gpuaas"))
}
