//! The gRPC handlers.

mod dead_letters;
mod events;

type Reply<M> = Result<tonic::Response<M>, tonic::Status>;
