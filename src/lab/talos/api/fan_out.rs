//! Calls with `nodes`: ask every target, and label each answer or failure with where it came from.
//!
//! Messages are never decoded. Every reply has its metadata in field 1, and appending a field to an
//! encoded message sets it.

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use prost::Message;
use prost::bytes::{Buf, BufMut};
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::{Request, Response, Status, Streaming};

use super::{LARGEST_MESSAGE, proxy};
use crate::lab::node::Node;
use crate::proto::common::{Metadata, RpcStatus};
use crate::proto::machine::Ack;

type Messages = BoxStream<'static, Result<Vec<u8>, Status>>;

/// The shape of every unary response.
#[derive(Message)]
struct Replies {
    #[prost(bytes = "vec", repeated, tag = "1")]
    messages: Vec<Vec<u8>>,
}

pub async fn ask_all(
    node: Node,
    targets: Vec<String>,
    request: http::Request<Body>,
) -> http::Response<Body> {
    let path = request.uri().path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    let handler = tower::service_fn(move |request| {
        gather(node.clone(), targets.clone(), path.clone(), request).boxed()
    });
    tonic::server::Grpc::new(Raw)
        .max_decoding_message_size(LARGEST_MESSAGE)
        .streaming(handler, request)
        .await
}

/// The call succeeds even if every target fails.
async fn gather(
    node: Node,
    targets: Vec<String>,
    path: PathAndQuery,
    request: Request<Streaming<Vec<u8>>>,
) -> Result<Response<Messages>, Status> {
    let streams =
        ["/Read", "/List", "/ImageList", "/Logs", "/Events", "/EtcdSnapshot", "/Kubeconfig"]
            .iter()
            .any(|method| path.path().ends_with(method));
    let (headers, _, body) = request.into_parts();
    let body: Vec<_> = body.try_collect().await?;
    let answers = stream::select_all(targets.into_iter().map(|target| {
        let request = Request::from_parts(headers.clone(), Default::default(), body.clone());
        let answers = ask(node.clone(), target.clone(), path.clone(), request).try_flatten_stream();
        answers.map(move |answer| label(&target, answer, streams)).boxed()
    }));
    Ok(Response::new(if streams {
        answers.map(Ok).boxed()
    } else {
        stream::iter([Ok(answers.concat().await)]).boxed()
    }))
}

async fn ask(
    node: Node,
    target: String,
    path: PathAndQuery,
    request: Request<Vec<Vec<u8>>>,
) -> Result<Messages, Status> {
    let mut client = tonic::client::Grpc::new(proxy::dial(&node, &target).await?);
    client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
    Ok(client.streaming(request.map(stream::iter), path, Raw).await?.into_inner().boxed())
}

fn label(target: &str, answer: Result<Vec<u8>, Status>, streams: bool) -> Vec<u8> {
    let mut metadata = Metadata { hostname: target.into(), ..Metadata::default() };
    let mut messages = match answer {
        Ok(item) if streams => vec![item],
        Ok(response) => Replies::decode(&*response).unwrap_or_default().messages,
        Err(status) => {
            metadata.error =
                format!("rpc error: code = {:?} desc = {}", status.code(), status.message());
            metadata.status =
                Some(RpcStatus { code: status.code().into(), message: status.message().into() });
            vec![Vec::new()]
        }
    };
    let field = Ack { metadata: Some(metadata) }.encode_to_vec();
    messages.iter_mut().for_each(|message| message.extend(&field));
    if streams { messages.concat() } else { Replies { messages }.encode_to_vec() }
}

struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, to: &mut EncodeBuf<'_>) -> Result<(), Status> {
        to.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining()).into()))
    }
}
