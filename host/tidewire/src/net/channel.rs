//! One endpoint's control channel, over as many paths as can be had.
//!
//! Every message goes on every path, so a link that fails delays nothing and need not be noticed. A
//! path that stalls is kept, since it may be the last, while a fresh one is dialled beside it.

use super::NetContext;
use super::candidate::{self, Candidate};
use super::dial::{ChannelError, DialPhase};
use super::path::Path;
use super::send_log::SendLog;
use mio::Token;
use std::io;
use std::net::SocketAddr;
use tidewire_channel::Denial;
use tidewire_channel::access::Credentials;
use tidewire_channel::frame::{Frame, Message, Offer, Offers};
use tidewire_channel::handshake::Agreement;
use tidewire_channel::key::Key;

/// No more paths are dialled while this many work or are being dialled.
const PATHS_WANTED: usize = 3;
/// When the peer brings more paths than this, the oldest is dropped.
const PATHS_MAX: usize = 8;
/// A path has stalled if bytes stay unacknowledged from one check to the next.
const CHECK_INTERVAL_US: u64 = 250_000;
/// The most frames that one path gives in a turn.
const FRAMES_PER_TURN: usize = 64;

/// The checks of all channels fall on common times, since any that is due costs a look at every channel.
const fn next_check_us(now_us: u64) -> u64 {
    (now_us + CHECK_INTERVAL_US).next_multiple_of(CHECK_INTERVAL_US / 10)
}

pub(super) struct Channel {
    token: Token,
    /// Where the first path led.
    peer: SocketAddr,
    /// What this side dials with: first to make the channel, and then to join it.
    outward: Credentials,
    /// What the peer must prove to join. `None` until the first handshake has ended.
    inward: Option<Key>,
    /// The paths, each with the index of its candidate address if this side dialled it.
    paths: Vec<(Path, Option<usize>)>,
    candidates: Vec<Candidate>,
    /// Whether to dial the addresses of which the peer tells.
    wants_offers: bool,
    is_local: bool,
    log: SendLog,
    check_us: Option<u64>,
    /// Why the channel is lost, once it is.
    failure: Option<ChannelError>,
}

impl Channel {
    fn new(
        token: Token,
        peer: SocketAddr,
        outward: Credentials,
        candidates: Vec<Candidate>,
    ) -> Self {
        Self {
            token,
            peer,
            outward,
            inward: None,
            paths: Vec::new(),
            candidates,
            wants_offers: true,
            is_local: false,
            log: SendLog::default(),
            check_us: None,
            failure: None,
        }
    }

    pub fn call(
        context: &NetContext,
        token: Token,
        peer: SocketAddr,
        outward: Credentials,
    ) -> Self {
        let mut channel = Self::new(token, peer, outward, vec![Candidate::new(peer)]);
        channel.tick(context);
        channel
    }

    pub fn answer(context: &NetContext, token: Token, path: Path, agreement: &Agreement) -> Self {
        let (outward, inward) = agreement.join_keys();
        let mut channel = Self::new(token, path.peer(), outward, Vec::new());
        channel.open(context, &path, inward);
        channel.add(path, None);
        channel
    }

    pub const fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// The peer's listener, at an address that this side has dialled and that works, as far as is known.
    pub fn listener(&self) -> SocketAddr {
        let working = self.paths.iter().filter(|(path, _)| !path.is_stalled());
        working
            .filter_map(|(_, candidate)| *candidate)
            .min()
            .map_or(self.peer, |candidate| self.candidates[candidate].address)
    }

    /// How many paths work, as far as is known.
    pub fn paths(&self) -> usize {
        self.paths.iter().filter(|(path, _)| !path.is_stalled()).count()
    }

    /// The key that a path must prove to join.
    pub fn inward_key(&self) -> Option<&Key> {
        self.inward.as_ref().filter(|_| !self.is_lost())
    }

    pub const fn is_lost(&self) -> bool {
        self.failure.is_some()
    }

    pub const fn failure(&self) -> Option<&ChannelError> {
        self.failure.as_ref()
    }

    pub fn step(&self) -> DialPhase {
        match self.inward {
            Some(_) => DialPhase::Open,
            None => {
                self.candidates.first().and_then(Candidate::step).unwrap_or(DialPhase::Handshake)
            }
        }
    }

    pub fn send(&mut self, context: &NetContext, message: Message) {
        match self.log.push(message) {
            Ok(frame) => self.paths.iter_mut().for_each(|(path, _)| path.send_encoded(frame)),
            Err(cause) => self.break_off(cause),
        }
        self.check_us.get_or_insert(next_check_us(context.now_us()));
    }

    /// Adds a path that has passed its handshake, in place of an older one to the same candidate address.
    pub fn add(&mut self, mut path: Path, candidate: Option<usize>) {
        self.paths.retain(|(_, other)| candidate.is_none() || *other != candidate);
        if self.paths.len() == PATHS_MAX {
            self.paths.remove(0);
        }
        tracing::debug!(peer = %self.peer, via = %path.peer(), "a control path is up");
        path.trust();
        self.log.kept().for_each(|frame| path.send_encoded(frame));
        self.paths.push((path, candidate));
    }

    /// Takes what has come on every socket, and gives each new message to `deliver`, which fails if
    /// the message is out of place. Returns whether there may be more.
    pub fn receive(
        &mut self,
        context: &NetContext,
        mut deliver: impl FnMut(Message) -> io::Result<()>,
    ) -> bool {
        self.advance_dials(context);
        let (received, mut offers, mut is_more) = (self.log.received(), None, false);
        let mut last_error = None;
        self.paths.retain_mut(|(path, _)| {
            path.flush();
            let mut read = || {
                for _ in 0..FRAMES_PER_TURN {
                    let Some(frame) = path.receive()? else { return Ok(false) };
                    match self.log.take(frame)? {
                        Some(Message::Offers(some)) => offers = Some(Vec::from_iter(some.iter())),
                        Some(message) => deliver(message)?,
                        None => {}
                    }
                }
                Ok(true)
            };
            let result: io::Result<bool> = read();
            result
                .map(|is_full| is_more |= is_full)
                .map_err(|error| {
                    tracing::debug!(peer = %self.peer, via = %path.peer(), %error, "a control path is down");
                    last_error = Some(error);
                })
                .is_ok()
        });
        match last_error {
            Some(cause) if self.paths.is_empty() => self.break_off(cause),
            Some(_) => self.shorten_backoff(context.now_us()),
            None => {}
        }
        if self.log.received() > received {
            // The receipt goes on every path, so that this side finds the paths that have stalled even if it only
            // listens.
            let receipt = Frame::Receipt(self.log.received());
            self.paths.iter_mut().for_each(|(path, _)| path.send(&receipt));
            self.check_us.get_or_insert(next_check_us(context.now_us()));
        }
        if let Some(offers) = offers {
            self.add_candidates(&offers);
        }
        is_more
    }

    /// Checks the paths and dials, as far as that is due.
    pub fn tick(&mut self, context: &NetContext) {
        let now_us = context.now_us();
        if self.check_us.is_some_and(|check_us| check_us <= now_us) {
            let paths = self.paths.iter_mut();
            let is_busy = paths.fold(false, |is_busy, (path, _)| path.check_delivery() | is_busy);
            self.check_us = is_busy.then_some(next_check_us(now_us));
            if self.paths() < self.paths.len() {
                self.shorten_backoff(now_us);
            }
        }
        for index in 0..self.candidates.len() {
            if self.candidate_deadline_us(index).is_some_and(|due_us| due_us <= now_us) {
                let candidate = &mut self.candidates[index];
                let result = match candidate.step() {
                    Some(_) => candidate.check(context),
                    None => candidate.dial(context, self.token, self.outward.clone()),
                };
                result.unwrap_or_else(|failure| self.note_failed_dial(index, failure));
            }
        }
    }

    pub fn deadline_us(&self) -> Option<u64> {
        let candidates =
            (0..self.candidates.len()).filter_map(|index| self.candidate_deadline_us(index));
        candidates.chain(self.check_us).min()
    }

    fn candidate_deadline_us(&self, index: usize) -> Option<u64> {
        let candidate = self.candidates.get(index)?;
        let is_due = if candidate.step().is_some() {
            // The first handshake has the core's timeout.
            self.inward.is_some()
        } else {
            let dials =
                self.candidates.iter().filter(|candidate| candidate.step().is_some()).count();
            let is_served = self
                .paths
                .iter()
                .any(|(path, candidate)| *candidate == Some(index) && !path.is_stalled());
            !is_served && self.paths() + dials < PATHS_WANTED
        };
        is_due.then_some(candidate.due_us)
    }

    fn advance_dials(&mut self, context: &NetContext) {
        for index in 0..self.candidates.len() {
            match self.candidates[index].advance(context, context.channel_number(self.token)) {
                Ok(None) => {}
                Ok(Some((path, agreement))) => {
                    if self.inward.is_none() {
                        let (outward, inward) = agreement.join_keys();
                        self.outward = outward;
                        self.open(context, &path, inward);
                    }
                    self.add(path, Some(index));
                }
                Err(failure) => self.note_failed_dial(index, failure),
            }
        }
    }

    /// Handles a failed dial. Only the first handshake can lose the channel: a failure at a further address is just
    /// logged.
    fn note_failed_dial(&mut self, index: usize, failure: ChannelError) {
        if self.inward.is_some() || matches!(failure, ChannelError::Denied(Denial::TryAgain)) {
            let via = self.candidates[index].address;
            tracing::debug!(peer = %self.peer, %via, %failure, "a control path could not be made");
        } else {
            self.lose(failure);
        }
    }

    fn open(&mut self, context: &NetContext, path: &Path, inward: Key) {
        self.inward = Some(inward);
        self.is_local = path.is_local();
        let offers =
            Vec::from_iter(context.addresses.offers(self.is_local).iter().map(Offer::encode));
        // One side's dialling is enough. That is the caller's, unless it has only one address to dial.
        self.wants_offers = !self.candidates.is_empty() || offers.is_empty();
        if !offers.is_empty()
            && let Some(offers) = Offers::new(&offers)
        {
            self.send(context, Message::Offers(offers));
        }
    }

    fn add_candidates(&mut self, offers: &[Offer]) {
        if !std::mem::take(&mut self.wants_offers) || self.is_lost() {
            return;
        }
        let subnets = candidate::subnets();
        for offer in offers {
            let is_known =
                self.candidates.iter().any(|candidate| candidate.address == offer.address)
                    || (!offer.is_named && offer.address.ip() == self.peer.ip());
            if !is_known && candidate::is_promising(offer, &subnets, self.is_local) {
                self.candidates.push(Candidate::new(offer.address));
            }
        }
    }

    fn shorten_backoff(&mut self, now_us: u64) {
        self.candidates.iter_mut().for_each(|candidate| candidate.shorten_backoff(now_us));
    }

    fn break_off(&mut self, cause: io::Error) {
        self.lose(ChannelError::Io { step: DialPhase::Open, cause });
    }

    fn lose(&mut self, failure: ChannelError) {
        self.failure.get_or_insert(failure);
        self.paths.clear();
        self.candidates.clear();
    }
}
