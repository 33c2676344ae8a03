//! The first all-gather of ranks that know only one address.
//!
//! It runs on engines of its own, over tcp and with the group's token. So the address is free again
//! afterwards, and a stray caller never gets an endpoint of the group.

use super::Group;
use super::error::{GroupError, Result};
use super::node::Node;
use super::waiting::{Patience, WaitHook};
use crate::{Builder, Driver, Error};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

/// The pause between two calls at an address where nobody listens yet.
const REDIAL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Meeting {
    pub address: SocketAddr,
    pub rank: usize,
    pub size: usize,
    pub timeout: Duration,
    pub hook: Option<WaitHook>,
}

impl Meeting {
    /// Has an engine that would listen on loopback listen where the other ranks can reach it.
    pub fn open_up(&self, builder: Builder) -> Result<Builder> {
        let (listen, meeting) = (builder.control.listen, self.address);
        if !listen.ip().is_loopback() || meeting.ip().is_loopback() {
            return Ok(builder);
        }
        let any: IpAddr = if meeting.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        // Connecting a UDP socket only looks up a route.
        let own = UdpSocket::bind((any, 0))
            .and_then(|socket| socket.connect(meeting).and_then(|()| socket.local_addr()))
            .map_err(|cause| Error::system(format!("find a route to {meeting}"), cause))?;
        Ok(builder.listen((own.ip(), listen.port())))
    }

    pub fn all_gather(&self, builder: Builder, part: &[u8]) -> Result<Vec<Vec<u8>>> {
        let engine = self.settings(builder).build_engine(1)?;
        let place = format!("at the meeting on {}", self.address);
        let mut patience = Patience::new(self.timeout, self.hook);
        loop {
            let addresses = if self.rank == 0 { Vec::new() } else { vec![self.address.into()] };
            let node = Node::new(engine.clone(), addresses, self.hook);
            match Group::whole(node, self.rank, self.size).gather(part, patience.left(), &place) {
                Err(GroupError::Lost { cause, .. }) if patience.left().is_zero() => {
                    let place = format!("{place}, or has given up on it ({cause})");
                    return Err(GroupError::Absent { ranks: vec![0], place });
                }
                Err(GroupError::Lost { .. }) => {
                    patience.run(&mut || std::thread::sleep(REDIAL_INTERVAL))?;
                }
                result => return result,
            }
        }
    }

    fn settings(&self, mut builder: Builder) -> Builder {
        let is_host = self.rank == 0;
        let listen = if is_host { self.address } else { (builder.control.listen.ip(), 0).into() };
        builder.control.advertise.take_if(|_| is_host);
        builder.control.alternatives.clear();
        (builder.limits.batches, builder.limits.tasks, builder.limits.slices) = (0, 0, 0);
        builder.wishes = Default::default();
        builder.listen(listen).drivers([Driver::Tcp]).lanes_per_rail(1)
    }
}
