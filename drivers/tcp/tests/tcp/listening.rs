//! A rail with a listener of its own, in place of the host's.

use std::collections::HashMap;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tidewire_channel::lane::tcp::Ticket;
use tidewire_core::driver::{
    Abilities, Destination, Driver, Event, LaneAddress, LaneId, Message, Received, Setup,
};
use tidewire_core::memory::Memory;
use tidewire_fork::Uninherited;
use tidewire_tcp::{Error, SendQueue, Tcp};

/// Its lanes' addresses end in its port, and the side with the lower secret dials.
pub struct Listening<M> {
    tcp: Tcp<M>,
    listener: Uninherited<TcpListener>,
    secrets: HashMap<u16, u128>,
}

impl<M: Memory + Clone> Listening<M> {
    pub fn new(timeout: Duration) -> Self {
        Self::on(Ipv4Addr::LOCALHOST.into(), timeout)
    }

    pub fn on(ip: IpAddr, timeout: Duration) -> Self {
        let listener = Uninherited::open(|| TcpListener::bind((ip, 0))).unwrap();
        listener.set_nonblocking(true).unwrap();
        // As the host's, it holds a connection for each lane until it is polled.
        rustix::net::listen(&listener, 4096).unwrap();
        Self { tcp: Tcp::new(timeout).unwrap(), listener, secrets: HashMap::new() }
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().unwrap()
    }

    /// On loopback a hello is sent by the time that the dialler's call returns.
    fn accept(&mut self) {
        while let Ok((mut stream, _)) = Uninherited::open_with(|| self.listener.accept()) {
            let mut hello = [0; Ticket::BYTES];
            if stream.read_exact(&mut hello).is_ok() {
                stream.set_nonblocking(true).unwrap();
                self.tcp.admit(stream.into_fd(), Ticket::decode(&hello).unwrap().unwrap());
            }
        }
    }
}

impl<M> Deref for Listening<M> {
    type Target = Tcp<M>;

    fn deref(&self) -> &Tcp<M> {
        &self.tcp
    }
}

impl<M> DerefMut for Listening<M> {
    fn deref_mut(&mut self) -> &mut Tcp<M> {
        &mut self.tcp
    }
}

impl<M: Memory + Clone> Setup for Listening<M> {
    type Error = Error;

    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, Error> {
        let mut address = self.tcp.open(lane)?;
        self.secrets.insert(lane.0, Ticket::decode(&address).unwrap().unwrap().secret);
        address.extend(self.address().port().to_le_bytes());
        Ok(address)
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        let (ticket, ip) = (Ticket::decode(peer).ok().flatten(), self.address().ip());
        let dials = ticket.is_some_and(|ticket| self.secrets.get(&lane.0) < Some(&ticket.secret));
        let port = peer.last_chunk().filter(|_| dials).map(|&port| u16::from_le_bytes(port));
        self.tcp.dial_at(port.map(|port| (ip, port).into()));
        self.tcp.connect(lane, peer)
    }

    fn close(&mut self, lane: LaneId) {
        self.tcp.close(lane);
    }
}

impl<M: Memory + Clone> Driver<M> for Listening<M> {
    type Queue<'a>
        = SendQueue<'a, M>
    where
        M: 'a;

    fn abilities(&self) -> Abilities {
        self.tcp.abilities()
    }

    fn queue(&mut self, lane: LaneId) -> Option<SendQueue<'_, M>> {
        self.tcp.queue(lane)
    }

    fn poll(&mut self) -> Option<Event> {
        self.accept();
        self.tcp.poll()
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.tcp.message(lane)
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        self.tcp.receive(lane, destination)
    }

    fn arm(&mut self) -> bool {
        self.tcp.arm()
    }

    fn release_payloads(&mut self, lane: LaneId, memory: &M) -> bool {
        self.tcp.release_payloads(lane, memory)
    }
}
