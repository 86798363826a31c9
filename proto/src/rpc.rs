//! What each RPC declares about itself.

use domain::{Identity, Permission, Service};
use prost::Name;
use prost_reflect::{FieldDescriptor, MethodDescriptor};

use crate::{
    HttpBody,
    generated::google::api::{HttpRule, http_rule::Pattern},
    options::v1::Rule,
    pool,
};

/// An RPC with its options read and checked.
#[derive(Clone, Debug)]
pub struct Rpc {
    pub descriptor: MethodDescriptor,
    /// The gRPC path, `/package.Service/Method`.
    pub path: String,
    pub access: Access,
    pub callers: Vec<Caller>,
    /// Absent for an RPC that the edge does not serve.
    pub http: Option<Binding>,
    pub correlation_is_key: bool,
    /// Its GET route also answers a POST with a form.
    pub takes_form: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Made for a user, whose passport must grant this.
    User(Permission),
    /// Made by a peer on its own behalf.
    Background,
    /// An OAuth route, whose handler checks the credentials in the request itself.
    Public,
}

/// A kind of peer that an RPC admits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Service(Service),
    AnyService,
    Node,
    Cluster,
    Anonymous,
}

#[derive(Clone, Debug)]
pub struct Binding {
    /// In upper case.
    pub method: &'static str,
    /// With `{field}` for each path parameter.
    pub template: String,
    /// Whether the fields outside the path come from a JSON body rather than the query.
    pub has_body: bool,
    /// The `HttpBody` field that takes the body as it is.
    pub file_field: Option<String>,
    pub status: u16,
    /// What the reply holds, if it is an `HttpBody`.
    pub media_type: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{rpc}: {problem}")]
pub struct ContractError {
    rpc: String,
    problem: String,
}

impl Rpc {
    /// Every RPC of the contract.
    pub fn all() -> Result<Vec<Self>, ContractError> {
        let methods =
            |service: prost_reflect::ServiceDescriptor| service.methods().collect::<Vec<_>>();
        pool().services().flat_map(methods).map(Self::read).collect()
    }

    /// Fails unless the method declares a known permission and at least one caller.
    pub fn read(descriptor: MethodDescriptor) -> Result<Self, ContractError> {
        let broken =
            |problem: String| ContractError { rpc: descriptor.full_name().to_owned(), problem };
        let rule: Rule = option(&descriptor, "gpuaas.options.v1.rule")
            .ok_or_else(|| broken("it declares no rule".into()))?;

        let access = match rule.permission.as_str() {
            "background" => Access::Background,
            "public" => Access::Public,
            name => Access::User(
                name.parse().map_err(|_| broken(format!("{name:?} is not a permission")))?,
            ),
        };
        let callers = rule
            .callers
            .iter()
            .map(|name| Caller::named(name).ok_or_else(|| broken(format!("{name:?} is no caller"))))
            .collect::<Result<Vec<_>, _>>()?;
        if callers.is_empty() {
            return Err(broken("it declares no callers".into()));
        }

        let http = option(&descriptor, "google.api.http").and_then(|http| binding(http, &rule));
        if http.is_some() && access == Access::Background {
            return Err(broken("a background call cannot have an HTTP route".into()));
        }
        if let Some(name) = http.as_ref().and_then(|http| http.file_field.as_ref())
            && !descriptor.input().get_field_by_name(name).is_some_and(|field| is_file(&field))
        {
            return Err(broken(format!(
                "its body {name:?} is neither \"*\" nor an HttpBody field"
            )));
        }
        let replies_with_file = descriptor.output().full_name() == HttpBody::full_name();
        if http.as_ref().is_some_and(|http| http.media_type.is_some() != replies_with_file) {
            return Err(broken(
                "an HttpBody reply needs a media_type, and no other has one".into(),
            ));
        }

        let path = format!("/{}/{}", descriptor.parent_service().full_name(), descriptor.name());
        let Rule { correlation_is_key, takes_form, .. } = rule;
        Ok(Self { descriptor, path, access, callers, http, correlation_is_key, takes_form })
    }

    /// The service that serves this RPC. `None` for event delivery, which every consumer serves.
    pub fn server(&self) -> Option<Service> {
        let service = self.descriptor.parent_service();
        match service.package_name().split('.').nth(1)? {
            "agent" | "baremetal" => Some(Service::BaremetalManager),
            "auth" => Some(Service::OrbiterAuth),
            "metering" => Some(Service::OrbiterMetering),
            "network" => Some(Service::NetworkManager),
            "apps" | "orchestrator" => Some(Service::CompassOrchestrator),
            "relay" => Some(Service::AlertRelay),
            "site" => Some(Service::SiteManager),
            "storage" => Some(Service::StoragePlugin),
            _ => None,
        }
    }

    /// `METHOD /template`, as allowlists and the docs write it.
    pub fn route(&self) -> Option<String> {
        self.http.as_ref().map(|http| format!("{} {}", http.method, http.template))
    }

    /// Whether the edge serves it as a WebSocket.
    pub fn is_socket(&self) -> bool {
        let method = &self.descriptor;
        self.http.is_some() && method.is_client_streaming() && method.is_server_streaming()
    }

    pub fn only_reads(&self) -> bool {
        self.http.as_ref().is_some_and(|http| http.method == "GET") && !self.is_socket()
    }

    pub fn admits(&self, peer: Option<&Identity>) -> bool {
        self.callers.iter().any(|caller| match (caller, peer) {
            (Caller::Service(wanted), Some(Identity::Service(service))) => wanted == service,
            (Caller::AnyService, Some(Identity::Service(_)))
            | (Caller::Node, Some(Identity::Node(_)))
            | (Caller::Cluster, Some(Identity::Cluster(_)))
            | (Caller::Anonymous, None) => true,
            _ => false,
        })
    }
}

impl Caller {
    fn named(name: &str) -> Option<Self> {
        match name {
            "services" => Some(Self::AnyService),
            "node" => Some(Self::Node),
            "cluster" => Some(Self::Cluster),
            "anonymous" => Some(Self::Anonymous),
            service => service.parse().ok().map(Self::Service),
        }
    }
}

fn binding(http: HttpRule, rule: &Rule) -> Option<Binding> {
    let (method, template) = match http.pattern? {
        Pattern::Get(template) => ("GET", template),
        Pattern::Put(template) => ("PUT", template),
        Pattern::Post(template) => ("POST", template),
        Pattern::Delete(template) => ("DELETE", template),
        Pattern::Patch(template) => ("PATCH", template),
    };
    let status = u16::try_from(rule.status).ok().filter(|&status| status != 0).unwrap_or(200);
    let has_body = http.body == "*";
    let file_field = Some(http.body).filter(|name| !has_body && !name.is_empty());
    let media_type = Some(rule.media_type.clone()).filter(|it| !it.is_empty());
    Some(Binding { method, template, has_body, file_field, status, media_type })
}

fn is_file(field: &FieldDescriptor) -> bool {
    !field.is_list()
        && field.kind().as_message().is_some_and(|it| it.full_name() == HttpBody::full_name())
}

fn option<M: prost::Message + Default>(method: &MethodDescriptor, name: &str) -> Option<M> {
    let extension = method.parent_pool().get_extension_by_name(name)?;
    let options = method.options();
    if !options.has_extension(&extension) {
        return None;
    }
    options.get_extension(&extension).as_message()?.transcode_to().ok()
}

/// Whether a field's value is a secret.
pub fn is_sensitive(field: &FieldDescriptor) -> bool {
    has_flag(field, "gpuaas.options.v1.sensitive")
}

/// Whether a request must set a field.
pub fn is_required(field: &FieldDescriptor) -> bool {
    has_flag(field, "gpuaas.options.v1.required")
}

/// Whether the audit log keeps a field's text.
pub fn is_audited(field: &FieldDescriptor) -> bool {
    has_flag(field, "gpuaas.options.v1.audited")
}

fn has_flag(field: &FieldDescriptor, name: &str) -> bool {
    let extension = field.parent_pool().get_extension_by_name(name);
    extension.is_some_and(|flag| field.options().get_extension(&flag).as_bool() == Some(true))
}
