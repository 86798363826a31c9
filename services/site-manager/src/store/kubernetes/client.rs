//! The few calls that we make to the API server.

use std::{path::Path, time::Duration};

use anyhow::{Context, bail, ensure};
use domain::SiteId;
use http::{Method, Request, header::CONTENT_TYPE};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
    core::ListMeta,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use store::Error;
use tokio::time::timeout;
use url::form_urlencoded::byte_serialize;

use super::{
    KubernetesConfig,
    object::{API_VERSION, Object, name},
};
use crate::{model::is_host, outbound};

const TIMEOUT: Duration = Duration::from_secs(10);
const CHUNK: usize = 250;

#[derive(Clone)]
pub(super) struct Client {
    kube: kube::Client,
    pub(super) namespace: String,
    dry_run: bool,
}

#[derive(Deserialize)]
pub(super) struct Chunk {
    pub metadata: ListMeta,
    pub items: Vec<Object>,
}

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("the object does not exist")]
    Absent,
    #[error("the object exists already, or has changed")]
    Conflict,
    #[error("the CRD sites.forge.nvidia.io is not installed; apply deploy/crds/sites.yaml")]
    Undefined,
    #[error("the installed CRD would drop what we write; apply deploy/crds/sites.yaml ({0})")]
    Pruned(String),
    #[error("the Kubernetes API server denied us; deploy/crds/rbac.yaml has what we need ({0})")]
    Denied(String),
    #[error("the Kubernetes API server refused a request ({0})")]
    Refused(String),
    #[error("the Kubernetes API server is not answering ({0})")]
    Outage(String),
}

impl Client {
    pub(super) async fn new(settings: &KubernetesConfig) -> anyhow::Result<Self> {
        let namespace = settings.namespace.clone();
        let is_plain = !namespace.contains(|it: char| it.is_uppercase() || ".:".contains(it));
        ensure!(
            is_plain && is_host(&namespace),
            "bad setting `kubernetes.namespace`: {namespace:?} is not the name of a namespace"
        );
        let mut config = settings.connection().await?;
        // A repeated create would find its own first attempt, and report a duplicate.
        config.default_retry = false;
        Ok(Self {
            kube: config.try_into().context("bad setting `kubernetes.kubeconfig`")?,
            namespace,
            dry_run: false,
        })
    }

    /// Its writes are checked in full, and not made.
    pub(super) fn rehearsing(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    pub(super) async fn own_namespace(&self) -> Result<Object, Fault> {
        self.call(Method::GET, format!("/api/v1/namespaces/{}", self.namespace), None).await
    }

    pub(super) async fn get(&self, id: &SiteId) -> Result<Object, Fault> {
        self.call(Method::GET, format!("{}/{}", self.sites(), name(id)), None).await
    }

    /// `cursor` is empty at first.
    pub(super) async fn list(&self, cursor: &str) -> Result<Chunk, Fault> {
        let cursor: String = byte_serialize(cursor.as_bytes()).collect();
        let path = format!("{}?limit={CHUNK}&continue={cursor}", self.sites());
        self.call(Method::GET, path, None).await
    }

    pub(super) async fn create(&self, object: &Object) -> Result<Object, Fault> {
        self.write(Method::POST, self.sites(), Some(&object.0)).await
    }

    pub(super) async fn replace_status(&self, id: &SiteId, to: &Object) -> Result<Object, Fault> {
        self.write(Method::PUT, format!("{}/{}/status", self.sites(), name(id)), Some(&to.0)).await
    }

    pub(super) async fn patch(&self, id: &SiteId, patch: &Object) -> Result<Object, Fault> {
        self.write(Method::PATCH, format!("{}/{}", self.sites(), name(id)), Some(&patch.0)).await
    }

    pub(super) async fn delete(&self, id: &SiteId) -> Result<(), Fault> {
        self.write(Method::DELETE, format!("{}/{}", self.sites(), name(id)), None).await.map(drop)
    }

    fn sites(&self) -> String {
        format!("/apis/{API_VERSION}/namespaces/{}/sites", self.namespace)
    }

    /// Strictly, or a field that the CRD does not list would be dropped in silence.
    async fn write(
        &self,
        method: Method,
        path: String,
        body: Option<&Value>,
    ) -> Result<Object, Fault> {
        let dry_run = if self.dry_run { "&dryRun=All" } else { "" };
        let query = "fieldManager=site-manager&fieldValidation=Strict";
        self.call(method, format!("{path}?{query}{dry_run}"), body).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: String,
        body: Option<&Value>,
    ) -> Result<T, Fault> {
        let format = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, format);
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
        let mut request = request.map_err(|error| Fault::Refused(error.to_string()))?;
        // As text, since kube would log a reply that it cannot read, with any clear OTP in it.
        let reply = outbound::traced("site-crd-client", |headers| {
            request.headers_mut().extend(headers);
            timeout(TIMEOUT, self.kube.request_text(request))
        });
        let text = reply.await.map_err(|_| Fault::Outage(format!("waited {TIMEOUT:?}")))??;
        serde_json::from_str(&text).map_err(|_| Fault::Outage("a reply was not understood".into()))
    }
}

impl KubernetesConfig {
    /// Not `Config::infer`, which would take whatever cluster ~/.kube/config points at.
    pub async fn connection(&self) -> anyhow::Result<Config> {
        let config = match &self.kubeconfig {
            Some(path) => read_kubeconfig(path).await,
            None => Config::incluster().context("it is needed outside a pod"),
        };
        let mut config = config.context("bad setting `kubernetes.kubeconfig`")?;
        config.proxy_url = None;
        Ok(config)
    }
}

async fn read_kubeconfig(path: &Path) -> anyhow::Result<Config> {
    let file = match Kubeconfig::read_from(path) {
        // The parser quotes the lines around a mistake, and one may hold a token.
        Err(KubeconfigError::Parse(_)) => bail!("{} is not a kubeconfig", path.display()),
        read => read?,
    };
    let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    ensure!(!config.accept_invalid_certs, "insecure-skip-tls-verify is not supported");
    Ok(config)
}

impl Fault {
    /// For a write to an object that was just read.
    pub(super) fn of_change(self) -> Error {
        match self {
            Self::Absent | Self::Conflict => Error::Contended,
            other => other.into(),
        }
    }
}

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else { return Self::Outage(domain::chain(&error)) };
        let names_a_site = status
            .details
            .as_ref()
            .is_some_and(|details| details.kind == "sites" && !details.name.is_empty());
        match status.code {
            // A bare 404 is about the path, and must not make a site look deleted.
            404 if names_a_site => Self::Absent,
            404 if status.details.as_ref().is_none_or(|it| it.kind != "namespaces") => {
                Self::Undefined
            }
            409 => Self::Conflict,
            400 | 422 if status.message.contains("unknown field") => Self::Pruned(status.message),
            401 | 403 => Self::Denied(status.message),
            // 410 is for a list that took too long to continue.
            408 | 410 | 429 | 500.. => Self::Outage(status.message),
            _ => Self::Refused(status.message),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Absent | Fault::Conflict | Fault::Refused(_) => Self::broken(fault),
            // It passes, or an operator puts it right.
            Fault::Undefined | Fault::Pruned(_) | Fault::Denied(_) | Fault::Outage(_) => {
                Self::Unavailable(fault.into())
            }
        }
    }
}
