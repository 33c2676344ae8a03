//! What both drivers promise, and only a device that can be paused and inspected shows.

use super::rail_cases::becomes_readable;
use super::{Page, Rail, RailPair, message};
use crate::nic_model::{Breakage, Model, is_with};
use std::iter;
use std::time::Duration;
use tidewire_conformance::Posting;
use tidewire_core::driver::{Cause, Destination, Event, LaneId, Work};
use tidewire_core::memory::Atomic;
use tidewire_verbs::{Options, PortChange};

#[macro_export]
macro_rules! model_cases {
    ($driver:ty) => {
        $crate::instantiate!(model_cases, $driver, "needs the NIC model",
            teardown_in_any_order_leaves_no_object
            a_chain_waits_for_its_ring_and_signals_only_atomics_and_its_end
            an_asynchronous_error_does_not_overtake_earlier_messages
            port_changes_are_reported_and_a_dead_link_fails_work
            a_closed_lanes_entries_go_and_its_neighbours_stay
            each_refusal_of_memory_names_the_limit
            a_broken_queue_or_device_fails_every_lane_once_and_can_be_torn_down
        );
    };
}

const LANE: LaneId = LaneId(0);

fn finished_counts(rail: &mut impl Rail) -> Vec<(u16, u16)> {
    let count = |event| match event {
        Event::Finished { lane, count, .. } => (lane.0, count),
        other => panic!("{other:?}"),
    };
    iter::from_fn(|| rail.poll()).map(count).collect()
}

pub fn teardown_in_any_order_leaves_no_object<R: Rail>() {
    let model = Model::take();
    let objects = || model.counters().live_objects;
    let before = objects();
    let mut pair = RailPair::<R>::new(2);
    let (source, target) = (Page::new(pair.near.device()), Page::new(pair.far.device()));
    let idle = objects();
    pair.join(LANE);
    pair.near.close(LANE);
    pair.far.close(LANE);
    assert_eq!(objects(), idle);

    // Leave a wake-up, an asynchronous event, entries and work that nobody will look at.
    pair.join(LANE);
    pair.join(LaneId(1));
    assert!(pair.near.arm());
    pair.near.start(LANE, source.write(target.beyond()));
    model.step();
    pair.near.start(LaneId(1), source.write(target.target()));
    drop(pair);
    assert_eq!(objects(), before + 4, "each page keeps its region and its domain");
    assert_eq!(model.step(), 0);
    drop((source, target));
    assert_eq!(objects(), before);
}

pub fn a_chain_waits_for_its_ring_and_signals_only_atomics_and_its_end<R: Rail>() {
    let model = Model::take();
    let mut pair = RailPair::<R>::new(1);
    pair.join(LANE);
    let (source, target) = (Page::new(pair.near.device()), Page::new(pair.far.device()));
    let (before, to) = (model.counters(), target.target());
    let chain = [
        source.write(to),
        Work::Atomic { at: to, atomic: Atomic::FetchAdd(1) },
        Work::WriteInline { memory: &source.memory, offset: 0, length: 100, to },
        message(b"short"),
        Work::Probe,
    ];
    for (position, work) in chain.into_iter().enumerate() {
        pair.near.post(LANE, work, position == 2).unwrap();
    }
    assert_eq!(model.step(), 0);
    pair.near.ring(LANE);
    assert_eq!(model.step(), 5);
    assert_eq!(finished_counts(&mut pair.near), [(0, 2), (0, 3)]);
    let after = model.counters();
    assert_eq!(after.signalled - before.signalled, 2);
    assert_eq!(after.inlined - before.inlined, 2);
    assert_eq!(after.fenced - before.fenced, 1);
}

pub fn an_asynchronous_error_does_not_overtake_earlier_messages<R: Rail>() {
    let model = Model::take();
    let mut pair = RailPair::<R>::new(1);
    pair.join(LANE);
    let (source, target) = (Page::new(pair.near.device()), Page::new(pair.far.device()));
    (0..3).for_each(|number| pair.near.start(LANE, message(&[number])));
    pair.near.start(LANE, source.write(target.beyond()));
    model.step();

    assert!(becomes_readable(pair.far.wake_fds()[1], Duration::ZERO));
    assert_eq!(pair.far.service(), []);
    assert!(!becomes_readable(pair.far.wake_fds()[1], Duration::ZERO));
    assert!(pair.far.post(LANE, Work::Probe, false).is_err(), "the event stops the lane");
    assert!(!pair.far.arm(), "a failure is waiting to be polled");
    for number in 0..3 {
        assert_eq!(pair.far.poll(), Some(Event::Message { lane: LANE }));
        assert_eq!(pair.far.message(LANE).header, [number]);
        pair.far.receive(LANE, Destination::Discard);
    }
    assert!(matches!(pair.far.poll(), Some(Event::Failed { cause: Cause::Stopped, .. })));
    model.step();
    assert_eq!(pair.far.poll(), None);
    assert!(pair.far.arm());
}

pub fn port_changes_are_reported_and_a_dead_link_fails_work<R: Rail>() {
    let model = Model::take();
    let mut pair = RailPair::<R>::new(1);
    pair.join(LANE);
    model.set_link(false);
    pair.near.start(LANE, Work::Probe);
    model.step();
    let refusal = R::new(&Options::default()).err().map(|error| error.to_string());
    model.set_link(true);
    assert!(refusal.is_some_and(|text| text.contains("is down")));
    assert_eq!(pair.near.service(), [PortChange::Down, PortChange::Up]);
    assert!(matches!(pair.near.poll(), Some(Event::Failed { cause: Cause::RetriesExceeded, .. })));
}

pub fn a_broken_queue_or_device_fails_every_lane_once_and_can_be_torn_down<R: Rail>() {
    let model = Model::take();
    for breakage in [Breakage::CompletionQueues, Breakage::Device, Breakage::Removal] {
        let before = model.counters().live_objects;
        let mut pair = RailPair::<R>::new(2);
        (0..2).for_each(|lane| pair.join(LaneId(lane)));
        pair.near.start(LANE, Work::Probe);
        model.step();
        pair.near.start(LANE, Work::Probe);
        model.cause(breakage);

        assert!(becomes_readable(pair.near.wake_fds()[1], Duration::ZERO));
        assert_eq!(pair.near.service(), [PortChange::Fatal], "{breakage:?}");
        let failed =
            |lane| Event::Failed { lane, finished: 0, cause: Cause::Device, vendor_code: 0 };
        let events =
            [Event::Finished { lane: LANE, count: 1, value: 0 }, failed(LANE), failed(LaneId(1))];
        assert_eq!(Vec::from_iter(iter::from_fn(|| pair.near.poll())), events, "{breakage:?}");
        model.step();
        assert_eq!(pair.near.poll(), None, "flushed entries say nothing more");

        pair.near.close(LANE);
        let refusal = pair.near.open(LANE).unwrap_err().to_string();
        assert!(refusal.contains("open the rail again"), "{refusal}");
        // The far rail has not read its event, and neither may wait for an acknowledgement.
        drop(pair);
        assert_eq!(model.counters().live_objects == before, breakage != Breakage::Removal);
    }
}

pub fn a_closed_lanes_entries_go_and_its_neighbours_stay<R: Rail>() {
    let model = Model::take();
    let mut pair = RailPair::<R>::new(3);
    (0..3).for_each(|lane| pair.join(LaneId(lane)));
    // Enough rounds to do this across the end of the completion ring, more than once.
    for _ in 0..300 {
        for (lane, units) in [(1, 1), (0, 2), (1, 1), (2, 3), (0, 1), (1, 2), (1, 1)] {
            (0..units).for_each(|_| pair.near.post(LaneId(lane), Work::Probe, false).unwrap());
            pair.near.ring(LaneId(lane));
            model.step();
        }
        pair.near.close(LaneId(1));
        pair.far.close(LaneId(1));
        // The model gives the new queue pair the old one's number.
        pair.join(LaneId(1));
        assert_eq!(finished_counts(&mut pair.near), [(0, 2), (2, 3), (0, 1)]);
    }
}

pub fn each_refusal_of_memory_names_the_limit<R: Rail>() {
    let _model = Model::take();
    for call in ["create_cq", "reg_mr", "create_qp"] {
        if is_with("NIC_MODEL_REFUSE", call) {
            let error = R::new(&Options::default()).err().expect("it opened");
            assert!(error.is_locked_memory() && error.to_string().contains("RLIMIT_MEMLOCK"));
        }
    }
}
