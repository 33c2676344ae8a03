//! Forming a group.

use super::error::{GroupError, Result};
use super::launch::{Launcher, environment};
use super::meeting::Meeting;
use super::node::GroupEngine;
use super::packing::{Packer, Unpacker, share};
use super::waiting::WaitHook;
use super::{Group, RANKS_MAX, random};
use crate::{Address, Builder, Engine};
use std::net::Ipv4Addr;
use std::time::Duration;

/// Room for endpoints beyond two for each rank.
const SPARE_ENDPOINTS: usize = 16;
const REMOTES_PER_RANK: usize = 32;

/// Forms a [`Group`].
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupBuilder {
    engine: Builder,
    meeting: Option<String>,
    timeout: Duration,
    hook: Option<WaitHook>,
}

impl GroupBuilder {
    pub(super) fn new() -> Self {
        Self {
            engine: Engine::builder(),
            meeting: None,
            timeout: Duration::from_secs(60),
            hook: None,
        }
    }

    /// The settings of this rank's engine. Its limits are raised to fit the group.
    pub fn engine(self, engine: Builder) -> Self {
        Self { engine, ..self }
    }

    /// The `HOST:PORT` on which rank 0 listens until all have come. The default is `TIDEWIRE_MEETING`,
    /// and under torchrun the port after `MASTER_PORT`.
    ///
    /// Unless it is on loopback, an engine that would listen there listens on the way to it instead.
    /// Without a [token](Builder::token), it takes only this user's processes on this machine.
    pub fn meeting(self, address: impl Into<String>) -> Self {
        Self { meeting: Some(address.into()), ..self }
    }

    /// How long the meeting waits for all ranks. The default is a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Has `hook` run whatever blocks in the group, its windows and its fields, in turns of at most
    /// 0.1 s. An interpreter can release its lock there, and end the wait on a signal.
    pub fn around_waits(self, hook: WaitHook) -> Self {
        Self { hook: Some(hook), ..self }
    }

    /// Joins at the meeting, with the rank that `mpiexec`, `srun` or `torchrun` has given. A program that no
    /// launcher has started is a group of one.
    pub fn join(self) -> Result<Group> {
        let (rank, size) = Self::launcher_place()?;
        self.join_as(rank, size)
    }

    /// The rank and the size that [`join`](Self::join) would take, for a program that meets in a way of its own.
    pub fn launcher_place() -> Result<(usize, usize)> {
        Launcher(environment).place()
    }

    /// The `HOST:PORT` that the environment gives as the default [meeting](Self::meeting).
    pub fn launcher_meeting() -> Result<String> {
        Launcher(environment).meeting()
    }

    /// Joins at the meeting as one of `size` ranks.
    pub fn join_as(mut self, rank: usize, size: usize) -> Result<Group> {
        self.fit(rank, size)?;
        if size == 1 {
            return self.form(rank, size, |introduction| Ok(vec![introduction.into()]));
        }
        let text = self.meeting.take().map_or_else(Self::launcher_meeting, Ok)?;
        let address = Address::resolve(&text)?.socket();
        if address.port() == 0 || address.ip().is_unspecified() {
            return Err(GroupError::Invalid(format!(
                "the ranks cannot find each other at {address}: name the host of rank 0, and a port"
            )));
        }
        let meeting = Meeting { address, rank, size, timeout: self.timeout, hook: self.hook };
        self.engine = meeting.make_reachable(self.engine)?;
        self.form(rank, size, |introduction| meeting.all_gather(self.engine.clone(), introduction))
    }

    /// Joins through the caller's all-gather, which takes this rank's bytes and returns those of every
    /// rank in order. It is called twice, and the timeout does not cover it.
    ///
    /// If the ranks are on several machines, an engine that would listen on loopback listens on all addresses instead.
    /// Without a [token](Builder::token), the bytes hold the secret of this rank's address.
    pub fn join_by(
        mut self,
        mut all_gather: impl FnMut(&[u8]) -> Result<Vec<Vec<u8>>>,
    ) -> Result<Group> {
        let network = network_name();
        let token = [network.as_bytes(), &random()?.to_le_bytes()].concat();
        let tokens = all_gather(&token)?;
        let rank = tokens.iter().position(|other| *other == token).ok_or_else(|| {
            GroupError::Invalid("the all-gather has not returned this rank's own bytes".into())
        })?;
        self.fit(rank, tokens.len())?;
        let listen = self.engine.get_listen();
        if listen.ip().is_loopback()
            && !tokens.iter().all(|other| other.starts_with(network.as_bytes()))
        {
            self.engine = self.engine.listen((Ipv4Addr::UNSPECIFIED, listen.port()));
        }
        self.form(rank, tokens.len(), all_gather)
    }

    fn fit(&mut self, rank: usize, size: usize) -> Result<()> {
        if rank >= size || size > RANKS_MAX {
            return Err(GroupError::Invalid(format!(
                "there is no rank {rank} of {size}: a group has 1 to {RANKS_MAX} ranks, counted from 0"
            )));
        }
        let mut limits = self.engine.get_limits();
        let endpoints = 2 * size + SPARE_ENDPOINTS;
        let lanes = endpoints * usize::from(self.engine.get_lanes_per_rail());
        limits.endpoints = limits.endpoints.max(endpoints);
        limits.lanes = limits.lanes.max(lanes.min(u16::MAX.into()));
        limits.remotes = limits.remotes.max(size * REMOTES_PER_RANK);
        limits.notifications = limits.notifications.max(2);
        self.engine = self.engine.clone().limits(limits);
        Ok(())
    }

    fn form(
        &self,
        rank: usize,
        size: usize,
        all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
    ) -> Result<Group> {
        // Where the token lets the ranks in, no secret need travel.
        let has_token = self.engine.has_token();
        let shown = |address: Address| if has_token { address.without_secret() } else { address };
        let own = self.engine.clone().build_engine(1).map_err(GroupError::from).map(|engine| {
            let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
            let introduction = pack_introduction(shown(engine.address()), host.trim());
            (engine, introduction)
        });
        let (engine, introductions) = share(own, all_gather, |rank| rank, unpack_introduction)?;
        if introductions.len() != size || introductions[rank].0 != shown(engine.address()) {
            let reason = "the all-gather must return the bytes of every rank, in the same order";
            return Err(GroupError::Invalid(reason.into()));
        }
        check_reach(&introductions)?;
        let addresses = introductions.into_iter().map(|(address, _)| address).collect();
        Ok(Group::whole(GroupEngine::new(engine, addresses, self.hook), rank, size))
    }
}

/// A name that two processes share exactly if they share a loopback interface: the running kernel and the network
/// namespace.
fn network_name() -> String {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = std::fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    format!("{} {} ", kernel.trim(), namespace.display())
}

/// A rank introduces itself with its address and the name of its host.
fn pack_introduction(address: Address, host: &str) -> Packer {
    Packer::default().bytes(address.to_string()).bytes(host)
}

fn unpack_introduction(it: &mut Unpacker) -> Option<(Address, String)> {
    Some((it.text()?.parse().ok()?, it.text()?))
}

fn check_reach(introductions: &[(Address, String)]) -> Result<()> {
    let hidden = introductions.iter().position(|(address, _)| address.socket().ip().is_loopback());
    let apart = |rank: usize| {
        Some((rank, introductions.iter().position(|it| it.1 != introductions[rank].1)?))
    };
    hidden.and_then(apart).map_or(Ok(()), |(rank, other)| {
        Err(GroupError::Invalid(format!(
            "rank {rank} listens on loopback on the host {:?}, where rank {other} on {:?} cannot reach it: have the engines listen on 0.0.0.0:0",
            introductions[rank].1, introductions[other].1
        )))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_serves_only_ranks_on_one_host() {
        let introduction = |address: &str, host: &str| (address.parse().unwrap(), host.to_owned());
        assert!(
            check_reach(&[introduction("127.0.0.1:1", "a"), introduction("192.0.2.1:1", "a")])
                .is_ok()
        );
        assert!(
            check_reach(&[introduction("192.0.2.2:1", "b"), introduction("192.0.2.1:1", "a")])
                .is_ok()
        );
        let error =
            check_reach(&[introduction("192.0.2.2:1", "b"), introduction("127.0.0.1:1", "a")])
                .unwrap_err();
        assert!(error.to_string().starts_with("rank 1 listens on loopback"), "{error}");
    }

    #[test]
    fn an_introduction_keeps_its_layout() {
        let address = "tw1://[::1]:7/00000000000000ab".parse().unwrap();
        let bytes = b"\x1e\0\0\0\0\0\0\0tw1://[::1]:7/00000000000000ab\x04\0\0\0\0\0\0\0host";
        assert_eq!(pack_introduction(address, "host").0, bytes);
        assert_eq!(unpack_introduction(&mut Unpacker::new(bytes)), Some((address, "host".into())));
    }
}
