//! Engines with peers, and the least that runs a future.

use crate::PATIENCE;
use crate::settings::{builder, drivers, on};
use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::task::{Context, Poll, Wake, Waker};
use tidewire::{
    Address, Builder, Driver, Engine, Event, Peer, Pinning, Region, RegionOptions, RemoteId,
    Rights, Worker,
};

struct Signal(Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

/// Polls only when it is woken, so a wake-up that is lost fails the test.
pub fn run<T>(future: impl Future<Output = T>) -> T {
    let (mut future, (signal, woken)) = (pin!(future), channel());
    let waker = Waker::from(Arc::new(Signal(signal)));
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return value;
        }
        woken.recv_timeout(PATIENCE).expect("the future is woken");
    }
}

pub fn engine_on(driver: Driver) -> Engine {
    on(driver).build_engine(1).unwrap()
}

pub fn engine(threads: usize) -> Engine {
    builder().build_engine(threads).unwrap()
}

/// Connects to an address, and waits until that has succeeded.
#[track_caller]
pub fn dial(near: &Engine, address: Address) -> Peer {
    let peer = near.connect(address).unwrap();
    peer.wait_connected(PATIENCE).unwrap();
    peer
}

/// Connects two engines, and returns each one's peer. It takes the far engine's event.
pub fn connect(near: &Engine, far: &Engine) -> (Peer, Peer) {
    let peer = dial(near, far.address());
    let event = far.wait_event(PATIENCE).unwrap();
    let Event::Connected { endpoint, .. } = event else { panic!("{event:?}") };
    (peer, far.peer(endpoint).unwrap())
}

/// Two connected engines. The near one has called the far one, and submits the work.
pub struct EnginePair {
    pub near: Engine,
    pub far: Engine,
    pub peer: Peer,
}

impl EnginePair {
    pub fn on(driver: Driver) -> Self {
        let (near, far) = (engine_on(driver), engine_on(driver));
        Self { peer: dial(&near, far.address()), near, far }
    }

    /// A pair on each of the [`drivers`].
    pub fn each() -> impl Iterator<Item = Self> {
        drivers().into_iter().map(Self::on)
    }

    pub fn flush(&self) {
        self.peer.flush().unwrap().wait(PATIENCE).unwrap();
    }
}

/// An engine whose peer is a worker, so that work on its unpinned region ends only when the test says.
pub struct Stalled {
    pub engine: Engine,
    pub peer: Peer,
    pub far: Worker,
    pub local: Region,
    pub target: Region,
    pub remote: RemoteId,
}

impl Stalled {
    pub fn new(near: Builder) -> Self {
        let (engine, mut far) = (near.build_engine(1).unwrap(), builder().build().unwrap());
        let peer = engine.connect(far.address()).unwrap();
        far.wait_until(PATIENCE, |far| Ok(far.event())).unwrap();
        peer.wait_connected(PATIENCE).unwrap();
        let options = RegionOptions::new(Rights::all()).pinning(Pinning::Never);
        let (local, target) =
            (engine.allocate(64, options).unwrap(), far.allocate(64, options).unwrap());
        local.write(0, &[1; 64]).unwrap();
        let remote = peer.import(target.descriptor()).unwrap();
        Self { engine, peer, far, local, target, remote }
    }
}
