//! gRPC server reflection. Few ever call it, so each call builds its own index of the contract.

use axum::{extract::Request, response::IntoResponse, routing::any};
use tonic::{Status, service::Routes};
use tonic_reflection::server::{Builder, Error};
use tower::ServiceExt;

/// Adds both versions of the protocol. They list the services in `names`.
pub(crate) fn add_to(routes: Routes, names: Vec<&'static str>) -> Routes {
    let reflect = any(async move |request: Request| match servers(&names) {
        Ok(servers) => servers.into_axum_router().oneshot(request).await.into_response(),
        Err(error) => Status::from_error(error.into()).into_http::<axum::body::Body>(),
    });
    let router = ["v1", "v1alpha"].iter().fold(routes.into_axum_router(), |router, version| {
        router.route(
            &format!("/grpc.reflection.{version}.ServerReflection/{{*method}}"),
            reflect.clone(),
        )
    });
    router.into()
}

fn servers(names: &[&str]) -> Result<Routes, Error> {
    let builder = || {
        let builder = Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name("grpc.health.v1.Health");
        names.iter().fold(builder, |builder, &name| builder.with_service_name(name))
    };
    Ok(Routes::new(builder().build_v1()?).add_service(builder().build_v1alpha()?))
}
