//! Serving the metrics of a process's engines over HTTP.

use super::MetricsSource;
use super::samples::Samples;
use crate::base::lock;
use crate::{Error, Result};
use prometheus_client::encoding::{prometheus_text, text};
use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use tidewire_fork::{SignalsBlocked, Uninherited};
use tiny_http::{Header, Request, Response, Server};

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// A process id and an address. The id keeps a forked child from taking its parent's server for its own.
type ServerKey = (u32, SocketAddr);

/// The engines whose metrics each server reports. A server lasts as long as its process, so its port stays taken.
static SERVERS: Mutex<Vec<(ServerKey, Vec<Weak<MetricsSource>>)>> = Mutex::new(Vec::new());

pub(in crate::engine) fn serve(address: SocketAddr, source: &Arc<MetricsSource>) -> Result<()> {
    let (key, source) = ((std::process::id(), address), Arc::downgrade(source));
    let mut servers = lock(&SERVERS);
    if let Some((_, sources)) = servers.iter_mut().find(|(other, _)| *other == key) {
        sources.retain(|source| source.strong_count() > 0);
        sources.push(source);
        return Ok(());
    }
    start(key).map_err(|cause| {
        Error::system(
            format!("serve metrics on {address} (each process needs a port of its own)"),
            cause,
        )
    })?;
    servers.push((key, vec![source]));
    Ok(())
}

fn start(key: ServerKey) -> io::Result<()> {
    let _while_spawning = SignalsBlocked::new();
    let first = TcpListener::bind(key.1)?;
    let address = first.local_addr()?;
    std::thread::Builder::new().name("tidewire-http".into()).spawn(move || {
        let mut listener = Ok(first);
        loop {
            let Err(error) = listener.and_then(|listener| answer_all(listener, key));
            tracing::warn!(%address, %error, "metrics are not served for a moment");
            std::thread::sleep(RETRY_INTERVAL);
            listener = TcpListener::bind(address);
        }
    })?;
    tracing::info!(%address, "serving metrics");
    Ok(())
}

/// Answers requests until the server gives up its listener, as it does when it cannot accept for lack of
/// descriptors.
#[expect(unsafe_code, reason = "the HTTP server does not lend its listener")]
fn answer_all(listener: TcpListener, key: ServerKey) -> io::Result<Infallible> {
    let fd = listener.as_raw_fd();
    let server = Server::from_listener(listener, None).map_err(io::Error::other)?;
    // SAFETY: the server keeps the descriptor open until it reports the error that ends this call.
    let _closed_by_forks =
        Uninherited::open(|| io::Result::Ok(unsafe { BorrowedFd::borrow_raw(fd) }));
    loop {
        // A client may stall while it sends or reads, and must not hold up the next.
        let (request, _while_spawning) = (server.recv()?, SignalsBlocked::new());
        _ = std::thread::Builder::new().spawn(move || answer(request, key));
    }
}

/// A client that does not ask for OpenMetrics gets the older text format of Prometheus.
fn answer(request: Request, key: ServerKey) {
    let sources: Vec<_> = {
        let servers = lock(&SERVERS);
        let own = servers.iter().filter(|(other, _)| *other == key);
        own.flat_map(|(_, sources)| sources).filter_map(Weak::upgrade).collect()
    };
    let mut samples = Samples::default();
    sources.into_iter().for_each(|source| source.read(&mut samples));
    let mut accepted = request.headers().iter().filter(|header| header.field.equiv("Accept"));
    let (body, kind) = match accepted
        .any(|it| it.value.as_str().contains("application/openmetrics-text"))
    {
        true => (
            samples.encode(text::encode),
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        ),
        false => {
            (samples.encode(prometheus_text::encode), "text/plain; version=0.0.4; charset=utf-8")
        }
    };
    let kind = Header::from_bytes("Content-Type", kind).expect("it is ASCII");
    // A scraper that has gone asks again.
    _ = request.respond(Response::from_data(body).with_header(kind));
}
