//! The Talos API: real gRPC over mutual TLS.

mod cosi;
mod debug;
mod fan_out;
mod files;
mod machine;
mod proxy;
mod roles;

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::service::Routes;
use tonic::transport::Server;

use crate::lab::node::{Node, ServiceId};
use crate::proto::cosi::state_server::StateServer;
use crate::proto::machine::debug_service_server::DebugServiceServer;
use crate::proto::machine::machine_service_server::MachineServiceServer;
use crate::proto::time::time_service_server::TimeServiceServer;

type Reply<T> = Result<tonic::Response<T>, tonic::Status>;

const PORT: u16 = 50000;
const LARGEST_MESSAGE: usize = 32 << 20;

/// The port stays closed until the node has a certificate.
pub async fn serve(node: Node) -> Result<()> {
    node.until(|state| state.api_tls.is_some()).await;
    let listener = listen(PORT).await?;
    node.update(|state| state.set_running(ServiceId::Apid));

    let machine =
        MachineServiceServer::new(node.clone()).max_decoding_message_size(LARGEST_MESSAGE);
    let local = Routes::new(machine)
        .add_service(StateServer::new(node.clone()))
        .add_service(DebugServiceServer::new(node.clone()))
        .add_service(TimeServiceServer::new(node.clone()));
    let service = tower::service_fn({
        let node = node.clone();
        move |request| {
            let reply = proxy::direct(node.clone(), local.clone(), request);
            async { Ok::<_, Infallible>(reply.await.unwrap_or_else(tonic::Status::into_http)) }
        }
    });

    let (connected, connections) = mpsc::unbounded_channel();
    tokio::spawn(
        Server::builder().serve_with_incoming(service, UnboundedReceiverStream::new(connections)),
    );
    loop {
        let (stream, _) = listener.accept().await?;
        let _ = stream.set_nodelay(true);
        // Each handshake takes the newest certificate.
        let tls = TlsAcceptor::from(node.until_some(|state| state.api_tls.clone()).await);
        let connected = connected.clone();
        tokio::spawn(async move {
            if let Ok(stream) = tls.accept(stream).await {
                let _ = connected.send(io::Result::Ok(stream));
            }
        });
    }
}

/// On every address of both families, or of IPv4 where the kernel has no other.
pub async fn listen(port: u16) -> io::Result<TcpListener> {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
    }
}
