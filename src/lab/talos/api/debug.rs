//! Runs a privileged container on request, as Talos does from 1.13.

use futures::{StreamExt, stream};
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::Reply;
use crate::lab::node::Node;
use crate::lab::talos::containers::{self, Container};
use crate::proto::machine::container_reply::Event;
use crate::proto::machine::debug_service_server::DebugService;
use crate::proto::machine::{ContainerReply, ContainerRequest};

#[tonic::async_trait]
impl DebugService for Node {
    async fn container_run(
        &self,
        request: Request<Streaming<ContainerRequest>>,
    ) -> Reply<BoxStream<ContainerReply>> {
        if self.version().minor < 13 {
            return Err(Status::unimplemented("unknown service machine.DebugService"));
        }
        let spec = request.into_inner().message().await?.and_then(|first| first.spec);
        let spec = spec.ok_or_else(|| Status::invalid_argument("expected debug container spec"))?;
        if spec.profile != 1 {
            return Err(Status::invalid_argument("unsupported debug container profile"));
        }
        let containerd = spec.containerd.unwrap_or_default();
        if containerd.driver != 1
            || !containers::images(self, containerd.namespace()).contains(&spec.image)
        {
            return Err(Status::not_found(format!("image {} not found", spec.image)));
        }
        let mounts = vec![("/host".into(), "/".into())];
        let events = match (Container { image: spec.image, args: spec.args, mounts })
            .run(self)
            .await
        {
            Ok(()) => vec![Event::ExitCode(0)],
            Err(error) => vec![Event::Output(format!("{error:#}\n").into()), Event::ExitCode(1)],
        };
        let replies = events.into_iter().map(|event| Ok(ContainerReply { event: Some(event) }));
        Ok(Response::new(stream::iter(replies).chain(stream::pending()).boxed()))
    }
}
