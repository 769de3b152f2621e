//! Decides which node answers a call, from its `node` and `nodes` headers.

use std::net::SocketAddr;
use std::time::Duration;

use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, HeaderValue, Request, Response};
use tonic::service::Routes;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use super::roles::{self, Roles};
use super::{PORT, fan_out};
use crate::lab::host::pki::{Key, Purpose};
use crate::lab::node::{Node, State, dns};

const FORWARDED: &str = "proxyfrom";
const HALTED: &str = "connection error: desc = \"transport: Error while dialing: dial unix \
    /system/run/machined/machine.sock: connect: no such file or directory\"";
const CONNECT: Duration = Duration::from_secs(5);

pub async fn direct(
    node: Node,
    local: Routes,
    mut request: Request<Body>,
) -> Result<Response<Body>, Status> {
    let roles = Roles::of(&request, node.config().rbac)?;
    let path = request.uri().path().to_owned();
    match route(&node, request.headers(), &path)? {
        Route::Local => {
            roles.authorise(path.rsplit('/').next().unwrap_or_default())?;
            let delay = *node.hardware.delay.lock();
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            if node.read(|state| state.is_halted) {
                return Err(Status::unavailable(HALTED));
            }
            request.extensions_mut().insert(roles);
            let Ok(reply) = local.oneshot(request).await;
            Ok(reply)
        }
        Route::One(target) => {
            pass_on(request.headers_mut(), &roles);
            let reply = dial(&node, &target).await?.oneshot(request).await;
            reply.map_err(|error| Status::unavailable(error.to_string()))
        }
        Route::Many(targets) => {
            pass_on(request.headers_mut(), &roles);
            Ok(fan_out::ask_all(node, targets, request).await)
        }
    }
}

enum Route {
    Local,
    One(String),
    Many(Vec<String>),
}

fn route(node: &Node, headers: &HeaderMap, path: &str) -> Result<Route, Status> {
    let values = |name| {
        Vec::from_iter(
            headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).map(String::from),
        )
    };
    let (one, many) = (values("node"), values("nodes"));
    let targets = if many.is_empty() { &one } else { &many };
    if headers.contains_key(FORWARDED) || targets.is_empty() {
        return Ok(Route::Local);
    }
    if many.is_empty() && one.len() > 1 {
        return Err(Status::invalid_argument("node metadata must be single-valued"));
    }
    if !node.config().role.runs_etcd() {
        let is_own = |state: &State, target: &String| {
            *target == state.hostname()
                || state.candidates().iter().any(|own| target.parse() == Ok(*own))
        };
        return match targets.as_slice() {
            [target] if node.read(|state| is_own(state, target)) => Ok(Route::Local),
            _ => Err(Status::permission_denied("no request forwarding")),
        };
    }
    match one.into_iter().next() {
        Some(target) if many.is_empty() => Ok(Route::One(target)),
        _ if path.starts_with("/cosi.") => {
            Err(Status::invalid_argument("one-2-many proxying is not supported for COSI methods"))
        }
        _ => Ok(Route::Many(many)),
    }
}

fn pass_on(headers: &mut HeaderMap, roles: &Roles) {
    for name in ["node", "nodes", roles::HEADER] {
        headers.remove(name);
    }
    headers.insert(FORWARDED, HeaderValue::from_static("apid"));
    for role in roles.0.iter().filter_map(|role| role.parse().ok()) {
        headers.append(roles::HEADER, role);
    }
}

/// Goes over the network even to the node itself, so a target that it no longer holds fails.
pub async fn dial(node: &Node, target: &str) -> Result<Channel, Status> {
    if target.parse::<SocketAddr>().is_ok() {
        return Err(Status::internal(format!("invalid target {target:?}")));
    }
    let connect = async {
        let address = SocketAddr::new(dns::resolve(node, target).await?, PORT);
        let authority = &node.config().authority;
        let own = authority.issue(Purpose::Client(roles::IMPERSONATOR), Key::ed25519()?)?;
        let endpoint = Endpoint::from_shared(format!("https://{address}"))?;
        let endpoint = endpoint.tls_config(own.client_tls(authority, target)?)?;
        anyhow::Ok(endpoint.connect_timeout(CONNECT).connect().await?)
    };
    connect.await.map_err(|error| {
        Status::unavailable(format!("connection error: dial {target}: {}", error.root_cause()))
    })
}
