//! Firmware on the mlx5 rings, with a host on either of its RDMA drivers.

use crate::firmware::Firmware;
use crate::{PATIENCE, TOKEN};
use std::net::Ipv4Addr;
use std::time::Instant;
use tidewire::{
    Answer, Atomic, EndpointId, Event, Operation, Pinning, Reason, Region, RegionOptions, RemoteId,
    Rights, Worker,
};
use tidewire_conformance::HeapMemory;
use tidewire_core::RegionId;
use tidewire_core::memory::Memory;
use tidewire_embedded::channel::names::Question;

const BYTES: usize = 100_000;
const ROUNDS: u64 = 20;

struct Pair {
    host: Worker,
    host_endpoint: EndpointId,
    firmware: Firmware,
}

fn until<T>(
    host: &mut Worker,
    firmware: &mut Firmware,
    mut look: impl FnMut(&mut Worker, &mut Firmware) -> Option<T>,
) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look(host, firmware) {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "nothing more happens");
        host.progress();
        firmware.engine.progress(u32::MAX);
        std::thread::yield_now();
    }
}

impl Pair {
    fn new(driver: &str) -> Self {
        let builder = Worker::builder().driver(Some(driver.parse().unwrap())).timeout(PATIENCE);
        let mut host = builder.listen((Ipv4Addr::LOCALHOST, 0)).token(TOKEN).build().unwrap();
        let mut firmware = Firmware::boot(&host.address().to_string());
        let event = until(&mut host, &mut firmware, |_, firmware| firmware.worker().event());
        assert!(matches!(event, Event::Connected { .. }), "{event:?}");
        firmware.provide_rendezvous_buffers();
        match until(&mut host, &mut firmware, |host, _| host.event()) {
            Event::Connected { endpoint, worker: peer } if peer == firmware.worker().id() => {
                Self { host, host_endpoint: endpoint, firmware }
            }
            event => panic!("{event:?}"),
        }
    }

    fn until<T>(&mut self, look: impl FnMut(&mut Worker, &mut Firmware) -> Option<T>) -> T {
        until(&mut self.host, &mut self.firmware, look)
    }

    /// A new region of the host, which the firmware looks up by name.
    fn host_region(&mut self, name: &str, bytes: usize, pinning: Pinning) -> (Region, RemoteId) {
        let options = RegionOptions::new(Rights::all()).pinning(pinning);
        let region = self.host.allocate(bytes, options).unwrap();
        self.host.publish(name, &region).unwrap();
        let endpoint = self.firmware.endpoint;
        self.firmware.engine.look_up(endpoint, Question::Name(name.as_bytes())).unwrap();
        (region, self.until(|_, firmware| firmware.engine.lookup_result(endpoint).unwrap()))
    }

    /// Has the host look up a region of the firmware.
    fn show_to_host(&mut self, region: RegionId) -> RemoteId {
        self.firmware.engine.unpublish("shown");
        self.firmware.engine.publish("shown", region).unwrap();
        let lookup = self.host.look_up(self.host_endpoint, "shown").unwrap();
        let answer = self.until(|_, _| lookup.answer().cloned());
        let Answer::Found(descriptor) = answer else { panic!("{answer:?}") };
        self.host.import(self.host_endpoint, &descriptor).unwrap()
    }

    fn flush_both(&mut self) {
        let flush = self.firmware.engine.worker().flush(self.firmware.endpoint).unwrap();
        let ended = self.until(|_, firmware| firmware.worker().completion_of(flush).unwrap());
        assert_eq!(ended.result, Ok(0));
        let flush = self.host.flush(self.host_endpoint).unwrap();
        assert_eq!(self.until(|host, _| host.completion_of(flush).unwrap()).result, Ok(0));
    }
}

fn pattern(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; BYTES];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Runs a case against both of the host's RDMA drivers. With pinned data the flag rides behind its
/// fence. Unpinned data goes by rendezvous, so that the flag would come first without the fence.
fn on_every_path(case: fn(&mut Pair, Pinning)) {
    for driver in ["mlx5", "verbs"] {
        for pinning in [Pinning::Always, Pinning::Never] {
            let mut pair = Pair::new(driver);
            case(&mut pair, pinning);
            let pieces = pair.host.counters().rendezvous_pieces
                + pair.firmware.worker().counters().rendezvous_pieces;
            assert_eq!(pieces > 0, pinning == Pinning::Never);
        }
    }
}

#[test]
#[ignore = "needs an mlx5 device, or tests/lib/with-nic-model"]
fn the_firmwares_flag_never_comes_before_its_data() {
    on_every_path(|pair, pinning| {
        let (data, far_data) = pair.host_region("data", BYTES, pinning);
        let (flag, far_flag) = pair.host_region("flag", 8, Pinning::Always);
        let (memory, endpoint) = (HeapMemory::new(BYTES), pair.firmware.endpoint);
        let source = pair.firmware.pin(&memory).slice(0, BYTES as u64);
        for round in 1..=ROUNDS {
            memory.write(0, &pattern(round)).unwrap();
            let worker = pair.firmware.engine.worker();
            worker.submit_silent(Operation::Put(source, far_data.at(0))).unwrap();
            worker.fence(endpoint).unwrap();
            worker.submit_silent(Operation::Atomic(far_flag.at(0), Atomic::FetchAdd(1))).unwrap();
            pair.until(|_, _| (flag.to_vec().unwrap() == round.to_ne_bytes()).then_some(()));
            assert!(data.to_vec().unwrap() == pattern(round), "round {round}");
            pair.flush_both();
        }
        assert!(pair.firmware.worker().rails()[0].platform().rings >= ROUNDS);
    });
}

#[test]
#[ignore = "needs an mlx5 device, or tests/lib/with-nic-model"]
fn the_hosts_flag_and_notification_never_come_before_their_data() {
    on_every_path(|pair, pinning| {
        let (data, flag) = (HeapMemory::new(BYTES), HeapMemory::new(8));
        let register = if pinning == Pinning::Never { Firmware::expose } else { Firmware::pin };
        let regions = [register(&mut pair.firmware, &data), pair.firmware.pin(&flag)];
        let [far_data, far_flag] = regions.map(|region| pair.show_to_host(region));
        let source = pair.host.allocate(BYTES, Rights::empty()).unwrap();
        for round in 1..=ROUNDS {
            source.write(0, &pattern(round)).unwrap();
            let (host, endpoint) = (&mut pair.host, pair.host_endpoint);
            host.submit_silent(Operation::Put(source.all(), far_data.at(0))).unwrap();
            host.fence(endpoint).unwrap();
            if round % 2 == 0 {
                host.fetch_add(far_flag.at(0), 2).unwrap();
                pair.until(|_, _| (flag.to_vec() == round.to_ne_bytes()).then_some(()));
            } else {
                host.notify(endpoint, &round.to_le_bytes()).unwrap();
                let note = pair
                    .until(|_, firmware| Some(firmware.worker().notification()?.bytes.to_vec()));
                assert_eq!(note, round.to_le_bytes());
            }
            assert!(data.to_vec() == pattern(round), "round {round}");
            pair.flush_both();
        }
    });
}

#[test]
#[ignore = "needs an mlx5 device, or tests/lib/with-nic-model"]
fn a_fenced_put_sends_what_a_get_fetched_across_a_new_lane_and_a_close() {
    on_every_path(|pair, pinning| {
        let (from, far_from) = pair.host_region("from", BYTES, pinning);
        let (to, far_to) = pair.host_region("to", BYTES, pinning);
        from.write(0, &pattern(1)).unwrap();
        let buffer = pair.firmware.pin(&HeapMemory::new(BYTES)).slice(0, BYTES as u64);
        let (worker, endpoint) = (pair.firmware.engine.worker(), pair.firmware.endpoint);
        worker.replace_lane(endpoint, 0).unwrap();
        worker.submit_silent(Operation::Get(buffer, far_from.at(0))).unwrap();
        worker.fence(endpoint).unwrap();
        worker.submit_silent(Operation::Put(buffer, far_to.at(0))).unwrap();
        worker.close(endpoint).unwrap();

        let endpoint = pair.host_endpoint;
        let event = pair.until(|host, _| host.event());
        assert_eq!(event, Event::Disconnected { endpoint, reason: Reason::PeerClosed });
        assert!(to.to_vec().unwrap() == pattern(1));
        assert_eq!(pair.firmware.worker().counters().lanes_retired, 1);
    });
}
