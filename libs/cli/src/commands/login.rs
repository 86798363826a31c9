//! `gpuaas login` and `gpuaas logout`.

use std::path::{self, PathBuf};

use anyhow::{Context as _, Result, bail};
use domain::{PrincipalId, RealmName};
use proto::auth::v1::{Caller, GetCallerRequest};
use url::Url;

use crate::{
    access::{
        Endpoint,
        contexts::{Context, Contexts},
        dev::{self, Dev},
        tokens::{self, Method, Provider},
        variable,
    },
    failure::Exit,
    options::Options,
    output::{self, Tone},
    saved,
    session::permitted,
};

const CLIENT_ID: &str = "gpuaas-cli";

#[derive(clap::Args)]
#[command(after_help = examples![
    "login --api https://api.example.com:8443 --issuer https://id.example.com/realms/acme",
    "login --api https://api.example.com:8443 -t acme -p lab --account 0199c5a2 --secret-file -",
    "login --api https://api.example.com:8443 --context ci --token-file api-key.txt",
    "login --context ci",
])]
pub struct Login {
    /// The OIDC issuer at which a person logs in, with a code
    #[arg(long, value_name = "URL", conflicts_with = "account")]
    issuer: Option<String>,
    /// How the issuer knows this program
    #[arg(long, value_name = "ID", default_value = CLIENT_ID)]
    client_id: String,
    /// The authority of the issuer's certificate, in place of the system's
    #[arg(long, value_name = "FILE", requires = "issuer")]
    issuer_ca: Option<PathBuf>,
    /// Log in as the service account with this id
    #[arg(long, value_name = "ID", requires = "secret_file")]
    account: Option<PrincipalId>,
    /// Holds that account's client secret. `-` is standard input
    #[arg(long, value_name = "FILE", requires = "account")]
    secret_file: Option<PathBuf>,
    /// The tenant's realm, if it is not named like the tenant
    #[arg(long)]
    realm: Option<RealmName>,
}

/// What is known of a site before the login.
struct Site {
    name: String,
    endpoint: Endpoint,
    /// How to log in, unless the flags say.
    usual: Option<Method>,
}

impl Login {
    pub async fn run(self, options: &Options) -> Result<()> {
        let realm =
            self.realm.clone().map(String::from).or(options.tenant.clone().map(String::from));
        let Site { name, endpoint, usual } = self.site(options, realm.as_deref())?;
        let endpoint = endpoint.amended(&options.connection)?;
        let api = endpoint.client()?;
        let login = match self.method(realm)?.or(usual) {
            _ if let Some(path) = &options.connection.token_file => {
                tokens::Login::of_token(saved::credential(path)?)
            }
            Some(Method::Person { provider, .. }) => with_a_code(provider).await?,
            Some(Method::ServiceAccount { realm, account_id, secret }) => {
                tokens::Login::of_account(&endpoint, realm, account_id, secret).await?
            }
            Some(Method::Token) | None => bail!(
                Exit::BadInput
                    .because("it is not known how to log in there")
                    .next("add --issuer, --account or --token-file")
            ),
        };
        let caller = api.with_token(&login.access_token).call(&GetCallerRequest {}).await;
        let caller: Option<Caller> = permitted(caller).context("the API refused the login")?;

        let mut edit = Contexts::edit().await?;
        let own_tenant = caller.as_ref().and_then(|caller| caller.tenant_id.parse().ok());
        let before = edit.saved.contexts.remove(&name).filter(|it| it.endpoint.api == endpoint.api);
        let (tenant_before, project_before) = before.map(|it| (it.tenant, it.project)).unzip();
        let tenant = options.tenant.clone().or(own_tenant).or(tenant_before.clone().flatten());
        let project_before = project_before.flatten().filter(|_| tenant_before.flatten() == tenant);
        let project = options.project.clone().or(project_before);
        let context = Context { endpoint, tenant, project, login: Some(login) };
        edit.saved.contexts.insert(name.clone(), context);
        edit.saved.current = Some(name.clone());
        edit.commit()?;

        let who = caller.map(|caller| format!(" as {}", caller.name)).unwrap_or_default();
        output::note(format!("Logged in{who}. The current context is {name}."));
        Ok(())
    }

    /// The one at `--api`, else that of a context, else a running `gpuaas dev`.
    fn site(&self, options: &Options, realm: Option<&str>) -> Result<Site> {
        let connection = &options.connection;
        let named = connection.context.clone().or_else(|| variable("GPUAAS_CONTEXT"));
        // As for any command, a flag wins over a variable.
        let ambient = || variable("GPUAAS_API").filter(|_| connection.dir.is_none());
        let is_saved =
            |name: &String| Contexts::read().is_ok_and(|it| it.contexts.contains_key(name));
        let api = connection
            .api
            .clone()
            .or_else(|| ambient().filter(|_| !connection.context.iter().any(is_saved)));
        if let Some(api) = &api {
            let host = || Some(Url::parse(api).ok()?.host_str()?.to_owned());
            let name = named.or_else(host).unwrap_or_default();
            return Ok(Site { name, endpoint: Endpoint::at(api.clone()), usual: None });
        }
        let Contexts { current, mut contexts } = Contexts::read()?;
        if connection.dir.is_none()
            && let Some((name, context)) =
                named.clone().or(current).and_then(|name| contexts.remove_entry(&name))
        {
            let usual = context.login.map(|login| login.method);
            return Ok(Site { name, endpoint: context.endpoint, usual });
        }
        let dir = connection.dir.clone().or_else(|| variable("GPUAAS_DIR").map(PathBuf::from));
        let unknown =
            || Exit::BadInput.because("it is not known where to log in").next("add --api");
        let dev = Dev::running_in(&dir.or_else(dev::find).ok_or_else(unknown)?)?;
        Ok(Site {
            name: named.unwrap_or_else(|| "dev".to_owned()),
            endpoint: dev.token_endpoint(),
            usual: Some(self.person(dev.issuer(realm))?),
        })
    }

    /// What the flags ask for.
    fn method(&self, realm: Option<String>) -> Result<Option<Method>> {
        let Some((account, file)) = self.account.as_ref().zip(self.secret_file.as_ref()) else {
            return self.issuer.clone().map(|issuer| self.person(issuer)).transpose();
        };
        let unknown = || Exit::BadInput.because("the account's tenant is not known");
        let realm = realm.ok_or_else(|| unknown().next("add --tenant"))?;
        let (account_id, secret) = (account.to_string(), saved::credential(file)?);
        Ok(Some(Method::ServiceAccount { realm, account_id, secret }))
    }

    fn person(&self, issuer: String) -> Result<Method> {
        let ca = self.issuer_ca.as_ref().map(path::absolute).transpose()?;
        let provider = Provider { issuer, client_id: self.client_id.clone(), ca };
        Ok(Method::Person { provider, refresh_token: None })
    }
}

async fn with_a_code(provider: Provider) -> Result<tokens::Login> {
    let issuer = provider.discover().await?;
    let device = issuer.begin_device_login().await?;
    let page = device.verification_uri_complete.as_ref().unwrap_or(&device.verification_uri);
    output::tell(Tone::Strong, "Open:", page);
    output::tell(Tone::Strong, "Code:", &device.user_code);
    Ok(tokens::Login::of_person(provider, &issuer.finish_device_login(&device).await?))
}

pub async fn log_out(options: &Options) -> Result<()> {
    let mut edit = Contexts::edit().await?;
    let named = options.connection.context.clone().or_else(|| variable("GPUAAS_CONTEXT"));
    let name = named.or(edit.saved.current.clone());
    let name = name.ok_or_else(|| Exit::NotFound.because("there is no current context"))?;
    let context = edit.saved.get(&name)?;
    let login = context.login.take();
    context.login = login.as_ref().and_then(tokens::Login::without_secrets);
    edit.commit()?;
    if let Some(login) = login {
        login.end().await;
    }
    output::note(format!("Logged out of {name}."));
    Ok(())
}
