//! Two ports, a lane between them, and a few words of memory on each.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use tidewire_conformance::{HeapMemory, Posting};
use tidewire_core::driver::{Event, LaneId, Payload, Setup, Span, Target, Work};
use tidewire_core::memory::{Atomic, Keys, Memory, Rights};
use tidewire_loopback::{Action, Faults, Network, Pace, Port, Profile, Share, Step};

pub const LANE: LaneId = LaneId(7);
pub const WORDS: u64 = 8;

pub type Tiny = Network<HeapMemory, 2, 3>;
pub type Unit = Work<'static, HeapMemory>;

pub fn link<S: Share>(near: &mut Port<S>, far: &mut Port<S>)
where
    Port<S>: Setup,
{
    let (near_address, far_address) = (near.open(LANE).unwrap(), far.open(LANE).unwrap());
    near.connect(LANE, &far_address).unwrap();
    far.connect(LANE, &near_address).unwrap();
}

pub fn word(memory: &HeapMemory, index: u64) -> u64 {
    memory.apply(index * 8, Atomic::FetchAdd(0)).unwrap()
}

pub fn finished(count: u16) -> Event {
    Event::Finished { lane: LANE, count, value: 0 }
}

pub fn message() -> Unit {
    Work::Send { header: b"header", payload: Payload::Bytes(b"payload") }
}

/// Local word `n` starts as `n + 1`, and the remote words as 0.
pub struct Pair {
    network: Rc<RefCell<Tiny>>,
    pub near: Port<Rc<RefCell<Tiny>>>,
    pub far: Port<Rc<RefCell<Tiny>>>,
    pub local: HeapMemory,
    pub remote: HeapMemory,
    pub local_keys: Keys,
    pub remote_keys: Keys,
}

impl Pair {
    pub fn new(faults: Faults, pace: Pace, relaxed: bool) -> Self {
        let network = Rc::new(RefCell::new(Tiny::new()));
        let [mut near, mut far] =
            [(); 2].map(|()| Port::new(network.clone(), Profile::RC).unwrap());
        link(&mut near, &mut far);
        let [(local, local_keys), (remote, remote_keys)] = [near.id(), far.id()].map(|port| {
            let (memory, mut network) = (HeapMemory::new(WORDS as usize * 8), network.borrow_mut());
            let keys = network.register(port, memory.clone(), 0, WORDS * 8, Rights::all(), relaxed);
            (memory, keys.unwrap())
        });
        for index in 0..WORDS {
            local.write(index * 8, &(index + 1).to_ne_bytes()).unwrap();
        }
        network.borrow_mut().set_faults(faults);
        network.borrow_mut().set_pace(pace);
        Self { network, near, far, local, remote, local_keys, remote_keys }
    }

    pub fn perfect() -> Self {
        Self::new(Faults::NONE, Pace::Automatic, false)
    }

    pub fn network(&self) -> RefMut<'_, Tiny> {
        self.network.borrow_mut()
    }

    pub fn span(&self, index: u64) -> Span {
        Span { address: index * 8, length: 8, key: self.local_keys.local }
    }

    pub fn target(&self, index: u64) -> Target {
        Target { address: index * 8, key: self.remote_keys.remote }
    }

    pub fn write(&self, local: u64, remote: u64) -> Unit {
        Work::Write { from: self.span(local), to: self.target(remote) }
    }

    pub fn read(&self, local: u64, remote: u64) -> Unit {
        Work::Read { from: self.target(remote), to: self.span(local) }
    }

    pub fn add(&self, remote: u64) -> Unit {
        Work::Atomic { at: self.target(remote), atomic: Atomic::FetchAdd(1) }
    }

    /// Posts unfenced work, and rings.
    pub fn start(&mut self, chain: impl IntoIterator<Item = Unit>) {
        for work in chain {
            self.near.post(LANE, work, false).unwrap();
        }
        self.near.ring(LANE);
    }

    pub fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        self.network().steps(&mut steps);
        steps
    }

    pub fn actions(&self) -> Vec<Action> {
        self.steps().iter().map(|step| step.action).collect()
    }

    #[track_caller]
    pub fn take(&self, action: Action) {
        let step = self.steps().into_iter().find(|step| step.action == action);
        assert!(self.network().take(step.expect("the action is listed")));
    }
}
