//! The first all-gather of ranks that know only one address.
//!
//! It runs on engines of its own, so the address is free again afterwards, and a stray caller never gets
//! an endpoint of the group. A rank gets in with the group's token, or else through the
//! [`secret_server`](super::secret_server).

use super::Group;
use super::error::{GroupError, Result};
use super::node::GroupEngine;
use super::secret_server::{self, Reply, SecretServer};
use super::waiting::{Deadline, WaitHook};

use crate::{Address, Builder, Driver, Engine, Error};
use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;
use tidewire_fork::Uninherited;

/// The pause between two calls at an address where nobody listens yet.
const REDIAL_INTERVAL: Duration = Duration::from_millis(50);
const WITHOUT_TOKEN: &str = "without a token, a meeting takes only this user's processes on this \
    machine; for several machines or users, set the same TIDEWIRE_TOKEN on every rank";

pub(super) struct Meeting {
    pub address: SocketAddr,
    pub rank: usize,
    pub size: usize,
    pub timeout: Duration,
    pub hook: Option<WaitHook>,
}

impl Meeting {
    /// Has an engine that would listen on loopback listen where the other ranks can reach it.
    pub fn make_reachable(&self, builder: Builder) -> Result<Builder> {
        let is_hidden = builder.get_listen().ip().is_loopback() && !self.address.ip().is_loopback();
        Ok(if is_hidden { builder.listen_towards(self.address)? } else { builder })
    }

    pub fn all_gather(&self, builder: Builder, part: &[u8]) -> Result<Vec<Vec<u8>>> {
        let has_token = builder.has_token();
        let engine = self.settings(builder, has_token)?.build_engine(1)?;
        let mut place = format!("at the meeting on {}", self.address);
        if !has_token {
            place += &format!(" ({WITHOUT_TOKEN})");
        }
        let mut deadline = Deadline::new(self.timeout, self.hook);
        let gather = |addresses, deadline: &mut Deadline| {
            let node = GroupEngine::new(engine.clone(), addresses, self.hook);
            Group::whole(node, self.rank, self.size).gather(part, deadline.left(), &place)
        };
        if self.rank == 0 {
            let _server = self.serve_secret(&engine, has_token)?;
            return gather(Vec::new(), &mut deadline);
        }
        loop {
            let host =
                if has_token { Ok(self.address.into()) } else { self.find_host(&mut deadline) };
            match host.and_then(|host| gather(vec![host], &mut deadline)) {
                Err(GroupError::Lost { cause, .. }) if deadline.left().is_zero() => {
                    let place = format!("{place}, or has given up on it ({cause})");
                    return Err(GroupError::Absent { ranks: vec![0], place });
                }
                Err(GroupError::Lost { .. }) => {
                    deadline.run(&mut || std::thread::sleep(REDIAL_INTERVAL))?;
                }
                result => return result,
            }
        }
    }

    /// Starts the server of the meeting's secret. A meeting with a token needs none. It starts one if it can, so
    /// that a rank which lacks the token gets far enough to be told so.
    fn serve_secret(&self, engine: &Engine, has_token: bool) -> Result<Option<SecretServer>> {
        let server = SecretServer::start(self.address, engine.address().via(self.address));
        Ok(if has_token { server.ok() } else { Some(server?) })
    }

    /// The whole address of rank 0, for a rank without a token.
    fn find_host(&self, deadline: &mut Deadline) -> Result<Address> {
        let refusal = |why| {
            let detail = format!("{why}: {WITHOUT_TOKEN}");
            Err(Error::token(self.address, detail).into())
        };
        let mut reply = Ok(Reply::Nobody);
        deadline.run(&mut || reply = secret_server::ask(self.address))?;
        match reply? {
            Reply::Address(address) => Ok(address),
            Reply::OtherUser => refusal("the meeting is another user's"),
            Reply::Nobody if self.is_elsewhere() => refusal("the meeting is on another machine"),
            Reply::Nobody => {
                let cause = "no process of this release holds the meeting".into();
                Err(GroupError::Lost { rank: 0, cause })
            }
        }
    }

    /// Whether no interface of this machine has the meeting's address.
    fn is_elsewhere(&self) -> bool {
        let mut any_port = self.address;
        any_port.set_port(0);
        let bound = Uninherited::open(|| UdpSocket::bind(any_port));
        bound.is_err_and(|cause| cause.kind() == ErrorKind::AddrNotAvailable)
    }

    fn settings(&self, builder: Builder, has_token: bool) -> crate::Result<Builder> {
        let is_host = self.rank == 0;
        let listen = if is_host { self.address } else { (builder.get_listen().ip(), 0).into() };
        let mut limits = builder.get_limits();
        (limits.batches, limits.tasks, limits.slices) = (0, 0, 0);
        // Without a token the ranks exchange the secrets of their addresses, which shm keeps out of TCP.
        let drivers = (!has_token).then_some(Driver::Shm).into_iter().chain([Driver::Tcp]);
        builder
            .default_rails()
            .limits(limits)
            .listen(listen)
            .metrics(None)
            .open_to_all(false)
            .drivers(drivers)
            .lanes_per_rail(1)
            .bounce_buffer_bytes(0)
            .set("advertise", "auto")?
            .set("alternatives", "auto")
    }
}
