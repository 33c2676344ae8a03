//! The listening side of a path's handshake, and of a tcp lane's. Callers that have proved nothing wait here, in bounded
//! number and for a bounded time, and the core hears nothing of them.

use super::NetContext;
use super::listener::concerns_one_caller;
use super::path::{Path, malformed, without_blocking};
use crate::base::random_bytes;
use mio::net::TcpListener;
use mio::{Token, Waker};
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::TrySendError::{Disconnected, Full};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use tidewire_channel::frame::Frame;
use tidewire_channel::handshake::{Listener, Reaction};
use tidewire_channel::{Denial, Intent};
use tidewire_fork::Uninherited;

const CALLERS_MAX: usize = 128;
/// While the accept queue is full, new callers wait in the kernel's queue. An unproven caller that has had this long
/// is dismissed to make way for them.
const GRACE_US: u64 = 100_000;

struct UnprovenCaller {
    path: Path,
    since_us: u64,
    /// The handshake, once its first bytes have shown that it is no lane.
    handshake: Option<Listener>,
}

/// A caller that has finished its side of the handshake. Its proof or its ticket has not been checked.
pub(super) struct PendingConnection {
    pub path: Path,
    pub request: Intent,
}

/// Passes pending connections to another worker that shares this one's address.
struct Forwarder {
    sender: SyncSender<PendingConnection>,
    waker: Arc<Waker>,
}

#[derive(Default)]
pub(super) struct AcceptQueue {
    listener: Option<Uninherited<TcpListener>>,
    /// The callers whose handshakes are under way. Tokens rise, so the first has waited longest.
    callers: BTreeMap<Token, UnprovenCaller>,
    /// When to take connections again, if some may have been left in the kernel's queue.
    resume_us: Option<u64>,
    /// One for each other worker at this address. A worker's *index* is its number there, and this worker's is 0.
    forwarders: Vec<Forwarder>,
    last_worker_index: usize,
    /// The connections that come from the worker which listens for this one.
    forwarded: Option<Receiver<PendingConnection>>,
}

impl AcceptQueue {
    pub fn new(listener: Uninherited<TcpListener>) -> Self {
        Self { listener: Some(listener), ..Self::default() }
    }

    /// A queue with no listener, which gets its share of this one's pending connections. Returns its index too.
    pub fn share(&mut self, context: &mut NetContext) -> io::Result<(Self, u8)> {
        let (sender, forwarded) = sync_channel(CALLERS_MAX);
        self.forwarders.push(Forwarder { sender, waker: context.waker()? });
        Ok((Self { forwarded: Some(forwarded), ..Self::default() }, self.forwarders.len() as u8))
    }

    pub fn forwarded(&mut self) -> Option<PendingConnection> {
        self.forwarded.as_ref()?.try_recv().ok()
    }

    /// Takes one connection. Returns whether there may be more.
    pub fn accept(&mut self, context: &mut NetContext) -> bool {
        let Some(listener) = &self.listener else { return false };
        let (now_us, is_full) = (context.now_us(), self.callers.len() >= CALLERS_MAX);
        self.resume_us = self.oldest_us().map(|since_us| since_us + GRACE_US);
        if is_full && self.resume_us > Some(now_us) {
            return false;
        }
        self.resume_us = None;
        match without_blocking(|| Uninherited::open_with(|| listener.accept())) {
            Ok(None) => return false,
            Ok(Some((stream, peer))) => {
                let token = context.new_token();
                if let Ok(mut path) = Path::new(stream, peer, context.timeout)
                    && path.watch(&context.registry, token).is_ok()
                {
                    self.callers
                        .insert(token, UnprovenCaller { path, since_us: now_us, handshake: None });
                }
                if is_full {
                    self.dismiss_oldest();
                }
            }
            Err(error) if error.raw_os_error().is_some_and(concerns_one_caller) => {}
            Err(error) => {
                // Most likely the process has no descriptor left, and unproven callers hold some.
                tracing::warn!(%error, "a connection could not be taken");
                self.dismiss_older_than(GRACE_US, now_us);
                self.resume_us = Some(now_us + GRACE_US);
                return false;
            }
        }
        true
    }

    /// Reads what a caller has sent. Returns its connection if the handshake has finished and this worker is to
    /// check it.
    pub fn read_from_caller(
        &mut self,
        context: &NetContext,
        token: Token,
    ) -> Option<PendingConnection> {
        let outcome = self.callers.get_mut(&token)?.advance().transpose()?;
        let UnprovenCaller { mut path, .. } = self.callers.remove(&token)?;
        self.resume_us = self.resume_us.map(|_| 0);
        match outcome {
            Ok(request) => {
                path.unwatch(&context.registry).ok()?;
                self.dispatch(PendingConnection { path, request })
            }
            Err(error) => {
                tracing::debug!(peer = %path.peer(), %error, "a stranger was turned away");
                path.send(&Frame::Denial(Denial::NotUnderstood));
                None
            }
        }
    }

    /// Forwards a connection to its worker, or returns it if that is this one. New channels go to each worker in
    /// turn. A later path names its worker's index in its channel's number, and a lane in its ticket.
    fn dispatch(&mut self, pending: PendingConnection) -> Option<PendingConnection> {
        let worker_index = match &pending.request {
            Intent::Lane(ticket) => ticket.worker_index.into(),
            Intent::Channel(proof) => match proof.claim().channel {
                0 => {
                    self.last_worker_index =
                        (self.last_worker_index + 1) % (self.forwarders.len() + 1);
                    self.last_worker_index
                }
                channel => usize::from(channel as u8),
            },
        };
        let Some(forwarder) =
            worker_index.checked_sub(1).and_then(|index| self.forwarders.get(index))
        else {
            return Some(pending);
        };
        match forwarder.sender.try_send(pending) {
            Ok(()) => _ = forwarder.waker.wake(),
            Err(Full(mut pending) | Disconnected(mut pending)) => {
                pending.path.send(&Frame::Denial(Denial::TryAgain));
            }
        }
        None
    }

    /// Dismisses the callers whose time is up. Returns whether to [`accept`](Self::accept) again.
    pub fn tick(&mut self, context: &NetContext) -> bool {
        let now_us = context.now_us();
        self.dismiss_older_than(context.timeout_us(), now_us);
        self.resume_us.take_if(|resume_us| *resume_us <= now_us).is_some()
    }

    pub fn deadline_us(&self, context: &NetContext) -> Option<u64> {
        let expiry_us =
            self.oldest_us().map(|since_us| since_us.saturating_add(context.timeout_us()));
        expiry_us.into_iter().chain(self.resume_us).min()
    }

    fn oldest_us(&self) -> Option<u64> {
        self.callers.first_key_value().map(|(_, caller)| caller.since_us)
    }

    fn dismiss_older_than(&mut self, age_us: u64, now_us: u64) {
        while self.oldest_us().is_some_and(|since_us| now_us - since_us >= age_us) {
            self.dismiss_oldest();
        }
    }

    /// Dismisses the caller that has waited longest. It may be a real peer whose application is slow, so it is told
    /// to try again.
    fn dismiss_oldest(&mut self) {
        if let Some((_, mut caller)) = self.callers.pop_first() {
            caller.path.send(&Frame::Denial(Denial::TryAgain));
        }
    }
}

impl UnprovenCaller {
    fn advance(&mut self) -> io::Result<Option<Intent>> {
        let handshake = match &mut self.handshake {
            Some(handshake) => handshake,
            none => match self.path.take_ticket()? {
                Ok(ticket) => return Ok(ticket.map(Intent::Lane)),
                Err(_) => none.insert(Listener::new(random_bytes()?)),
            },
        };
        self.path.flush();
        while let Some(frame) = self.path.receive()? {
            match handshake.receive(&frame).map_err(|_| malformed())? {
                Reaction::Send(challenge) => self.path.send(&challenge),
                Reaction::Done(proof) => return Ok(Some(Intent::Channel(proof))),
            }
        }
        Ok(None)
    }
}
