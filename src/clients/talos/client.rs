//! One connection to one node.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpStream, ToSocketAddrs};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};

use super::{Credentials, Error, Target};

/// For the kernel's answer, which comes at once however busy a node is.
const CONNECT_DEADLINE: Duration = Duration::from_secs(4);
/// For Talos's answer, which on a busy node does not.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(30);
/// A proxy in between may wait for the client to speak first.
const GREETING_DEADLINE: Duration = Duration::from_secs(2);
/// For calls that only read.
pub(super) const READ_DEADLINE: Duration = Duration::from_secs(30);
/// Enough to keep a snapshot flowing over a slow link.
const WINDOW: u32 = 2 << 20;
/// Talos's own limit on a message.
pub(super) const MESSAGE_LIMIT: usize = 32 << 20;

/// A client never reconnects. All its calls therefore reach one boot of one machine, and an
/// action cannot land on a node that rebooted, or took over the address, since it was checked.
///
/// It sends no HTTP/2 pings either: Go's gRPC server hangs up on them, which would cancel a Leave.
#[derive(Clone, Debug)]
pub struct Client {
    channel: Channel,
    dialled: SocketAddr,
    /// The node's address, whether it is dialled or reached through another.
    pub address: IpAddr,
    forwarded: bool,
}

/// Names the node that a control plane is to forward a call to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Forward(Option<IpAddr>);

impl Interceptor for Forward {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        if let Some(node) = self.0 {
            let node =
                node.to_string().parse().map_err(|_| tonic::Status::internal("not an address"))?;
            request.metadata_mut().insert("node", node);
        }
        Ok(request)
    }
}

pub(super) type Route = InterceptedService<Channel, Forward>;

impl Client {
    pub async fn connect(credentials: &Credentials, target: &Target) -> Result<Self, Error> {
        let name = ServerName::try_from(target.host.to_string())
            .map_err(|_| Error::Unreachable("not a valid host name".into()))?;
        let socket = open((target.host.to_string(), target.port)).await?;
        let dial = async {
            socket.set_nodelay(true)?;
            notice_death(&socket)?;
            let dialled = socket.peer_addr()?;
            let mut stream = credentials.0.connect(name, socket).await?;
            // Under TLS 1.3 the server judges our certificate after the handshake. Its verdict is
            // the first thing to read: an alert, or the HTTP/2 settings.
            if let Ok(verdict) = tokio::time::timeout(GREETING_DEADLINE, stream.fill_buf()).await {
                verdict?;
            }
            io::Result::Ok((stream, dialled))
        };
        let (stream, dialled) = tokio::time::timeout(HANDSHAKE_DEADLINE, dial)
            .await
            .map_err(|_| Error::Timeout { call: "the handshake", deadline: HANDSHAKE_DEADLINE })?
            .map_err(|error| Error::from_dial(&error))?;

        let mut only = Some(TokioIo::new(stream));
        let connector = tower::service_fn(move |_| {
            std::future::ready(only.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let channel = Endpoint::from_static("http://talos")
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(2 * WINDOW)
            .connect_with_connector(connector)
            .await
            .map_err(|_| Error::Broken { call: "the handshake" })?;
        Ok(Self { channel, dialled, address: dialled.ip(), forwarded: false })
    }

    /// A client for another node, through this one, which must be a control plane. That one does
    /// reconnect, so the caller checks the identity behind it anew with each look.
    pub fn forwarding_to(&self, address: IpAddr) -> Self {
        Self { address, forwarded: true, ..self.clone() }
    }

    pub fn is_forwarded(&self) -> bool {
        self.forwarded
    }

    /// Gives reading calls their long deadlines only while the machine is there. One that is slow
    /// still takes a new connection; one that has lost its power or its address does not.
    pub async fn while_present<T>(
        &self,
        reading: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let gone = async {
            loop {
                tokio::time::sleep(Duration::from_secs(2)).await;
                open(self.dialled).await?;
            }
        };
        tokio::select! {
            read = reading => read,
            gone = gone => gone,
        }
    }

    pub(super) fn route(&self) -> Route {
        InterceptedService::new(
            self.channel.clone(),
            Forward(self.forwarded.then_some(self.address)),
        )
    }

    /// Runs one call, or one read of a stream, under a deadline.
    pub(super) async fn call<T>(
        &self,
        call: &'static str,
        deadline: Duration,
        request: impl Future<Output = tonic::Result<T>>,
    ) -> Result<T, Error> {
        let result = match tokio::time::timeout(deadline, request).await {
            Ok(reply) => reply.map_err(|status| Error::from_status(call, &status)),
            Err(_) => Err(Error::Timeout { call, deadline }),
        };
        if let Err(error) = &result {
            tracing::trace!(node = %self.address, %error);
        }
        result
    }
}

async fn open(to: impl ToSocketAddrs) -> Result<TcpStream, Error> {
    let socket = tokio::time::timeout(CONNECT_DEADLINE, TcpStream::connect(to)).await;
    socket
        .map_err(|_| Error::Unreachable("no answer".into()))?
        .map_err(|error| Error::from_dial(&error))
}

/// A Leave may rightly take minutes, and is never cancelled. TCP's own probes tell a node that is
/// busy from one that has died, within a minute.
fn notice_death(socket: &TcpStream) -> io::Result<()> {
    let (socket, pause) = (SockRef::from(socket), Duration::from_secs(10));
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(6 * pause))?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(pause).with_interval(pause).with_retries(5),
    )
}
