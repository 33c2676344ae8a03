//! What both drivers promise of the queues that lanes share, and of their short send queues.

use super::{Page, Rail, RailPair, message};
use crate::nic_model::Model;
use std::{iter, ptr};
use tidewire_conformance::Posting;
use tidewire_core::control::{LaneOutcome, LaneStep};
use tidewire_core::driver::{Destination, Event, LaneId, Work};
use tidewire_verbs::rail::{self, Factory, Plain, StepProgress};
use tidewire_verbs::{Device, Options, sys};

#[macro_export]
macro_rules! shared_cases {
    ($driver:ty) => {
        $crate::instantiate!(shared_cases, $driver, "needs the NIC model",
            each_of_32_lanes_has_its_receive_depth_and_further_messages_wait_for_a_poll
            no_buffer_is_lost_with_the_unread_messages_of_a_closed_lane
            no_buffer_is_lost_with_a_message_that_breaks_off
            a_queue_pairs_number_can_be_used_again_before_its_close_is_reported
            long_inline_work_leaves_room_for_the_rest_of_a_lanes_depth
        );
    };
}

const LANE: LaneId = LaneId(0);

fn count_finished(rail: &mut impl Rail) -> u16 {
    let count = |event| match event {
        Event::Finished { count, .. } => count,
        other => panic!("{other:?}"),
    };
    iter::from_fn(|| rail.poll()).map(count).sum()
}

/// Sends `count` numbered messages, and waits until the peer's device has taken them all.
fn send(rail: &mut impl Rail, lane: LaneId, count: u8) {
    for number in 0..count {
        rail.start(lane, message(&[lane.0 as u8, number]));
        assert!(matches!(rail.next_event(), Event::Finished { count: 1, .. }));
    }
}

/// The headers of the messages that have come.
fn receive_all(rail: &mut impl Rail) -> Vec<[u8; 2]> {
    let receive = || {
        let Event::Message { lane } = rail.poll()? else { panic!("that is no message") };
        let header = rail.message(lane).header;
        rail.receive(lane, Destination::Discard);
        assert_eq!(u16::from(header[0]), lane.0);
        Some([header[0], header[1]])
    };
    iter::from_fn(receive).collect()
}

pub fn each_of_32_lanes_has_its_receive_depth_and_further_messages_wait_for_a_poll<R: Rail>() {
    let model = Model::take();
    let mut pair = RailPair::<R>::new(40);
    for lane in (0..33).map(LaneId) {
        pair.join(lane);
        (0..32).for_each(|number| pair.near.start(lane, message(&[lane.0 as u8, number])));
        model.step();
        assert_eq!(count_finished(&mut pair.near), if lane.0 < 32 { 32 } else { 0 });
    }
    let mut headers = receive_all(&mut pair.far);
    model.step();
    headers.extend(receive_all(&mut pair.far));
    assert_eq!(count_finished(&mut pair.near), 32);
    assert!(headers.into_iter().eq((0..33).flat_map(|lane| (0..32).map(move |it| [lane, it]))));
}

pub fn no_buffer_is_lost_with_the_unread_messages_of_a_closed_lane<R: Rail>() {
    let model = Model::take();
    model.resume();
    let mut pair = RailPair::<R>::new(2);
    pair.join(LaneId(1));
    // Each round needs all 64 buffers.
    for _ in 0..20 {
        pair.join(LANE);
        send(&mut pair.near, LANE, 30);
        send(&mut pair.near, LaneId(1), 4);
        send(&mut pair.near, LANE, 30);
        pair.far.close(LANE);
        pair.near.close(LANE);
        assert_eq!(receive_all(&mut pair.far), [0, 1, 2, 3].map(|number| [1, number]));
    }
}

/// Makes queue pairs that send from two segments.
struct Gathering;

// SAFETY: it is `Plain` with room for more.
unsafe impl Factory for Gathering {
    unsafe fn create(
        &self,
        device: &Device,
        mut wanted: sys::ibv_qp_init_attr,
    ) -> *mut sys::ibv_qp {
        wanted.cap.max_send_sge = 2;
        // SAFETY: the caller's promise.
        unsafe { Plain.create(device, wanted) }
    }
}

pub fn no_buffer_is_lost_with_a_message_that_breaks_off<R: Rail>() {
    let model = Model::take();
    model.resume();
    let mut pair = RailPair::<R>::new(1);
    let (mut sender, _) = rail::Rail::new(&Options::default(), |_| Ok(Gathering)).unwrap();
    for _ in 0..3 {
        // SAFETY: the lane's buffer and queue pair are not used after its close.
        let opened = unsafe { sender.open(LANE) }.unwrap();
        sender.connect(LANE, &pair.far.open(LANE).unwrap()).unwrap();
        pair.far.connect(LANE, &opened.address).unwrap();
        // The second segment has a bad key, so the receiver is left holding a buffer.
        let span = opened.buffer.probe_landing();
        let mut list = [span.key, !span.key].map(|lkey| sys::ibv_sge {
            addr: span.address,
            length: span.length,
            lkey,
        });
        let mut request = sys::ibv_send_wr {
            opcode: sys::IBV_WR_SEND,
            sg_list: list.as_mut_ptr(),
            num_sge: 2,
            ..Default::default()
        };
        // SAFETY: the queues are alive, the request outlives the call, and there is room for one entry.
        unsafe {
            let sys::ibv_context_ops { post_send, poll_cq, .. } = (*sender.device().context()).ops;
            assert_eq!(
                post_send.unwrap()(opened.queue_pair, &mut request, &mut ptr::null_mut()),
                0
            );
            while poll_cq.unwrap()(opened.completion_queue, 1, &mut Default::default()) == 0 {
                std::thread::yield_now();
            }
        }
        pair.far.close(LANE);
        sender.close(LANE);
    }
    pair.join(LANE);
    send(&mut pair.near, LANE, 32);
    assert_eq!(receive_all(&mut pair.far).len(), 32);
}

pub fn a_queue_pairs_number_can_be_used_again_before_its_close_is_reported<R: Rail>() {
    let model = Model::take();
    model.resume();
    let (mut pair, later) = (RailPair::<R>::new(2), LaneId(1));
    let (own, first) = (pair.near.open(LANE).unwrap(), pair.far.open(LANE).unwrap());
    pair.near.connect(LANE, &first).unwrap();
    pair.far.connect(LANE, &own).unwrap();
    send(&mut pair.near, LANE, 5);

    let drained = pair.far.begin(LANE, &LaneStep::Close).unwrap().run();
    let Ok(StepProgress::Continues(destroy)) = pair.far.finish(drained) else { panic!() };
    let destroyed = destroy.run();
    let second = pair.far.open(later).unwrap();
    assert_eq!(first[11..15], second[11..15], "the model gives the number again at once");
    pair.far.connect(later, &pair.near.open(later).unwrap()).unwrap();
    pair.near.connect(later, &second).unwrap();
    send(&mut pair.near, later, 64);

    assert!(matches!(pair.far.finish(destroyed), Ok(StepProgress::Ended(LaneOutcome::Closed))));
    assert_eq!(receive_all(&mut pair.far).len(), 64);
}

pub fn long_inline_work_leaves_room_for_the_rest_of_a_lanes_depth<R: Rail>() {
    let model = Model::take();
    let mut pair = RailPair::<R>::new(1);
    pair.join(LANE);
    let (source, target) = (Page::new(pair.near.device()), Page::new(pair.far.device()));
    let to = target.target();
    // The model aborts if a ring is overrun.
    for length in [220, 29, 100, 157] {
        let mut fill = |length| {
            let work = || Work::WriteInline { memory: &source.memory, offset: 0, length, to };
            iter::from_fn(|| pair.near.post(LANE, work(), false).ok()).count()
        };
        let (long, short) = (fill(length), fill(8));
        assert!(long >= 42 && long + short == 128, "{long} of {length} bytes, and {short}");
        pair.near.ring(LANE);
        assert_eq!(model.step(), 128);
        assert_eq!(count_finished(&mut pair.near), 128);
    }
}
