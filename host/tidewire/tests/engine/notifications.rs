//! Long notifications, and room for those that have not been read.

use std::time::Duration;
use tidewire::{BatchOptions, Engine, Error, NOTIFICATION_BYTES_MAX, Peer, Refusal, Rights, Task};
use tidewire_test_support::engines::{connect, engine};
use tidewire_test_support::settings::builder;
use tidewire_test_support::{PATIENCE, pattern};

/// Sends until the peer has taken none for a while, and returns how many it has.
fn fill(peer: &Peer, bytes: &[u8]) -> usize {
    let send = || peer.with_room(Duration::from_millis(500), |peer| peer.notify(bytes));
    std::iter::from_fn(|| send().map(tidewire::Request::detach).ok()).count()
}

fn small_inbox() -> Engine {
    builder().unread_bytes_max(64 << 10).build_engine(1).unwrap()
}

#[test]
fn notifications_of_any_length_arrive_whole_and_in_order() {
    let (near, far) = (engine(1), engine(2));
    let (peer, sender) = connect(&near, &far);
    let lengths = [61, 1025, 0, NOTIFICATION_BYTES_MAX, 1024, 100_000, 2048];
    for length in lengths {
        peer.with_room(PATIENCE, |peer| peer.notify(&pattern(1, length))).unwrap().detach();
    }
    peer.flush().unwrap().wait(PATIENCE).unwrap();
    for length in lengths {
        let notification = far.wait_notification(PATIENCE).unwrap();
        assert!(*notification.peer() == sender && notification.bytes() == pattern(1, length));
    }
    let refused = peer.notify(&vec![0; NOTIFICATION_BYTES_MAX + 1]);
    assert!(matches!(refused, Err(Error::Refused(Refusal::NotificationTooLong { .. }))));
}

#[test]
fn one_that_does_not_fit_the_buffer_stays() {
    let (near, far) = (engine(1), engine(1));
    let ((peer, _), mut buffer) = (connect(&near, &far), [0; 3000]);
    peer.notify(&[7; 3000]).unwrap().detach();
    let refused = far.wait_notification_into(&mut buffer[..2999], PATIENCE);
    assert!(matches!(refused, Err(Error::BufferTooSmall { needed: 3000, .. })), "{refused:?}");
    assert_eq!(far.wait_notification_into(&mut buffer, PATIENCE).unwrap().1, 3000);
    assert_eq!(buffer, [7; 3000]);
}

#[test]
fn batches_end_while_their_notifications_are_unread_and_those_outlast_the_peer() {
    let (near, far) = (engine(1), engine(1));
    let (peer, sender) = connect(&near, &far);
    let (local, target) =
        (near.allocate(8, Rights::empty()).unwrap(), far.allocate(8, Rights::WRITE).unwrap());
    let tasks = [Task::Put(local.all(), peer.import(target.descriptor()).unwrap().at(0))];
    let text = |number: usize| pattern(number as u64, 7 * number);
    let submit =
        |number| peer.submit_batch(&tasks, &BatchOptions::new().notification(&text(number)));
    for batch in Vec::from_iter((0..500).map(submit)) {
        batch.unwrap().wait(PATIENCE).unwrap();
    }
    near.close().unwrap();
    sender.wait_closed(PATIENCE).unwrap();
    assert_eq!(far.peers(), []);
    let mut read =
        Vec::from_iter(std::iter::from_fn(|| far.notification()).map(|it| it.bytes().to_vec()));
    read.sort_by_key(Vec::len);
    assert!(read == Vec::from_iter((0..500).map(text)));
}

#[test]
fn a_peer_that_floods_leaves_room_for_others_and_none_is_lost() {
    let (near, far) = (engine(1), small_inbox());
    let [flooder, other] = [(); 2].map(|()| connect(&near, &far).0);
    let flooded = fill(&flooder, &[1; 1020]);
    // Half of the room, and the 8 that are on their way.
    assert!((1..=32 + 8).contains(&flooded), "{flooded}");
    for _ in 0..16 + 8 {
        other.with_room(PATIENCE, |peer| peer.notify(&[2; 1020])).unwrap().detach();
    }
    let read = Vec::from_iter(
        (0..flooded + 24).map(|_| far.wait_notification(PATIENCE).unwrap().bytes()[0]),
    );
    assert!(read[..2].contains(&2), "peers take turns");
    assert_eq!(read.iter().filter(|&&byte| byte == 1).count(), flooded);
}

#[test]
fn a_sender_that_waits_is_never_refused_even_for_more_than_all_the_room() {
    let (near, far) = (engine(1), small_inbox());
    let (peer, _) = connect(&near, &far);
    let text = |number: u64| pattern(number, if number % 500 == 7 { 100_000 } else { 300 });
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..2000).for_each(|number| {
                peer.with_room(PATIENCE, |peer| peer.notify(&text(number))).unwrap().detach()
            });
        });
        (0..2000).for_each(|number| {
            assert!(far.wait_notification(PATIENCE).unwrap().bytes() == text(number))
        });
    });
}

#[test]
fn a_peer_that_has_left_with_unread_notifications_holds_no_slot() {
    let far = builder().set("limits", "endpoints=1").unwrap().build_engine(1).unwrap();
    for number in 0..20 {
        let near = engine(1);
        let (peer, sender) = connect(&near, &far);
        peer.notify(&[number]).unwrap().detach();
        near.close().unwrap();
        sender.wait_closed(PATIENCE).unwrap();
        far.wait_event(PATIENCE).unwrap();
    }
    let read = std::iter::from_fn(|| far.notification()).map(|it| it.bytes()[0]);
    assert!(read.eq(0..20));
}

#[test]
fn a_sender_that_has_stopped_waiting_does_not_time_a_silent_reader_out() {
    let timeout = Duration::from_secs(1);
    let near = builder().timeout(timeout).build_engine(1).unwrap();
    let mut far = builder().unread_bytes_max(1).build().unwrap();
    let peer = near.connect(far.address()).unwrap();
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            peer.wait_connected(PATIENCE).unwrap();
            fill(&peer, b"unread")
        });
        tidewire_test_support::workers::serve(&mut far, || sender.is_finished().then_some(()));
    });
    let closed = peer.wait_closed(2 * timeout);
    assert!(matches!(closed, Err(Error::TimedOut(_))), "{closed:?}");
    let refusal = peer.with_room(PATIENCE, |peer| peer.notify(b"more")).unwrap_err();
    assert!(matches!(refusal, Error::Disconnected { .. }), "{refusal}");
}
