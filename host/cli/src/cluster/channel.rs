//! Messages of JSON between the coordinator and the members, on a worker that measures nothing.

use crate::ends::Setup;
use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use tidewire::{Driver, EndpointId, Event, Worker};

/// The longest sleep, after which the caller can look at its other threads.
const TURN: Duration = Duration::from_millis(10);
/// Each peer gets so many empty messages within the timeout, which show that this process has not frozen.
const HEARTBEATS: u32 = 10;

pub enum News<M> {
    Message(EndpointId, M),
    /// The connection has ended, for this reason.
    Closed(EndpointId, String),
}

struct PeerChannel {
    /// The messages that wait for room.
    waiting: VecDeque<Vec<u8>>,
    last_heard: Instant,
}

pub struct Channel {
    worker: Worker,
    peers: HashMap<EndpointId, PeerChannel>,
    /// A peer that is silent for so long is dropped.
    timeout: Duration,
    last_heartbeat: Instant,
}

impl Channel {
    pub fn open(setup: &Setup, listen: Option<SocketAddr>, timeout: Duration) -> Result<Self> {
        let setup = listen.map_or_else(|| setup.clone(), |address| setup.listening(address));
        let builder = setup.builder.set("devices", "all")?.set("failover", "on")?;
        let worker = builder.driver(Driver::Tcp).lanes_per_rail(1).build()?;
        Ok(Self { worker, peers: HashMap::new(), timeout, last_heartbeat: Instant::now() })
    }

    pub const fn address(&self) -> SocketAddr {
        self.worker.address().socket()
    }

    pub fn dial(&mut self, address: SocketAddr) -> tidewire::Result<EndpointId> {
        let endpoint = self.worker.connect(address.into())?;
        self.worker.wait_connected(endpoint, Duration::MAX).map(|()| endpoint)
    }

    /// Queues a message. If it cannot arrive, [`News::Closed`] follows.
    pub fn send(&mut self, to: EndpointId, message: &impl Serialize) -> Result<()> {
        self.peer(to).waiting.push_back(serde_json::to_vec(message)?);
        Ok(())
    }

    /// Makes progress, and sleeps briefly if there is no news.
    pub fn poll<M: DeserializeOwned>(&mut self) -> Option<News<M>> {
        self.post();
        self.take().or_else(|| {
            self.worker.sleep(TURN);
            self.take().or_else(|| self.drop_silent())
        })
    }

    fn peer(&mut self, endpoint: EndpointId) -> &mut PeerChannel {
        let new = || PeerChannel { waiting: VecDeque::new(), last_heard: Instant::now() };
        self.peers.entry(endpoint).or_insert_with(new)
    }

    fn drop_silent<M>(&mut self) -> Option<News<M>> {
        let (endpoint, _) =
            self.peers.extract_if(|_, it| it.last_heard.elapsed() > self.timeout).next()?;
        _ = self.worker.abort(endpoint);
        Some(News::Closed(endpoint, format!("it has been silent for {:?}", self.timeout)))
    }

    fn post(&mut self) {
        let is_due = self.last_heartbeat.elapsed() >= self.timeout / HEARTBEATS;
        if is_due {
            self.last_heartbeat = Instant::now();
        }
        while self.worker.completion().is_some() {}
        self.peers.retain(|&endpoint, PeerChannel { waiting, .. }| {
            if is_due && waiting.is_empty() {
                waiting.push_back(Vec::new());
            }
            while let Some(bytes) = waiting.front() {
                match self.worker.notify(endpoint, bytes) {
                    Ok(_) => _ = waiting.pop_front(),
                    Err(error) if error.is_full() => break,
                    Err(_) => {
                        _ = self.worker.abort(endpoint);
                        return false;
                    }
                }
            }
            true
        });
    }

    /// A peer's last messages come before the end of its connection.
    fn take<M: DeserializeOwned>(&mut self) -> Option<News<M>> {
        while let Some(note) = self.worker.notification() {
            let (from, bytes) = (note.endpoint, note.bytes);
            let message = (!bytes.is_empty()).then(|| serde_json::from_slice(bytes));
            self.peer(from).last_heard = Instant::now();
            let Some(message) = message else { continue };
            return Some(match message {
                Ok(message) => News::Message(from, message),
                Err(_) => {
                    _ = self.worker.abort(from);
                    News::Closed(from, "it has sent what this version cannot read".into())
                }
            });
        }
        std::iter::from_fn(|| self.worker.event()).find_map(|event| match event {
            Event::Disconnected { endpoint, reason } => {
                Some(News::Closed(endpoint, reason.to_string()))
            }
            _ => None,
        })
    }
}
