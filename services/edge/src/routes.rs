//! The route table, read from the contract.

use std::borrow::Cow;

use anyhow::{Context, bail, ensure};
use domain::{Identity, Service};
use http::{Method, StatusCode, uri::PathAndQuery};
use percent_encoding::percent_decode_str;
use proto::{Access, Binding, Rpc};

/// Sorted so that, from the left, a literal segment is tried before a parameter.
#[derive(Debug)]
pub struct Routes(Vec<Route>);

#[derive(Debug)]
pub struct Route {
    pub method: Method,
    /// With `{field}` for each parameter.
    pub template: String,
    pub target: Target,
    segments: Vec<Segment>,
}

#[derive(Debug)]
pub enum Target {
    Health,
    Version,
    OpenApi,
    AsyncApi,
    Call(Box<Call>),
}

/// An RPC that has an HTTP binding.
#[derive(Debug)]
pub struct Call {
    pub rpc: Rpc,
    pub server: Service,
    pub status: StatusCode,
    pub has_body: bool,
    /// The field that takes the body as it is.
    pub file_field: Option<String>,
    /// Of a reply that is a file, and is sent as it is.
    pub media_type: Option<String>,
    pub(crate) grpc_path: PathAndQuery,
}

#[derive(Debug)]
pub enum Lookup<'a> {
    /// With the path's parameters, decoded.
    Found(&'a Route, Vec<(&'a str, Cow<'a, str>)>),
    /// With the methods that the path does have.
    WrongMethod(Vec<&'a str>),
    Unknown,
}

#[derive(Debug)]
enum Segment {
    Literal(String),
    Parameter(String),
}

impl Routes {
    pub fn from_contract() -> anyhow::Result<Self> {
        Self::new(Rpc::all()?)
    }

    /// Fails on a binding that could not be served, or that another hides.
    pub fn new(rpcs: Vec<Rpc>) -> anyhow::Result<Self> {
        let mut routes = vec![
            Route::new(Method::GET, "/health", Target::Health),
            Route::new(Method::GET, "/version", Target::Version),
            Route::new(Method::GET, "/openapi.json", Target::OpenApi),
            Route::new(Method::GET, "/asyncapi.json", Target::AsyncApi),
        ];
        for rpc in rpcs {
            if let Some(binding) = rpc.http.clone() {
                let name = rpc.descriptor.full_name().to_owned();
                routes.push(Route::bound(rpc, &binding).context(name)?);
            }
        }
        routes.sort_by(|a, b| a.precedence().cmp(&b.precedence()));
        for pair in routes.windows(2) {
            if let [a, b] = pair
                && a.precedence() == b.precedence()
            {
                bail!("{} {} is declared twice", a.method, a.template);
            }
        }
        Ok(Self(routes))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.0.iter()
    }

    pub fn find<'a>(&'a self, method: &Method, path: &'a str) -> Lookup<'a> {
        let method = if method == Method::HEAD { &Method::GET } else { method };
        // Split first, so that an escaped slash stays within its segment.
        let given: Vec<_> = path
            .split('/')
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
            .collect();

        let mut allowed = Vec::new();
        for route in self.iter().filter(|route| route.matches(&given)) {
            let takes_form = matches!(&route.target, Target::Call(call) if call.rpc.takes_form);
            if route.method == method || (takes_form && method == Method::POST) {
                let named = route.segments.iter().zip(given);
                let values = named.filter_map(|(segment, value)| Some((segment.name()?, value)));
                return Lookup::Found(route, values.collect());
            }
            allowed.push(route.method.as_str());
        }
        allowed.sort_unstable();
        allowed.dedup();
        if allowed.is_empty() { Lookup::Unknown } else { Lookup::WrongMethod(allowed) }
    }
}

impl Route {
    fn new(method: Method, template: &str, target: Target) -> Self {
        let segments = template.split('/').map(Segment::parse).collect();
        Self { method, template: template.to_owned(), target, segments }
    }

    fn bound(rpc: Rpc, binding: &Binding) -> anyhow::Result<Self> {
        let (method, input) = (&rpc.descriptor, rpc.descriptor.input());
        let raw = binding.media_type.is_some();
        if rpc.is_socket() {
            let opens = binding.method == "GET" && binding.status == 101;
            ensure!(opens, "a WebSocket must be a GET with the status 101");
            ensure!(matches!(rpc.access, Access::User(_)), "a WebSocket needs a permission");
        } else {
            ensure!(!method.is_client_streaming(), "only a WebSocket's request can be a stream");
            ensure!(raw || !method.is_server_streaming(), "only HttpBody replies can be a stream");
        }
        ensure!(rpc.admits(Some(&Identity::Service(Service::Edge))), "the edge may not call it");

        let call = Call {
            server: rpc.server().context("no one service serves it")?,
            status: StatusCode::from_u16(binding.status)?,
            has_body: binding.has_body,
            file_field: binding.file_field.clone(),
            media_type: binding.media_type.clone(),
            grpc_path: rpc.path.parse()?,
            rpc,
        };
        let route =
            Self::new(binding.method.parse()?, &binding.template, Target::Call(call.into()));
        for name in route.parameters() {
            ensure!(input.get_field_by_name(name).is_some(), "its request has no field {name}");
        }
        Ok(route)
    }

    /// The names of the path's parameters.
    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(Segment::name)
    }

    fn matches(&self, given: &[Cow<'_, str>]) -> bool {
        self.segments.len() == given.len()
            && self.segments.iter().zip(given).all(|(segment, given)| match segment {
                Segment::Literal(text) => text == given,
                Segment::Parameter(_) => !given.is_empty(),
            })
    }

    /// Equal for two routes that match the same requests.
    fn precedence(&self) -> impl Ord {
        let shape = self.segments.iter().map(|segment| match segment {
            Segment::Literal(text) => (false, text.as_str()),
            Segment::Parameter(_) => (true, ""),
        });
        (shape.collect::<Vec<_>>(), self.method.as_str())
    }
}

impl Segment {
    fn parse(text: &str) -> Self {
        match text.strip_prefix('{').and_then(|text| text.strip_suffix('}')) {
            Some(name) => Self::Parameter(name.to_owned()),
            None => Self::Literal(text.to_owned()),
        }
    }

    fn name(&self) -> Option<&str> {
        match self {
            Self::Literal(_) => None,
            Self::Parameter(name) => Some(name),
        }
    }
}
