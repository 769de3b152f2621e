//! Serves the node's resources.

use futures::{StreamExt, stream};
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};

use super::Reply;
use super::roles::Roles;
use crate::lab::node::Node;
use crate::lab::node::resources::Kind;
use crate::proto::cosi::state_server::State;
use crate::proto::cosi::{Found, GetRequest, ListRequest};

#[tonic::async_trait]
impl State for Node {
    async fn get(&self, request: Request<GetRequest>) -> Reply<Found> {
        let GetRequest { namespace, r#type, id, .. } = request.get_ref();
        let found = select(self, &request, namespace, r#type, Some(id))?.pop();
        let missing = || format!("resource {type}({namespace}/{id}@undefined) doesn't exist");
        found.map(Response::new).ok_or_else(|| Status::not_found(missing()))
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<BoxStream<Found>> {
        let ListRequest { namespace, r#type, .. } = request.get_ref();
        let found = select(self, &request, namespace, r#type, None)?;
        Ok(Response::new(stream::iter(found).map(Ok).boxed()))
    }
}

fn select<T>(
    node: &Node,
    request: &Request<T>,
    namespace: &str,
    name: &str,
    id: Option<&str>,
) -> Result<Vec<Found>, Status> {
    let kind = Kind::named(name).ok_or_else(|| {
        Status::permission_denied(format!("resource type {name:?} is not supported"))
    })?;
    if kind.sensitive && !request.extensions().get().is_some_and(Roles::is_admin) {
        return Err(Status::permission_denied("not authorized"));
    }
    if !Kind::has_namespace(namespace) {
        return Err(Status::permission_denied(format!("namespace {namespace:?} is not supported")));
    }
    let found = node.resources.lock().select(kind, namespace, id, node.version());
    Ok(found.into_iter().map(|resource| Found { resource: Some(resource) }).collect())
}
