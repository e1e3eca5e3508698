//! `/metrics` and `/healthz`, over HTTP.

use std::{
    io::{self, Write},
    net::SocketAddr,
    sync::Arc,
    time::Instant,
};

use flate2::{Compression, write::GzEncoder};
use http_body_util::Full;
use hyper::{
    HeaderMap, Method, Response, StatusCode,
    body::Bytes,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, VARY},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use super::accept::{Clients, back_off};
use super::relayed::comes_from_a_guest;
use crate::{agent::Agent, report};

const FORBIDDEN: &str = "HTTP/1.0 403 Forbidden\r\n\r\nthese metrics are not for guests, and this connection comes from user-mode networking. Give a rootless container --network host\n";

/// The socket that Prometheus scrapes.
pub struct MetricsListener(TcpListener);

impl MetricsListener {
    /// Listens at `address`.
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        TcpListener::bind(address).await.map(Self)
    }

    /// Where it listens, with the port that the kernel chose for 0.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Serves until dropped.
    pub async fn serve(self, agent: Arc<Agent>) {
        let clients = Clients::default();
        loop {
            match self.0.accept().await {
                Ok((stream, _)) => clients.serve(serve_connection(agent.clone(), stream)),
                Err(error) => back_off(&error).await,
            }
        }
    }
}

async fn serve_connection(agent: Arc<Agent>, mut stream: TcpStream) -> io::Result<()> {
    let ports = (stream.peer_addr()?.port(), stream.local_addr()?.port());
    agent.refresh_now().await?;
    // This process has privileges, so it refuses a guest before it parses any HTTP.
    if tokio::task::block_in_place(|| comes_from_a_guest(&agent, ports)) {
        return stream.write_all(FORBIDDEN.as_bytes()).await;
    }
    let service = service_fn(|request| {
        let agent = agent.clone();
        async move {
            let (status, text) = match (request.method(), request.uri().path()) {
                (&Method::GET | &Method::HEAD, "/metrics") => metrics(&agent).await,
                (&Method::GET | &Method::HEAD, "/healthz") => (StatusCode::OK, "ok\n".into()),
                (_, "/metrics" | "/healthz") => {
                    (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
                }
                _ => (
                    StatusCode::NOT_FOUND,
                    "the metrics are at /metrics\n".into(),
                ),
            };
            tokio::task::block_in_place(|| respond(status, text, request.headers()))
        }
    });
    let mut server = http1::Builder::new();
    let connection = server
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    connection.await.map_err(io::Error::other)
}

fn respond(
    status: StatusCode,
    text: String,
    request: &HeaderMap,
) -> io::Result<Response<Full<Bytes>>> {
    let mut response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
        .header(VARY, ACCEPT_ENCODING);
    let mut body = text.into_bytes();
    let accepted = request
        .get(ACCEPT_ENCODING)
        .and_then(|list| list.to_str().ok());
    if accepted.is_some_and(|list| list.split(',').any(|coding| coding.trim() == "gzip")) {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body)?;
        body = encoder.finish()?;
        response = response.header(CONTENT_ENCODING, "gzip");
    }
    response.body(body.into()).map_err(io::Error::other)
}

async fn metrics(agent: &Arc<Agent>) -> (StatusCode, String) {
    let Ok(mut snapshot) = report::snapshot(agent, false).await else {
        return (
            StatusCode::INTERNAL_SERVER_ERROR,
            "the agent could not take its readings\n".into(),
        );
    };
    tokio::task::block_in_place(|| {
        let per_vcpu = agent
            .config()
            .metrics
            .as_ref()
            .is_none_or(|metrics| metrics.per_vcpu);
        snapshot.ended = agent.registry.ended.lock().scrape(Instant::now());
        // A VM that ended just now may be in both lists.
        (snapshot.vms).retain(|vm| snapshot.ended.iter().all(|ended| ended.id != vm.id));
        (StatusCode::OK, report::render(&snapshot, per_vcpu))
    })
}
