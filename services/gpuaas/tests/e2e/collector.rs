//! An OTLP collector that keeps all that it is sent.

use std::sync::Arc;

use domain::Service;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::ResourceSpans,
};
use parking_lot::Mutex;
use prost::Message;
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};

use crate::harness::eventually;

#[derive(Clone)]
pub struct Collector {
    endpoint: String,
    batches: Arc<Mutex<Vec<ResourceSpans>>>,
}

impl Collector {
    pub fn start() -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let endpoint = format!("http://{}", incoming.local_addr().unwrap());
        let collector = Self { endpoint, batches: Arc::default() };
        let server = TraceServiceServer::new(collector.clone());
        tokio::spawn(Server::builder().serve_with_incoming(server, incoming));
        collector
    }

    /// Has every service send its spans here, and log at the debug level.
    pub fn overrides(&self) -> String {
        let mesh = format!("{{ otlp_endpoint = '{}', log = 'debug,h2=off' }}", self.endpoint);
        Service::ALL.iter().map(|service| format!("{service}.mesh = {mesh}\n")).collect()
    }

    pub async fn await_span(&self, service: Service, trace_id: &str) {
        let holds_it = |batch: &ResourceSpans| {
            let attributes = &batch.resource.as_ref().unwrap().attributes;
            let source = attributes.iter().find(|it| it.key == "service.name").unwrap();
            let mut spans = batch.scope_spans.iter().flat_map(|scope| &scope.spans);
            format!("{source:?}").contains(&format!("\"{service}\""))
                && spans.any(|span| hex::encode(&span.trace_id) == trace_id)
        };
        let arrived = || async { self.batches.lock().iter().any(holds_it).then_some(()) };
        eventually(&format!("a span of {service}"), arrived).await;
    }

    /// Every span as it travelled, which leaves its texts as they are.
    pub fn text(&self) -> String {
        let bytes: Vec<_> = self.batches.lock().iter().flat_map(Message::encode_to_vec).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.batches.lock().extend(request.into_inner().resource_spans);
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}
