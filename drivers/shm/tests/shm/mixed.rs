//! One worker with three kinds of rail: shm, a NIC, and one that has only messages.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};
use tidewire_conformance::Posting;
use tidewire_core::control::{Chore, MESSAGE_BYTES_MAX};
use tidewire_core::driver::{
    Abilities, Destination, Driver, Event, Fabric, LaneId, Message, Mode, Posted, Queue, Received,
    Refusal, Work,
};
use tidewire_core::memory::{Atomic, Fault, Memory, RailKeys, Rights};
use tidewire_core::{
    AtomicDomain, Config, EndpointId, Error, Failure, Operation, RegionId, RegionInfo, RemoteId,
    StaticStorage, Traits, WorkerId, descriptor_bytes,
};
use tidewire_loopback::{Port, Profile};
use tidewire_shm::{Pages, Registration, Shm};

/// The peers, each with one rail, and then the owner, whose rails are in the same order.
const SHM: usize = 0;
const NIC: usize = 1;
const SOCKET: usize = 2;
const OWNER: usize = 3;
const BYTES: usize = 200_000;
/// Where a descriptor has the secret.
const SECRET: usize = 39;
const ADD: Atomic = Atomic::FetchAdd(1);

type Network = Rc<RefCell<tidewire_loopback::Network<Bytes, 4, 16>>>;
type Worker = tidewire_core::Worker<'static, Rail, Bytes>;

#[derive(Clone)]
struct Bytes(Pages);

impl Bytes {
    fn place(&self, offset: u64, length: usize) -> Result<*mut u8, Fault> {
        let place = self.0.start().as_ptr().wrapping_add(offset as usize);
        (offset as usize + length <= self.0.length()).then_some(place).ok_or(Fault)
    }

    fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.0.length()];
        self.read(0, &mut bytes).map(|()| bytes).unwrap()
    }
}

impl Memory for Bytes {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        // SAFETY: the range is checked, and there is one thread.
        unsafe { self.place(offset, into.len())?.copy_to(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        // SAFETY: as above.
        unsafe { self.place(offset, from.len())?.copy_from(from.as_ptr(), from.len()) };
        Ok(())
    }

    fn cells(&self) -> Option<&[AtomicU8]> {
        // SAFETY: the pages stay mapped, and there is one thread.
        Some(unsafe { std::slice::from_raw_parts(self.0.start().as_ptr().cast(), self.0.length()) })
    }

    fn apply(&self, offset: u64, atomic: Atomic) -> Result<u64, Fault> {
        // SAFETY: the range is checked, and the core has checked its alignment.
        let word = unsafe { AtomicU64::from_ptr(self.place(offset, 8)?.cast()) };
        word.fetch_update(SeqCst, SeqCst, |old| Some(atomic.applied_to(old))).or(Err(Fault))
    }
}

enum Rail {
    Shm(Box<Shm>),
    Loopback(Port<Network>),
}

macro_rules! forward {
    ($(fn $method:ident(&mut self $(, $argument:ident: $type:ty)*) -> $result:ty;)*) => {$(
        fn $method(&mut self $(, $argument: $type)*) -> $result {
            match self {
                Self::Shm(rail) => Driver::<Bytes>::$method(&mut **rail $(, $argument)*),
                Self::Loopback(rail) => rail.$method($($argument),*),
            }
        }
    )*};
}

struct SendQueue<'a>(&'a mut dyn Posting<Bytes>, LaneId);

impl Queue<Bytes> for SendQueue<'_> {
    fn post(&mut self, work: Work<'_, Bytes>, mode: Mode) -> Result<Posted, Refusal> {
        self.0.post_as(self.1, work, mode)
    }

    fn ring(&mut self) {
        self.0.ring(self.1);
    }
}

impl Driver<Bytes> for Rail {
    type Queue<'a> = SendQueue<'a>;

    fn queue(&mut self, lane: LaneId) -> Option<SendQueue<'_>> {
        Some(SendQueue(
            match self {
                Self::Shm(rail) => &mut **rail,
                Self::Loopback(rail) => rail,
            },
            lane,
        ))
    }

    fn abilities(&self) -> Abilities {
        match self {
            Self::Shm(rail) => Driver::<Bytes>::abilities(&**rail),
            Self::Loopback(rail) => rail.abilities(),
        }
    }

    forward! {
        fn poll(&mut self) -> Option<Event>;
        fn message(&mut self, lane: LaneId) -> Message;
        fn receive(&mut self, lane: LaneId, destination: Destination<'_, Bytes>) -> Received;
        fn arm(&mut self) -> bool;
        fn import(&mut self, lane: LaneId, key: u32, secret: u64) -> ();
        fn forget_imports(&mut self, lane: LaneId) -> ();
    }
}

/// How a rail is to know a region.
#[derive(Clone, Copy)]
enum Key {
    None,
    Local,
    Full,
}

struct Scene {
    network: Network,
    workers: Vec<Worker>,
    /// Each peer's endpoint, and the owner's for it.
    endpoints: Vec<[EndpointId; 2]>,
    held: Vec<Registration>,
}

impl Scene {
    /// Every worker has bounce buffers, and the peer on the NIC has buffers for rendezvous too.
    fn new() -> Self {
        let network = Network::new(tidewire_loopback::Network::new().into());
        let rail = |kind| match kind {
            SHM => Rail::Shm(crate::support::rail().into()),
            _ => {
                let profile = if kind == NIC { Profile::RC } else { Profile::MESSAGES_ONLY };
                let profile = Profile { fabric: Fabric::local(kind as u64), ..profile };
                Rail::Loopback(Port::new(network.clone(), profile).unwrap())
            }
        };
        let workers = (SHM..=OWNER).map(|number| {
            let (kinds, storage) = if number == OWNER {
                let storage = Box::new(StaticStorage::<_, 16, 3, 9, 8, 3>::new());
                (SHM..OWNER, Box::leak(storage).lend())
            } else {
                let storage = Box::new(StaticStorage::<_, 16, 1, 1, 8, 1>::new());
                (number..number + 1, Box::leak(storage).lend())
            };
            let config = Config::new(WorkerId(number as u64 + 1));
            Worker::new(config, Vec::from_iter(kinds.map(rail)).leak(), storage.unwrap()).unwrap()
        });
        let workers = workers.collect();
        let mut scene = Self { network, workers, endpoints: Vec::new(), held: Vec::new() };
        let keys = [Key::Local, Key::Full, Key::None];
        for number in SHM..=OWNER {
            let keys = if number == OWNER { &keys[..] } else { &keys[number..=number] };
            let (bounce, _) = scene.register(number, keys, AtomicDomain::Cpu).unwrap();
            let answer = scene.workers[number].set_bounce(bounce, 16 << 10);
            assert_eq!(answer.is_ok(), number != SOCKET);
        }
        for peer in SHM..OWNER {
            let ends = [scene.workers[peer].connect(None), scene.workers[OWNER].accept()];
            scene.endpoints.push(ends.map(Result::unwrap));
            while scene.do_chore(peer) | scene.do_chore(OWNER) {}
        }
        let [outgoing, incoming] = [Rights::READ, Rights::WRITE].map(|right| {
            scene.register_for(right, NIC, &[Key::Full], AtomicDomain::Cpu).unwrap().0
        });
        let endpoint = scene.endpoints[NIC][0];
        scene.workers[NIC].set_rendezvous_buffers(endpoint, outgoing, incoming).unwrap();
        scene
    }

    fn do_chore(&mut self, number: usize) -> bool {
        let (worker, mut buffer) = (&mut self.workers[number], [0; MESSAGE_BYTES_MAX]);
        match worker.chore(0, &mut buffer) {
            None => return false,
            Some(Chore::Lane { rail, lane, step }) => {
                let outcome = match &mut worker.rails()[usize::from(rail)] {
                    Rail::Shm(rail) => step.take(&mut **rail, lane).unwrap(),
                    Rail::Loopback(rail) => step.take(rail, lane).unwrap(),
                };
                worker.lane_done(lane, outcome).unwrap();
            }
            Some(Chore::Send { message, .. }) => {
                let peer = self.endpoints.len() - 1;
                let (to, end) = if number == OWNER { (peer, 0) } else { (OWNER, 1) };
                self.workers[to].control_received(self.endpoints[peer][end], message).unwrap();
            }
            Some(other) => panic!("{other:?}"),
        }
        true
    }

    fn register(
        &mut self,
        number: usize,
        wanted: &[Key],
        atomics: AtomicDomain,
    ) -> Result<(RegionId, Bytes), Error> {
        self.register_for(Rights::all(), number, wanted, atomics)
    }

    fn register_for(
        &mut self,
        rights: Rights,
        number: usize,
        wanted: &[Key],
        atomics: AtomicDomain,
    ) -> Result<(RegionId, Bytes), Error> {
        let worker = &mut self.workers[number];
        let bytes = Bytes(Pages::new(BYTES, Rights::all()).unwrap());
        let (address, length) = (bytes.0.start().addr().get() as u64, BYTES as u64);
        let keys = worker.rails().iter().zip(wanted).map(|(rail, key)| match (rail, key) {
            (_, Key::None) => RailKeys::None,
            (Rail::Shm(rail), _) => {
                // SAFETY: the worker keeps the memory, and there is one thread.
                let held = unsafe {
                    match key {
                        Key::Full => rail.share(&bytes.0, address, !address),
                        _ => rail.register(bytes.0.start(), BYTES, address),
                    }
                };
                self.held.push(held.unwrap());
                self.held.last().unwrap().keys()
            }
            (Rail::Loopback(rail), _) => {
                let mut network = self.network.borrow_mut();
                let keys =
                    network.register(rail.id(), bytes.clone(), address, length, rights, false);
                RailKeys::Device(keys.unwrap())
            }
        });
        let keys: Vec<_> = keys.collect();
        let info = RegionInfo { address, length, rights, traits: Traits::empty(), atomics };
        Ok((worker.register_with(bytes.clone(), info, &keys, !address)?, bytes))
    }

    /// The descriptor of a new region of the owner.
    fn expose(&mut self, wanted: [Key; 3], atomics: AtomicDomain) -> (Vec<u8>, Bytes) {
        let (region, bytes) = self.register(OWNER, &wanted, atomics).unwrap();
        let mut buffer = [0; descriptor_bytes(3)];
        (self.workers[OWNER].describe(region, &mut buffer).unwrap().to_vec(), bytes)
    }

    fn import(&mut self, peer: usize, descriptor: &[u8]) -> RemoteId {
        self.workers[peer].import(self.endpoints[peer][0], descriptor).unwrap()
    }

    fn run(&mut self, number: usize, operation: Operation) -> Result<u64, Failure> {
        let request = self.workers[number].submit(operation).unwrap();
        while !self.workers.iter_mut().fold(true, |idle, worker| worker.progress().idle & idle) {}
        self.workers[number].completion_of(request).unwrap().expect("it has ended").result
    }

    /// Puts and gets all of a region, and says whether it went by messages, staging or rendezvous.
    fn transfer(&mut self, number: usize, wanted: &[Key], (remote, far): (RemoteId, Bytes)) -> Way {
        let (local, near) = self.register(number, wanted, AtomicDomain::Cpu).unwrap();
        let (local, mut data) = (local.slice(0, BYTES as u64), vec![0; BYTES]);
        fastrand::Rng::with_seed(1).fill(&mut data);
        near.write(0, &data).unwrap();
        assert_eq!(self.run(number, Operation::Put(local, remote.at(0))), Ok(0));
        near.write(0, &vec![0; BYTES]).unwrap();
        assert_eq!(self.run(number, Operation::Get(local, remote.at(0))), Ok(0));
        assert!(far.to_vec() == data && near.to_vec() == data);
        let counters = self.workers[number].counters();
        match [counters.software_pieces, counters.staged_pieces, counters.rendezvous_pieces] {
            [0, 0, 0] => Way::Native,
            [_, 0, 0] => Way::Messages,
            [0, _, 0] => Way::Staged,
            [0, 0, _] => Way::Rendezvous,
            mixed => panic!("{mixed:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Native,
    Messages,
    Staged,
    Rendezvous,
}

#[test]
fn each_peer_takes_the_best_way_that_the_keys_on_its_rail_allow() {
    use Way::*;
    for (wanted, ways) in [
        ([Key::Full, Key::Full, Key::None], [Native, Native, Messages]),
        ([Key::Full, Key::None, Key::None], [Native, Rendezvous, Messages]),
        ([Key::Local, Key::Full, Key::None], [Messages, Native, Messages]),
        ([Key::None; 3], [Messages, Rendezvous, Messages]),
    ] {
        let mut scene = Scene::new();
        let (descriptor, bytes) = scene.expose(wanted, AtomicDomain::Cpu);
        for (peer, key) in [(SHM, Key::Local), (NIC, Key::Full), (SOCKET, Key::None)] {
            bytes.write(0, &vec![0; BYTES]).unwrap();
            let remote = (scene.import(peer, &descriptor), bytes.clone());
            assert_eq!(scene.transfer(peer, &[key], remote), ways[peer], "peer {peer}");
        }
    }
}

#[test]
fn a_local_region_is_used_natively_only_on_the_rails_that_know_it() {
    let (on_shm, on_nic) = ([Key::Local, Key::None, Key::None], [Key::None, Key::Full, Key::None]);
    for (peer, wanted, way) in [
        (SHM, on_shm, Way::Native),
        (SHM, on_nic, Way::Staged),
        (NIC, on_shm, Way::Staged),
        (NIC, on_nic, Way::Native),
    ] {
        let (mut scene, mut buffer) = (Scene::new(), [0; descriptor_bytes(1)]);
        let (region, bytes) = scene.register(peer, &[Key::Full], AtomicDomain::Cpu).unwrap();
        let descriptor = scene.workers[peer].describe(region, &mut buffer).unwrap();
        let remote = scene.workers[OWNER].import(scene.endpoints[peer][1], descriptor).unwrap();
        assert_eq!(scene.transfer(OWNER, &wanted, (remote, bytes)), way);
    }
}

#[test]
fn in_the_cpus_domain_shm_adds_natively_beside_the_others_and_no_update_is_lost() {
    let mut scene = Scene::new();
    let (descriptor, _) = scene.expose([Key::Full, Key::Full, Key::None], AtomicDomain::Cpu);
    let remotes = [SHM, NIC, SOCKET].map(|peer| scene.import(peer, &descriptor));
    for (count, peer) in (0..30).zip([SHM, NIC, SOCKET].repeat(10)) {
        assert_eq!(scene.run(peer, Operation::Atomic(remotes[peer].at(8), ADD)), Ok(count));
    }
    let software = [SHM, NIC, SOCKET].map(|peer| scene.workers[peer].counters().software_pieces);
    assert_eq!(software, [0, 10, 10]);
}

#[test]
fn in_a_devices_domain_only_its_peers_may_add() {
    let (mut scene, wanted) = (Scene::new(), [Key::Full, Key::Full, Key::None]);
    let (descriptor, _) = scene.expose(wanted, AtomicDomain::Rail(NIC as u16));
    let add = [SHM, NIC, SOCKET].map(|peer| scene.import(peer, &descriptor).at(0));
    for peer in [SHM, SOCKET] {
        let answer = scene.workers[peer].submit(Operation::Atomic(add[peer], ADD));
        assert_eq!(answer, Err(Error::AtomicDomain));
    }
    assert_eq!(scene.run(NIC, Operation::Atomic(add[NIC], ADD)), Ok(0));
    for rail in [SHM as u16, SOCKET as u16, 40] {
        let answer = scene.register(OWNER, &wanted, AtomicDomain::Rail(rail));
        assert!(matches!(answer, Err(Error::Invalid(_))));
    }
}

#[test]
fn software_work_and_rendezvous_are_refused_without_the_secret() {
    let mut scene = Scene::new();
    let (mut descriptor, bytes) = scene.expose([Key::None; 3], AtomicDomain::Cpu);
    descriptor[SECRET + 7] ^= 0x80;
    for peer in [SHM, NIC, SOCKET] {
        let remote = scene.import(peer, &descriptor).at(0);
        let (local, near) = scene.register(peer, &[Key::None], AtomicDomain::Cpu).unwrap();
        near.write(0, &[1; 5000]).unwrap();
        let transfers = [8, 5000].map(|length| local.slice(0, length)).into_iter();
        let transfers = transfers
            .flat_map(|local| [Operation::Put(local, remote), Operation::Get(local, remote)]);
        for operation in transfers.chain([Operation::Atomic(remote, ADD)]) {
            assert_eq!(scene.run(peer, operation), Err(Failure::WrongKey), "{operation:?}");
        }
        assert_eq!(near.to_vec()[..5000], [1; 5000]);
    }
    assert!(scene.workers[NIC].counters().rendezvous_pieces > 0);
    assert!(bytes.to_vec().iter().all(|&byte| byte == 0));
}
