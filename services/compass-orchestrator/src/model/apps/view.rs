//! An instance in the API and in events, and its routes.

use std::collections::BTreeMap;

use domain::{Error, Result, Scope, quoted};
use proto::apps::v1::{self as api, InstanceState};
use reconcile::{Record, Resource};

use super::{
    Host, Instance, Key,
    deployment::base_path,
    manifest::{BaseUrlMode, Endpoint, Exposure},
    members::Member,
    shown,
};

impl Instance {
    pub fn state_word(&self) -> &'static str {
        self.state().as_str_name().trim_start_matches("INSTANCE_STATE_")
    }

    /// An attached project learns what it needs to use the instance, and nothing of its owner's.
    pub fn view(record: &Record<Self>, scope: &Scope, ingress: Option<&str>) -> api::Instance {
        let (instance, summary) = (&record.resource, Self::summary(record, ingress));
        if scope.covers(&instance.owner) {
            let members = instance.members.iter().map(Member::view).collect();
            return api::Instance {
                members,
                bootstrap_keys: instance.keys.iter().map(Key::view).collect(),
                ..summary
            };
        }
        let api::Instance {
            instance_id,
            name,
            tenant_id,
            app_id,
            app_version,
            state,
            created_at,
            version,
            endpoints,
            ..
        } = summary;
        let proxied = endpoints.into_iter().filter(|it| !it.url.is_empty());
        api::Instance {
            instance_id,
            name,
            tenant_id,
            app_id,
            app_version,
            state,
            created_at,
            version,
            endpoints: proxied
                .map(|it| api::AppEndpoint { name: it.name, url: it.url, ..Default::default() })
                .collect(),
            tenant_wide: true,
            attached_project_ids: instance
                .projects_within(scope)
                .map(ToString::to_string)
                .collect(),
            ..api::Instance::default()
        }
    }

    pub(super) fn summary(record: &Record<Self>, ingress: Option<&str>) -> api::Instance {
        fn texts(ids: &BTreeMap<String, impl ToString>) -> BTreeMap<String, String> {
            ids.iter().map(|(name, id)| (name.clone(), id.to_string())).collect()
        }
        let instance = &record.resource;
        let (deployment, placement) = (&instance.deployment, instance.placement.as_ref());
        let reason = instance
            .fault
            .as_ref()
            .or(record.progress.waiting_for.as_ref())
            .or(instance.ending.as_ref());
        let is_calm = instance.state() == InstanceState::Running && instance.silent_since.is_none();
        let events = instance.events.iter().cloned();
        let events = events.map(|(at, state, reason)| api::InstanceEvent {
            at: Some(proto::time::encode(at)),
            state,
            reason,
        });
        let endpoints = deployment.manifest.endpoints.iter().filter(|_| instance.ending.is_none());
        api::Instance {
            instance_id: instance.id.to_string(),
            name: instance.name.clone(),
            tenant_id: instance.owner.tenant_id.to_string(),
            project_id: instance.owner.project_id.to_string(),
            app_id: instance.app_id.to_string(),
            app_version: deployment.manifest.version.to_string(),
            state: instance.state().into(),
            phase: instance.phase().into(),
            reason: reason.filter(|_| !is_calm).cloned().unwrap_or_default(),
            node_id: placement.map(|it| it.host.node_id.to_string()).unwrap_or_default(),
            gpus: placement.map(|it| it.gpus.clone()).unwrap_or_default(),
            parameters: shown(&deployment.manifest.with_defaults(&deployment.parameters)),
            secrets: texts(&deployment.secrets),
            volumes: texts(&deployment.volumes),
            endpoints: endpoints
                .filter_map(|(name, it)| instance.endpoint(name, it, ingress))
                .collect(),
            controller_id: instance.controller.clone().map(String::from).unwrap_or_default(),
            members: Vec::new(),
            bootstrap_keys: Vec::new(),
            tenant_wide: instance.attached.is_some(),
            attached_project_ids: instance
                .attached
                .iter()
                .flatten()
                .map(ToString::to_string)
                .collect(),
            events: events.collect(),
            created_at: Some(proto::time::encode(record.progress.created_at)),
            progress: Some((&record.progress).into()),
            version: record.version,
        }
    }

    /// Without its ticket. Only a running instance has routes.
    pub fn route(&self, name: &str, scope: &Scope, ingress: Option<&str>) -> Result<api::AppRoute> {
        let endpoint = self.deployment.manifest.endpoints.get(name);
        let endpoint = endpoint.filter(|it| it.exposure_modes.contains(&Exposure::PlatformProxy));
        let endpoint = endpoint.ok_or_else(|| {
            Error::not_found("an endpoint with platform_proxy named", quoted(name))
        })?;
        let ingress = ingress.ok_or_else(|| {
            Error::conflict("this site has no ingress; use the endpoint's ssh_tunnel")
        })?;
        if self.state() != InstanceState::Running {
            return Err(self.is(self.state_word()));
        }
        Ok(api::AppRoute {
            instance_id: self.id.to_string(),
            name: name.into(),
            tenant_id: self.owner.tenant_id.to_string(),
            url: self.url(name, ingress),
            platform_path: endpoint.proxy.base_url_mode == BaseUrlMode::PlatformPath,
            generation: self.generation,
            caller_project_ids: self.projects_within(scope).map(ToString::to_string).collect(),
            ticket: String::new(),
        })
    }

    fn endpoint(
        &self,
        name: &str,
        endpoint: &Endpoint,
        ingress: Option<&str>,
    ) -> Option<api::AppEndpoint> {
        let placement = self.placement.as_ref()?;
        let (port, Host { user, address, .. }) = (*placement.ports.get(name)?, &placement.host);
        let ingress =
            ingress.filter(|_| endpoint.exposure_modes.contains(&Exposure::PlatformProxy));
        let is_private = ingress.is_none() || endpoint.exposure_modes.contains(&Exposure::Private);
        Some(api::AppEndpoint {
            name: name.into(),
            url: ingress.map(|ingress| self.url(name, ingress)).unwrap_or_default(),
            node_port: port.into(),
            ssh_tunnel: if is_private {
                format!("ssh -N -L {port}:127.0.0.1:{port} {user}@{address}")
            } else {
                String::new()
            },
        })
    }

    fn url(&self, endpoint: &str, ingress: &str) -> String {
        ingress.trim_end_matches('/').replace("{instance_id}", self.id.as_str())
            + &base_path(&self.id, endpoint)
    }
}
