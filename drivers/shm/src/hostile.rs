//! Tests against a peer that writes anything into the memory that it can write, and sends anything
//! on its socket.

use crate::file_request::{FileReply, FileRequest};
use crate::sys::mapping::{Grant, Mapping};
use crate::sys::socket::{self, FILES_MAX, HungUp};
use crate::{Options, Pages, Shm};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use tidewire_conformance::{HeapMemory, Posting, SECRET};
use tidewire_core::Reader;
use tidewire_core::driver::{Destination, Event, LaneId, Payload, Setup, Target, Work};
use tidewire_core::memory::{Atomic, Rights};

const ADDRESS: u64 = 0x1000;

/// A victim, with a liar on lane 0 and an honest peer on lane 1.
fn rails() -> [Shm; 3] {
    let options = Options { lanes: 2, regions: 64, ..Options::default() };
    let [mut victim, mut peers @ ..] = [(); 3].map(|()| Shm::new(options).unwrap());
    for (lane, peer) in (0..).map(LaneId).zip(&mut peers) {
        let addresses = (victim.open(lane).unwrap(), peer.open(LaneId(0)).unwrap());
        victim.connect(lane, &addresses.1).unwrap();
        peer.connect(LaneId(0), &addresses.0).unwrap();
    }
    victim.service();
    let [liar, honest] = peers;
    [victim, liar, honest]
}

fn driver(rail: &mut Shm) -> &mut dyn Posting<HeapMemory> {
    rail
}

fn send(rail: &mut Shm, bytes: &[u8]) {
    let work = Work::Send { header: b"test", payload: Payload::Bytes(bytes) };
    _ = driver(rail).post(LaneId(0), work, false);
    driver(rail).ring(LaneId(0));
}

/// The first words of a shared layout that this side can write.
fn words<T>(layout: &T, count: usize) -> &[AtomicU64] {
    assert!(count * 8 <= size_of::<T>());
    // SAFETY: the range is within the mapping, which holds nothing but atomics.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(layout).cast(), count) }
}

/// Returns how many messages came from the liar, and whether its lane failed.
fn run_with_liar(seed: u64) -> (u64, bool) {
    let (mut rng, [mut victim, mut liar, mut honest]) = (fastrand::Rng::with_seed(seed), rails());
    let (pages, sink) = (Pages::new(4096, Rights::all()).unwrap(), HeapMemory::new(1 << 16));
    // SAFETY: there is one thread.
    let key =
        unsafe { liar.share(&pages, ADDRESS, SECRET) }.map(|held| (held.key(), held)).unwrap();
    // The liar's own packets are the only answers.
    liar.exports.responder.stop();
    let (mut lies, mut has_failed) = (0, false);
    for round in 0..40_u8 {
        let connected = liar.connected(LaneId(0)).unwrap();
        let (outbox, ready) = (words(&*connected.ours, 1136), words(&*connected.ready, 3));
        // Stamps that carry the right number, and anything else anywhere but in the closed flag.
        let noise = rng.u64(..) & if rng.u8(..20) == 0 { u32::MAX.into() } else { 0xffe0_ffff };
        outbox[112 + lies as usize % 64 * 16].store((lies + 1) << 32 | noise, Relaxed);
        for word in [rng.usize(1..70) * 16, 124 + lies as usize % 64 * 16 + rng.usize(..4)] {
            outbox[word].store(rng.u64(..) >> rng.u32(..64), Relaxed);
        }
        ready.iter().for_each(|word| word.store(rng.u64(..), Relaxed));
        driver(&mut victim).import(LaneId(0), key.0, round.into());
        let mut reply = [0; 2 * FileReply::BYTES];
        rng.fill(&mut reply);
        reply[..4].copy_from_slice(&rng.u32(..4).to_le_bytes());
        reply[5..21].copy_from_slice(&[ADDRESS, 1 << rng.u32(..64)].map(u64::to_le_bytes).concat());
        let files = [pages.file().unwrap(); 2];
        _ = socket::send(
            connected.dialled.as_fd(),
            &reply[..rng.usize(1..=42)],
            &files[..rng.usize(..3)],
        );
        words(&*liar.exports.directory, 34)[rng.usize(..34)]
            .store(rng.u64(..4) * 0x1_0000_0001, Relaxed);

        let at = Target { address: ADDRESS + 8 * rng.u64(..512), key: key.0 };
        if rng.u8(..8) == 0 {
            _ = driver(&mut victim).post(
                LaneId(0),
                Work::Atomic { at, atomic: Atomic::FetchAdd(1) },
                false,
            );
        }
        send(&mut victim, &[1; 200]);
        send(&mut honest, &[round]);
        victim.service();
        let mut heard = None;
        while let Some(event) = driver(&mut victim).poll() {
            match event {
                Event::Message { lane: lane @ LaneId(0) } => {
                    assert!(driver(&mut victim).message(lane).payload_bytes <= 1 << 19);
                    driver(&mut victim)
                        .receive(lane, Destination::Region { memory: &sink, offset: 0 });
                    lies += 1;
                }
                Event::Message { lane } => {
                    _ = driver(&mut victim).receive(lane, Destination::Bytes(heard.insert([0])));
                }
                Event::Failed { lane, .. } => has_failed = lane == LaneId(0),
                Event::Finished { .. } => {}
            }
        }
        assert_eq!(heard, Some([round]), "seed {seed}");
    }
    (lies, has_failed)
}

#[test]
fn garbage_costs_a_peer_its_own_lane_at_most() {
    let outcomes: Vec<_> = (0..60).map(run_with_liar).collect();
    assert!(outcomes.iter().any(|&(lies, _)| lies > 20), "{outcomes:?}");
    assert!(outcomes.iter().any(|&(_, has_failed)| has_failed), "{outcomes:?}");
}

#[test]
fn a_message_arrives_though_another_peer_wipes_the_ready_bitmap() {
    let [mut victim, mut liar, mut honest] = rails();
    assert_eq!(driver(&mut victim).poll(), None);
    send(&mut honest, b"news");
    words(&*liar.connected(LaneId(0)).unwrap().ready, 2)
        .iter()
        .for_each(|word| word.store(0, Relaxed));
    assert_eq!(driver(&mut victim).poll(), None, "a poll looks only at lanes that are marked");
    let event = (0..200).find_map(|_| driver(&mut victim).poll());
    assert_eq!(event, Some(Event::Message { lane: LaneId(1) }));
}

/// The next packet, which must come.
fn await_packet(socket: BorrowedFd) -> Result<(Vec<FileReply>, usize), HungUp> {
    let timeout = Timespec { tv_sec: 60, tv_nsec: 0 };
    poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&timeout)).unwrap();
    let mut buffer = [0; FILES_MAX * FileReply::BYTES];
    let (bytes, files) = socket::receive(socket, &mut buffer)?.expect("no packet came");
    let mut bytes = Reader(bytes);
    Ok((std::iter::from_fn(|| FileReply::decode(&mut bytes)).collect(), files.len()))
}

fn packet(requests: &[FileRequest]) -> Vec<u8> {
    requests.iter().flat_map(FileRequest::encode).collect()
}

/// Sends one packet of requests, and returns the replies and the number of files that came.
fn replies_to(peer: &mut Shm, packet: &[u8]) -> Option<(Vec<FileReply>, usize)> {
    let accepted = peer.connected(LaneId(0)).unwrap().accepted.as_fd();
    socket::send(accepted, packet, &[]).unwrap();
    await_packet(accepted).ok()
}

#[test]
fn only_the_secret_of_a_shared_region_gets_its_file() {
    let [victim, mut liar, _] = rails();
    let pages = Pages::new(8, Rights::READ).unwrap();
    // SAFETY: the victim posts no work.
    let [shared, other, gone, local] = unsafe {
        let [shared, other, gone] = [SECRET, 2, SECRET].map(|it| victim.share(&pages, ADDRESS, it));
        [shared, other, gone, victim.register(pages.start(), 8, ADDRESS)].map(Result::unwrap)
    };
    let right = FileRequest { key: shared.key(), secret: SECRET };
    let keys = [other.key(), gone.key(), local.key(), 0, right.key + 64]
        .map(|key| FileRequest { key, ..right });
    drop(gone);
    let secrets = (0..64).map(|bit| SECRET ^ 1 << bit).chain([0, 2]);
    for wrong in secrets.map(|secret| FileRequest { secret, ..right }).chain(keys) {
        assert_eq!(replies_to(&mut liar, &packet(&[wrong])), Some((vec![FileReply::REFUSAL], 0)));
    }
    let reply = FileReply { key: right.key, rights: Rights::READ, address: ADDRESS, length: 8 };
    let answer = replies_to(&mut liar, &packet(&[keys[0], right]));
    assert_eq!(answer, Some((vec![FileReply::REFUSAL, reply], 1)));
    assert_eq!(replies_to(&mut liar, b"no ask"), None);
}

#[test]
fn a_peer_that_floods_requests_and_reads_no_answer_is_hung_up_on_and_holds_nobody_up() {
    let [victim, mut liar, mut honest] = rails();
    let pages = Pages::new(8, Rights::READ).unwrap();
    // SAFETY: the victim posts no work.
    let share = || unsafe { victim.share(&pages, ADDRESS, SECRET) }.unwrap();
    let region = share();
    let requests = packet(&[FileRequest { key: region.key(), secret: SECRET }]);
    let accepted = liar.connected(LaneId(0)).unwrap().accepted.as_fd();
    while matches!(socket::send(accepted, &requests, &[]), Ok(()) | Err(Errno::AGAIN)) {
        drop(share());
    }
    assert_eq!(replies_to(&mut honest, &requests).map(|(_, files)| files), Some(1));
    let files: usize = std::iter::from_fn(|| await_packet(accepted).ok()).map(|it| it.1).sum();
    assert!(files <= 16, "{files} files were in flight");
}

#[test]
fn a_peer_has_one_packet_unanswered_and_in_it_one_request_unless_work_waits() {
    let [mut owner, mut peer, _] = rails();
    let pages = Pages::new(8, Rights::ATOMIC).unwrap();
    // SAFETY: the owner posts no work.
    let regions = [(); 40].map(|()| unsafe { owner.share(&pages, ADDRESS, SECRET) }.unwrap());
    owner.exports.responder.stop();
    let dialled = owner.connected(LaneId(0)).unwrap().dialled.as_fd();
    let requested_keys = || {
        let mut buffer = [0; FILES_MAX * FileRequest::BYTES];
        let mut requests =
            socket::receive_bytes(dialled, &mut buffer).ok().flatten().map(Reader)?;
        Some(Vec::from_iter(std::iter::from_fn(|| {
            FileRequest::decode(&mut requests).map(|request| request.key)
        })))
    };
    regions.iter().for_each(|region| driver(&mut peer).import(LaneId(0), region.key(), SECRET));
    assert_eq!([requested_keys(), requested_keys()], [Some(vec![regions[0].key()]), None]);

    socket::send(dialled, &[0; FileReply::BYTES], &[]).unwrap();
    let at = Target { address: ADDRESS, key: regions[39].key() };
    let work = Work::Atomic { at, atomic: Atomic::FetchAdd(1) };
    assert!(driver(&mut peer).post(LaneId(0), work, false).is_err());
    let keys = [at.key].into_iter().chain(regions[1..FILES_MAX].iter().map(|it| it.key()));
    assert_eq!([requested_keys(), requested_keys()], [Some(keys.collect()), None]);
}

#[test]
fn the_file_of_a_read_only_region_cannot_be_written() {
    let pages = Pages::new(4096, Rights::READ).unwrap();
    let file = pages.file().unwrap();
    assert!(Mapping::adopt(file, 4096, Grant::Read).is_ok());
    assert_eq!(Mapping::adopt(file, 4096, Grant::Write).err(), Some(Errno::PERM));
    assert_eq!(rustix::io::write(file, b"x"), Err(Errno::PERM));
    let punch = rustix::fs::FallocateFlags::PUNCH_HOLE | rustix::fs::FallocateFlags::KEEP_SIZE;
    assert_eq!(rustix::fs::fallocate(file, punch, 0, 4096), Err(Errno::PERM));
}
