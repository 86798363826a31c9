//! The Secrets of one Kubernetes namespace.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Context, bail};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Config,
    api::{ObjectMeta, Patch, PatchParams},
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use site_manager::store::KubernetesConfig;

const TIMEOUT: Duration = Duration::from_secs(30);

/// The text under each of a Secret's keys.
pub type Contents = BTreeMap<String, String>;

pub struct Namespace(Api<Secret>);

impl Namespace {
    pub async fn connect(settings: &KubernetesConfig) -> anyhow::Result<Self> {
        let config = match &settings.kubeconfig {
            Some(path) => read_kubeconfig(path).await,
            None => Config::incluster().context("it is needed outside a pod"),
        };
        let mut config = config.context("bad setting `kubernetes.kubeconfig`")?;
        (config.proxy_url, config.read_timeout) = (None, Some(TIMEOUT));
        Ok(Self(Api::namespaced(config.try_into()?, &settings.namespace)))
    }

    pub async fn read(&self, name: &str) -> anyhow::Result<Option<Contents>> {
        let text = |(key, value): (_, ByteString)| (key, String::from_utf8_lossy(&value.0).into());
        let secret = self.0.get_opt(name).await?;
        Ok(secret.map(|it| it.data.unwrap_or_default().into_iter().map(text).collect()))
    }

    /// By server-side apply, the only way to create an object that a Role can limit to given names.
    pub async fn write(&self, name: &str, contents: Contents) -> anyhow::Result<()> {
        let data = contents.into_iter().map(|(key, text)| (key, ByteString(text.into())));
        let secret = Secret {
            metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
            data: Some(data.collect()),
            ..Secret::default()
        };
        self.0.patch(name, &PatchParams::apply("gpuaas").force(), &Patch::Apply(secret)).await?;
        Ok(())
    }
}

async fn read_kubeconfig(path: &Path) -> anyhow::Result<Config> {
    let file = match Kubeconfig::read_from(path) {
        // The parser quotes the lines around a mistake, and one may hold a token.
        Err(KubeconfigError::Parse(_)) => bail!("{} is not a kubeconfig", path.display()),
        read => read?,
    };
    Ok(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
}
