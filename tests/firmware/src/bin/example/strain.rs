//! Full queues, a failover and failed work, in which a turn has the most to do. It counts the instructions of each turn.

use crate::mlx5::Port;
use crate::pair::{Longest, ORIGIN, Pair, TARGET};
use defmt::{assert, assert_eq, info, unwrap};
use tidewire_core::driver::LaneId;
use tidewire_core::memory::Memory;
use tidewire_core::{Error, Event, Failure, Operation, RegionId, RemoteId};
use tidewire_firmware::{Bytes, Rail};

/// The longest inline put, which takes the longest to post.
const PUT_BYTES: u64 = 92;
/// The longest software piece.
const PIECE_BYTES: u64 = 1024;
/// Of 64 request slots, two are kept for flushes.
const REQUESTS: u64 = 62;
const BYTES: usize = 8 << 10;

static SOURCE: Bytes<BYTES> = Bytes::zeroed();
static PINNED: Bytes<BYTES> = Bytes::zeroed();
static UNPINNED: Bytes<BYTES> = Bytes::zeroed();

struct Strain<'a, R: Rail> {
    pair: &'a mut Pair<Port<R>>,
    source: RegionId,
    pinned: RemoteId,
}

pub fn run<R: Rail>(pair: &mut Pair<Port<R>>) {
    for side in [ORIGIN, TARGET] {
        assert!(matches!(pair.until(|pair| pair.worker(side).event()), Event::Connected { .. }));
    }
    unwrap!(SOURCE.ram().write(0, &[1; BYTES]));
    let (source, pinned) = (pair.pin(ORIGIN, SOURCE.ram()), pair.pin(TARGET, PINNED.ram()));
    let pinned = pair.share(pinned);
    let mut strain = Strain { pair, source, pinned };
    strain.count("connecting", |_| {});
    strain.count("full queues", Strain::full_queues);
    strain.count("a failover", Strain::a_failover);
    strain.count("a failover behind fences", Strain::a_failover_behind_fences);
    if R::carries_messages() {
        strain.count("software pieces", Strain::software_pieces);
        strain.count("a refused put", Strain::a_refused_put);
    } else {
        strain.nothing_in_software();
    }
}

impl<R: Rail> Strain<'_, R> {
    fn count(&mut self, name: &str, scene: fn(&mut Self)) {
        unwrap!(PINNED.ram().write(0, &[0; BYTES]));
        scene(self);
        let Longest { turn, chore } = core::mem::take(&mut self.pair.longest);
        if turn > 0 {
            info!(
                "{=str}: at most {} instructions in a turn, and {} in a chore",
                name, turn, chore
            );
        }
    }

    fn full_queues(&mut self) {
        self.fill(false);
        let flush = unwrap!(self.pair.worker(ORIGIN).flush_all());
        assert_eq!(self.pair.wait(flush), Ok(0));
        self.assert_all_arrived();
    }

    fn a_failover(&mut self) {
        self.fill(false);
        self.break_lane();
        assert_eq!(self.pair.flush(), Ok(0));
        assert_eq!(self.pair.worker(ORIGIN).counters().replays, 16);
        self.assert_all_arrived();
    }

    /// What rode behind a fence cannot be sent again, so all that waits fails at once.
    fn a_failover_behind_fences(&mut self) {
        self.fill(true);
        self.break_lane();
        assert_eq!(self.pair.flush(), Err(Failure::Indeterminate));
        assert_eq!(self.failures(), REQUESTS);
    }

    fn software_pieces(&mut self) {
        let unpinned = self.pair.expose(TARGET, UNPINNED.ram());
        let (near, far) = (self.source.slice(0, 4 * PIECE_BYTES), self.pair.share(unpinned).at(0));
        for operation in [Operation::Put(near, far), Operation::Get(near, far)] {
            let request = unwrap!(self.pair.worker(ORIGIN).submit(operation));
            assert_eq!(self.pair.wait(request), Ok(0));
        }
    }

    /// The peer's refusal fails all that is behind the fence, within one turn.
    fn a_refused_put(&mut self) {
        let gone = self.pair.expose(TARGET, UNPINNED.ram());
        let put = Operation::Put(self.source.slice(0, 8), self.pair.share(gone).at(0));
        assert!(self.pair.worker(TARGET).deregister(gone).is_ok());
        unwrap!(self.pair.worker(ORIGIN).submit(put));
        self.fence();
        self.fill(false);
        assert_eq!(self.pair.flush(), Err(Failure::WrongKey));
        assert_eq!(self.failures(), REQUESTS);
    }

    fn nothing_in_software(&mut self) {
        let unpinned = self.pair.expose(TARGET, UNPINNED.ram());
        let put = Operation::Put(self.source.slice(0, 8), self.pair.share(unpinned).at(0));
        let (endpoint, worker) = (self.pair.endpoints[ORIGIN], self.pair.worker(ORIGIN));
        assert!(matches!(worker.submit(put), Err(Error::Invalid(_))));
        assert_eq!(worker.notify(endpoint, b"no"), Err(Error::NoNotifications));
    }

    /// Submits puts until every request slot is taken.
    fn fill(&mut self, is_fenced: bool) {
        for at in (0..).step_by(PUT_BYTES as usize) {
            let put = Operation::Put(self.source.slice(at, PUT_BYTES), self.pinned.at(at));
            match self.pair.worker(ORIGIN).submit(put) {
                Err(Error::Full(_)) => return,
                result => _ = unwrap!(result),
            }
            if is_fenced {
                self.fence();
            }
        }
    }

    fn fence(&mut self) {
        let endpoint = self.pair.endpoints[ORIGIN];
        unwrap!(self.pair.worker(ORIGIN).fence(endpoint));
    }

    /// The device loses all that has been posted.
    fn break_lane(&mut self) {
        self.pair.wire.cut(ORIGIN, LaneId(0));
        self.pair.worker(ORIGIN).rails()[0].report_broken(LaneId(0));
    }

    /// Takes the completions, and counts those that have failed.
    fn failures(&mut self) -> u64 {
        let (endpoint, worker) = (self.pair.endpoints[ORIGIN], self.pair.worker(ORIGIN));
        let ended = core::iter::from_fn(|| worker.completion());
        let count = ended.filter(|completion| completion.result.is_err()).count();
        unwrap!(worker.acknowledge(endpoint));
        self.fence();
        count as u64
    }

    fn assert_all_arrived(&mut self) {
        assert_eq!(self.failures(), 0);
        let mut bytes = [0; (REQUESTS * PUT_BYTES) as usize];
        unwrap!(PINNED.ram().read(0, &mut bytes));
        assert!(bytes.iter().all(|&byte| byte == 1));
    }
}
