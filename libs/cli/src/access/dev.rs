//! A running `gpuaas dev`, whose simulated identity provider signs whatever token is asked of it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use domain::{Reach, Role};
use proto::auth::v1::{GetTenantRequest, Tenant};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Endpoint, folder, tokens::Tokens};
use crate::{
    failure::{Exit, Failure},
    options::Options,
    session::only_tenant,
};

const MANIFEST: &str = "dev.json";
const PLATFORM: &str = "platform";

#[derive(Deserialize)]
pub struct Dev {
    #[serde(skip)]
    dir: PathBuf,
    api: String,
    token_api: String,
    sim: String,
    idp: String,
    ca: PathBuf,
    cert: PathBuf,
    key: PathBuf,
}

pub struct Identity {
    sim: String,
    realm: String,
    claims: Value,
}

/// `./.gpuaas`, or else where the latest stack has said that it runs.
pub fn find() -> Option<PathBuf> {
    let pointer = folder("XDG_STATE_HOME", ".local/state").map(|folder| folder.join("dev"));
    let latest = pointer.ok().and_then(|pointer| fs::read_to_string(pointer).ok());
    let latest = latest.map(|path| path.trim_end_matches('\n').into());
    [PathBuf::from(".gpuaas")].into_iter().chain(latest).find(|dir| dir.join(MANIFEST).exists())
}

impl Dev {
    pub fn running_in(dir: &Path) -> Result<Self> {
        let path = dir.join(MANIFEST);
        let manifest = fs::read(&path).map_err(|_| absent(&dir.display().to_string()))?;
        let dev = serde_json::from_slice(&manifest);
        let dev = dev.with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self { dir: dir.to_owned(), ..dev })
    }

    /// The portal's listener.
    pub fn endpoint(&self) -> Endpoint {
        let [ca, cert, key] = [&self.ca, &self.cert, &self.key].map(|it| Some(self.dir.join(it)));
        Endpoint { api: self.api.clone(), ca, cert, key }
    }

    /// The listener for people and service accounts.
    pub fn token_endpoint(&self) -> Endpoint {
        Endpoint { ca: Some(self.dir.join(&self.ca)), ..Endpoint::at(self.token_api.clone()) }
    }

    pub fn issuer(&self, realm: Option<&str>) -> String {
        format!("{}/realms/{}", self.idp, realm.unwrap_or(PLATFORM))
    }

    /// The operator, unless `--as` names another role.
    pub async fn identity(&self, options: &Options) -> Result<Identity> {
        let role = options.connection.role.unwrap_or(Role::PlatformSuperAdmin);
        if role.reach() == Reach::Platform {
            return Ok(self.holder(role, PLATFORM));
        }
        if role.reach() == Reach::Project && options.project.is_none() {
            bail!(
                Exit::BadInput
                    .because(format!("{role} is a role in a project"))
                    .next("add --project")
            );
        }
        let operator = Arc::new(Tokens::Dev(self.holder(Role::PlatformSuperAdmin, PLATFORM)));
        let operator = operator.authorize(&self.endpoint().client()?);
        let tenant_id = match &options.tenant {
            Some(id) => id.to_string(),
            None => only_tenant(&operator).await?,
        };
        let tenant: Tenant = operator.call(&GetTenantRequest { tenant_id }).await?;
        let mut identity = self.holder(role, &tenant.realm_name);
        identity.claims["domain_id"] = tenant.tenant_id.into();
        if role.reach() == Reach::Project {
            identity.claims["project_id"] = json!(options.project);
        }
        Ok(identity)
    }

    fn holder(&self, role: Role, realm: &str) -> Identity {
        let subject = format!("dev {role}").to_lowercase().replace(' ', "-");
        let claims = json!({ "sub": subject, "roles": [role] });
        Identity { sim: self.sim.clone(), realm: realm.to_owned(), claims }
    }
}

impl Identity {
    pub async fn token(&self) -> Result<String> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let http = http.timeout(Duration::from_secs(30)).build()?;
        let body = json!({ "realm": self.realm, "claims": self.claims });
        let reply = http.post(format!("{}/token", self.sim)).json(&body).send().await;
        let reply = reply.map_err(|_| absent(&self.sim))?.error_for_status()?;
        Ok(reply.json::<client::oidc::Tokens>().await?.access_token.expose_secret().to_owned())
    }
}

fn absent(place: &str) -> Failure {
    let absent = Exit::Unavailable.because(format!("no `gpuaas dev` is running at {place}"));
    absent.next("start it, or reach a real site with `gpuaas login --api URL`")
}
