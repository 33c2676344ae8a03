//! What goes on, and what does not end, while the stand-in holds copies back or fails them.

use crate::cuda::{self, is_model};
use crate::memory::Memory::{self, Host, Staged};
use crate::memory::expose;
use crate::memory::region;
use std::thread;
use std::time::Duration;
use tidewire::{BatchOptions, Error, Failure, Region, RemoteId, Request, Task};
use tidewire_test_support::engines::EnginePair;
use tidewire_test_support::engines::dial;
use tidewire_test_support::process::{eventually, is_alone};
use tidewire_test_support::settings::drivers;
use tidewire_test_support::{PATIENCE, pattern};

const LENGTH: usize = 200_000;
/// Work that is wrongly let through has ended by then.
const A_WHILE: Duration = Duration::from_millis(60);

/// A transfer of which one end is staged.
struct Case {
    pair: EnginePair,
    local: Region,
    target: Region,
    remote: RemoteId,
    is_put: bool,
}

impl Case {
    /// Those whose copy is at this side, or else at the peer.
    fn each(is_here: bool) -> impl Iterator<Item = Self> {
        let (here, there) = if is_here { (Staged, Host) } else { (Host, Staged) };
        let drivers = drivers().into_iter().filter(|_| is_model());
        drivers.flat_map(move |driver| {
            [true, false].map(|is_put| Self::new(EnginePair::on(driver), here, there, is_put))
        })
    }

    fn new(pair: EnginePair, here: Memory, there: Memory, is_put: bool) -> Self {
        let local = region(&pair.near, here, &pattern(1, LENGTH));
        let (target, remote) = expose(&pair, there, &pattern(2, LENGTH));
        Self { pair, local, target, remote, is_put }
    }

    fn start(&self) -> Request {
        let Self { pair: EnginePair { peer, .. }, local, remote, .. } = self;
        if self.is_put {
            peer.put(local.all(), remote.at(0))
        } else {
            peer.get(local.all(), remote.at(0))
        }
        .unwrap()
    }

    fn task(&self) -> Task<'static> {
        (if self.is_put { Task::Put } else { Task::Get })(self.local.all(), self.remote.at(0))
    }

    fn has_arrived(&self) -> bool {
        self.local.to_vec().unwrap() == self.target.to_vec().unwrap()
    }
}

#[track_caller]
fn assert_waits<T: std::fmt::Debug>(result: tidewire::Result<T>) {
    assert!(matches!(result, Err(Error::TimedOut(_))), "{result:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_transfer_and_its_flush_and_fence_wait_for_its_copy_and_other_work_does_not() {
    for case in Case::each(true).chain(Case::each(false)) {
        let EnginePair { near, far, peer } = &case.pair;
        let (word, (flag, to_flag)) =
            (region(near, Host, &[7; 8]), expose(&case.pair, Host, &[0; 8]));
        let other = dial(near, far.address());
        let from_flag = other.import(flag.descriptor()).unwrap();

        let hold = cuda::hold();
        let request = case.start();
        assert_waits(request.wait(A_WHILE));
        peer.notify(b"unfenced").unwrap().detach();
        assert_eq!(far.wait_notification(PATIENCE).unwrap().bytes(), b"unfenced");
        let flush = peer.flush().unwrap();
        peer.fence().unwrap();
        let flagging = peer.put(word.all(), to_flag.at(0)).unwrap();
        assert_waits(flush.wait(A_WHILE));
        assert_eq!(other.fetch_add(from_flag.at(0), 0).unwrap().wait(PATIENCE).unwrap(), 0);
        assert!(!case.has_arrived());

        drop(hold);
        flush.wait(PATIENCE).unwrap();
        assert!(case.has_arrived());
        [request, flagging].iter().for_each(|it| _ = it.wait(PATIENCE).unwrap());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_later_put_of_host_memory_passes_one_that_is_being_loaded() {
    for case in Case::each(true).filter(|case| case.is_put) {
        let (word, (flag, to)) =
            (region(&case.pair.near, Host, &[7; 8]), expose(&case.pair, Host, &[0; 8]));
        let hold = cuda::hold();
        let request = case.start();
        case.pair.peer.put(word.all(), to.at(0)).unwrap().wait(PATIENCE).unwrap();
        drop(hold);
        request.wait(PATIENCE).unwrap();
        case.pair.flush();
        assert!(case.has_arrived() && flag.to_vec().unwrap() == [7; 8]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_copies_of_many_small_blocks_are_under_way_at_once() {
    for case in Case::each(true).filter(|case| case.is_put) {
        let task = |block: u64| {
            Task::Put(case.local.slice(block * 4096, 4000), case.remote.at(block * 4096))
        };
        let tasks = Vec::from_iter((0..8).map(task));
        let (before, hold) = (cuda::counters().bytes_to_host, cuda::hold());
        let batch = case.pair.peer.submit_batch(&tasks, &BatchOptions::new()).unwrap();
        assert_waits(batch.wait(A_WHILE));
        // What has not begun by now never does.
        batch.cancel().unwrap();
        drop(hold);
        _ = batch.wait(PATIENCE);
        assert_eq!(cuda::counters().bytes_to_host - before, 8 * 4000);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn neither_a_deadline_nor_an_abort_ends_work_whose_buffer_is_still_being_copied() {
    for (case, aborts) in
        Case::each(true).map(|it| (it, false)).chain(Case::each(true).map(|it| (it, true)))
    {
        let hold = cuda::hold();
        let options = BatchOptions::new().timeout(if aborts { PATIENCE } else { 5 * A_WHILE });
        let batch = case.pair.peer.submit_batch(&[case.task()], &options).unwrap();
        assert_waits(batch.wait(5 * A_WHILE));
        if aborts {
            case.pair.peer.abort().unwrap();
        }
        assert_waits(batch.wait(4 * A_WHILE));
        drop(hold);
        assert!(!matches!(batch.wait(PATIENCE), Err(Error::TimedOut(_))));
        let moved = |it: cuda::Counters| it.bytes_to_device + it.bytes_to_host;
        let before = moved(cuda::counters());
        thread::sleep(A_WHILE);
        assert_eq!(moved(cuda::counters()), before);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn revoking_and_deregistering_wait_for_a_peers_copy_and_leave_the_engine_running() {
    for (case, revokes) in
        Case::each(false).map(|it| (it, false)).chain(Case::each(false).map(|it| (it, true)))
    {
        let EnginePair { near, far, .. } = &case.pair;
        let (guest, other) = (far.peers().remove(0), near.connect(far.address()).unwrap());
        other.wait_connected(PATIENCE).unwrap();
        let hold = cuda::hold();
        let request = case.start();
        assert_waits(request.wait(5 * A_WHILE));
        thread::scope(|scope| {
            let ending =
                scope.spawn(|| if revokes { guest.revoke() } else { far.deregister(&case.target) });
            thread::sleep(A_WHILE);
            other.ping(PATIENCE).unwrap();
            let has_ended = ending.is_finished();
            drop(hold);
            ending.join().unwrap().unwrap();
            assert!(!has_ended);
        });
        case.target.write(0, &[9; LENGTH]).unwrap();
        assert!(!matches!(request.wait(PATIENCE), Err(Error::TimedOut(_))));
        assert!(case.target.to_vec().unwrap() == [9; LENGTH]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_dropped_region_keeps_its_memory_until_a_peers_copy_has_landed() {
    for Case { pair, local, target, remote, .. } in Case::each(false).filter(|case| case.is_put) {
        let (before, hold) = (cuda::counters().device_bytes, cuda::hold());
        let put = pair.peer.put(local.slice(0, 64), remote.at(0)).unwrap();
        assert_waits(put.wait(5 * A_WHILE));
        let dropping = thread::spawn(move || drop(target));
        thread::sleep(A_WHILE);
        assert_eq!(cuda::counters().device_bytes, before);
        drop(hold);
        put.wait(PATIENCE).unwrap();
        dropping.join().unwrap();
        eventually(|| cuda::counters().device_bytes < before);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_faulted_context_fails_its_work_and_no_other() {
    // A fault lasts, so each copy that may be the first to meet it has a process of its own.
    let firsts = ["FIRST=0", "FIRST=1", "FIRST=2", "FIRST=3"];
    if !is_model() || !firsts.iter().any(|first| is_alone(&[first])) {
        return;
    }
    let failing = |is_here, failure| Case::each(is_here).map(move |case| (case, failure));
    let mut cases = Vec::from_iter(
        failing(true, Failure::LocalMemory).chain(failing(false, Failure::RemoteMemory)),
    );
    let first: usize = std::env::var("FIRST").unwrap().parse().unwrap();
    let place = first % 2 + first / 2 * cases.len() / 2;
    cases.swap(0, place);
    cuda::fail_next_copy();
    for (case, failure) in cases {
        let EnginePair { near, peer, .. } = &case.pair;
        let result = case.start().wait(PATIENCE);
        assert!(matches!(result, Err(Error::Failed(it)) if it == failure), "{result:?}");
        let result =
            peer.submit_batch(&[case.task()], &BatchOptions::new()).unwrap().wait(PATIENCE);
        assert!(matches!(result, Err(Error::Failed(it)) if it == failure), "{result:?}");
        peer.acknowledge().unwrap();
        let (word, (flag, to)) = (region(near, Host, &[7; 8]), expose(&case.pair, Host, &[0; 8]));
        peer.put(word.all(), to.at(0)).unwrap().detach();
        case.pair.flush();
        assert_eq!(flag.to_vec().unwrap(), [7; 8]);
    }
}
