//! Joins each endpoint of the core to its channel, and remembers why calls have ended.

use super::accept_queue::PendingConnection;
use super::channel::Channel;
use super::context::NetContext;
use super::dial::{ChannelError, DialPhase};
use super::endings::{Ending, Endings};
use super::names::{Directory, Lookup, Questions};
use super::path::Path;
use crate::rail::Core;
use crate::rail::Rail;
use crate::{Address, EndpointId, Reason, Refusal, Result};
use mio::Token;
use std::collections::HashMap;
use std::net::SocketAddr;
use tidewire_channel::frame::{Frame, Message};
use tidewire_channel::handshake::{Agreement, Unverified};
use tidewire_channel::names::Question;
use tidewire_channel::{Denial, Intent};

/// The core's goodbye for [`Reason::WrongPeer`], as `docs/wire-format.md` lays it out. A worker that is
/// not the one meant cannot check the caller's secret, so it sends a denial that stands for this.
const WRONG_PEER: [u8; 6] = [5, 2, 0, 0, 0, 0];

struct Connection {
    endpoint: EndpointId,
    is_outgoing: bool,
    channel: Channel,
    questions: Questions,
}

#[derive(Default)]
pub(super) struct Connections {
    /// All sockets of a channel have one token.
    by_token: HashMap<Token, Connection>,
    tokens: HashMap<EndpointId, Token>,
    pub endings: Endings,
    /// No channel's timer runs out before this.
    deadline_us: Option<u64>,
    pub directory: Directory,
}

impl Connections {
    pub fn endpoints(&self) -> Vec<EndpointId> {
        self.tokens.keys().copied().collect()
    }

    pub fn channel(&self, endpoint: EndpointId) -> Option<&Channel> {
        self.by_token.get(self.tokens.get(&endpoint)?).map(|connection| &connection.channel)
    }

    pub const fn deadline_us(&self) -> Option<u64> {
        self.deadline_us
    }

    /// Where this side dials the tcp lanes of an endpoint. The side that was called dials none.
    pub fn lane_listener(&self, endpoint: EndpointId) -> Option<SocketAddr> {
        let connection = self.by_token.get(self.tokens.get(&endpoint)?)?;
        connection.is_outgoing.then(|| connection.channel.listener())
    }

    pub fn call(
        &mut self,
        context: &mut NetContext,
        core: &mut Core,
        Address(to): Address,
    ) -> Result<EndpointId> {
        let (endpoint, token) = (core.connect(to.worker)?, context.new_token());
        let channel = Channel::call(context, token, to.socket, context.access.credentials(&to));
        self.insert(token, endpoint, true, channel);
        self.settle(core, token);
        Ok(endpoint)
    }

    pub fn admit(
        &mut self,
        context: &mut NetContext,
        core: &mut Core,
        PendingConnection { path, request }: PendingConnection,
    ) {
        match request {
            Intent::Channel(proof) => self.admit_path(context, core, path, &proof),
            Intent::Lane(ticket) => {
                if let Some(rail) = core.rails().iter_mut().find_map(Rail::tcp) {
                    rail.admit(path.into_fd(), ticket);
                }
            }
        }
    }

    /// Checks a path's proof, and gives it a new endpoint or adds it to its channel.
    fn admit_path(
        &mut self,
        context: &mut NetContext,
        core: &mut Core,
        mut path: Path,
        proof: &Unverified,
    ) {
        let is_new = proof.claim().channel == 0;
        let token = match proof.claim().channel {
            0 => context.new_token(),
            number => NetContext::channel_token(number),
        };
        if path.watch(&context.registry, token).is_err() {
            return;
        }
        let verdict = self.verify(context, token, proof).and_then(|agreement| {
            Ok((agreement, is_new.then(|| core.accept()).transpose().map_err(|_| Denial::Full)?))
        });
        path.send(&match &verdict {
            Ok((agreement, _)) => agreement.welcome(context.channel_number(token)),
            Err(denial) => Frame::Denial(*denial),
        });
        match (verdict, self.by_token.get_mut(&token)) {
            (Ok((agreement, Some(endpoint))), _) => {
                self.insert(
                    token,
                    endpoint,
                    false,
                    Channel::answer(context, token, path, &agreement),
                );
            }
            (Ok(_), Some(connection)) => connection.channel.add(path, None),
            (Err(denial), _) if is_new => {
                tracing::warn!(peer = %path.peer(), ?denial, "a caller was turned away");
            }
            _ => {}
        }
        self.settle(core, token);
    }

    /// Checks a proof against the key of a new channel, or of the channel that its path is to join.
    fn verify(
        &self,
        context: &NetContext,
        token: Token,
        proof: &Unverified,
    ) -> Result<Agreement, Denial> {
        let claim = proof.claim();
        let key = if claim.channel == 0 {
            context.access.demand(claim)?
        } else {
            let key = self.by_token.get(&token).and_then(|it| it.channel.inward_key());
            key.cloned().ok_or(Denial::NoSuchChannel)?
        };
        proof.verify(key)
    }

    /// Takes a channel's input. Returns whether there may be more.
    pub fn receive(&mut self, context: &NetContext, core: &mut Core, token: Token) -> bool {
        let Some(Connection { endpoint, channel, questions, .. }) = self.by_token.get_mut(&token)
        else {
            return false;
        };
        let mut answers = Vec::new();
        let is_more = channel.receive(context, |message| {
            match message {
                Message::Core(bytes) => _ = core.control_received(*endpoint, bytes),
                Message::Question(question) => answers.push(self.directory.answer(question)),
                Message::Answer(descriptor) => questions.answer(descriptor)?,
                Message::Offers(_) | Message::Unknown => {}
            }
            Ok(())
        });
        for answer in answers {
            channel.send(context, Message::Answer(answer.as_ref().map_or(&[], |it| it.as_bytes())));
        }
        while let Some(question) = questions.next() {
            channel.send(context, Message::Question(&question));
        }
        self.settle(core, token);
        is_more
    }

    pub fn send(
        &mut self,
        context: &NetContext,
        core: &mut Core,
        endpoint: EndpointId,
        message: &[u8],
    ) {
        if let Some((token, connection)) = self.find(endpoint) {
            connection.channel.send(context, Message::Core(message));
            self.settle(core, token);
        }
    }

    pub fn ask(
        &mut self,
        context: &NetContext,
        core: &mut Core,
        endpoint: EndpointId,
        question: Question,
    ) -> Result<Lookup> {
        let (token, Connection { channel, questions, .. }) =
            self.find(endpoint).ok_or(Refusal::Stale(crate::Object::Endpoint))?;
        let lookup = questions.queue(question)?;
        if let Some(question) = questions.next() {
            channel.send(context, Message::Question(&question));
        }
        self.settle(core, token);
        Ok(lookup)
    }

    /// Runs the channels' timers, if any is due.
    pub fn tick(&mut self, context: &NetContext, core: &mut Core) {
        if self.deadline_us.take_if(|deadline_us| *deadline_us <= context.now_us()).is_some() {
            for connection in self.by_token.values_mut() {
                connection.channel.tick(context);
                connection.settle(core, &mut self.deadline_us);
            }
        }
    }

    pub fn hang_up(
        &mut self,
        core: &Core,
        endpoint: EndpointId,
        reason: Reason,
        lane_error: Option<String>,
    ) {
        let connection =
            self.tokens.remove(&endpoint).and_then(|token| self.by_token.remove(&token));
        let Some(Connection { channel, is_outgoing, .. }) = connection else { return };
        let detail = match (reason, channel.step()) {
            (Reason::ControlLost, _) => channel.failure().map(ChannelError::to_string),
            (Reason::TimedOut, step @ DialPhase::Connecting) => {
                Some(format!("{step}: check the address, and the routes and firewalls on the way"))
            }
            (Reason::TimedOut, step @ DialPhase::Handshake) => {
                Some(format!("{step}: what listens there makes no progress, or is not Tidewire"))
            }
            (Reason::NoCommonFabric, _) => {
                Some("while choosing a driver: tcp reaches any peer, if both sides allow it".into())
            }
            _ => lane_error,
        };
        let peer = channel.peer();
        if matches!(reason, Reason::NoLane | Reason::Incomplete) {
            tracing::warn!(?endpoint, %peer, %reason, detail, "an endpoint has ended");
        } else {
            tracing::info!(?endpoint, %peer, %reason, detail, "an endpoint has ended");
        }
        if let Some((mut info, counters)) = core.ended_endpoint(endpoint) {
            (info.ending, info.lanes_live) = (Some(reason), 0);
            let is_about_key = channel.failure().is_some_and(ChannelError::is_about_key);
            let ending = Ending { peer, is_outgoing, reason, detail, is_about_key, info, counters };
            self.endings.insert(endpoint, ending);
        }
    }

    pub fn hang_up_all(&mut self) {
        self.by_token.clear();
        self.tokens.clear();
    }

    fn find(&mut self, endpoint: EndpointId) -> Option<(Token, &mut Connection)> {
        let token = *self.tokens.get(&endpoint)?;
        Some((token, self.by_token.get_mut(&token)?))
    }

    fn insert(&mut self, token: Token, endpoint: EndpointId, is_outgoing: bool, channel: Channel) {
        self.tokens.insert(endpoint, token);
        let questions = Questions::default();
        self.by_token.insert(token, Connection { endpoint, is_outgoing, channel, questions });
    }

    fn settle(&mut self, core: &mut Core, token: Token) {
        if let Some(connection) = self.by_token.get(&token) {
            connection.settle(core, &mut self.deadline_us);
        }
    }
}

impl Connection {
    /// Notes the channel's next timer, or tells the core that the channel is lost. It follows every step of the
    /// channel.
    fn settle(&self, core: &mut Core, deadline_us: &mut Option<u64>) {
        match self.channel.failure() {
            Some(ChannelError::Denied(Denial::OtherWorker)) => {
                _ = core.control_received(self.endpoint, &WRONG_PEER);
            }
            Some(_) => _ = core.control_lost(self.endpoint),
            None => *deadline_us = self.channel.deadline_us().into_iter().chain(*deadline_us).min(),
        }
    }
}
