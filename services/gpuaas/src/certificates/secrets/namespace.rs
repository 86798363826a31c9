//! The Secrets of one Kubernetes namespace.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams},
};
use site_manager::store::KubernetesConfig;

const TIMEOUT: Duration = Duration::from_secs(30);

/// The text under each of a Secret's keys.
pub type Contents = BTreeMap<String, String>;

pub struct Namespace(Api<Secret>);

impl Namespace {
    pub async fn connect(settings: &KubernetesConfig) -> anyhow::Result<Self> {
        let mut config = settings.connection().await?;
        config.read_timeout = Some(TIMEOUT);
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
