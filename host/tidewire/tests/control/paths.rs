//! Channels whose paths go through proxies that stall and break.

use crate::ending;
use crate::proxy::Proxy;
use std::net::TcpListener;
use tidewire::{Cause, Event, Reason, Worker};
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::{Pair, drive};

struct Rig {
    pair: Pair,
    proxies: [Proxy; 2],
    rng: fastrand::Rng,
}

impl Rig {
    fn new() -> Self {
        let mut proxies = [2, 3].map(Proxy::new);
        let far = builder().alternative(proxies[1].address()).build().unwrap();
        let mut near = builder().build().unwrap();
        proxies.iter_mut().for_each(|proxy| proxy.target = Some(far.address().socket()));
        let endpoint = near.connect(far.address().via(proxies[0].address())).unwrap();
        let pair = Pair::once_connected(near, far, endpoint, || proxies[0].relay(1024)).unwrap();
        let mut rig = Self { pair, proxies, rng: fastrand::Rng::with_seed(1) };
        rig.wait_for_paths(2);
        rig
    }

    /// Makes progress with only the proxies in `open` at work, in pieces that split frames.
    fn until<T>(
        &mut self,
        open: &[usize],
        mut check: impl FnMut(&mut Worker, &mut Worker) -> Option<T>,
    ) -> T {
        self.pair.until(|near, far| {
            open.iter().for_each(|&index| self.proxies[index].relay(self.rng.usize(1..40)));
            check(near, far)
        })
    }

    fn wait_for_paths(&mut self, count: usize) {
        let Pair { endpoint, far_endpoint, .. } = self.pair;
        self.until(&[0, 1], |near, far| {
            let paths = [near.control_paths(endpoint), far.control_paths(far_endpoint)];
            (paths.map(Result::unwrap) == [count; 2]).then_some(())
        });
    }

    /// A lane with a socket may be seen to stop before the message that says why has come.
    fn assert_undisturbed(&mut self) {
        let mut events = std::iter::from_fn(|| self.pair.far.event());
        let other =
            events.find(|it| !matches!(it, Event::LaneFailed { cause: Cause::Stopped, .. }));
        assert_eq!((self.pair.near.event(), other), (None, None));
    }

    /// The core ends an endpoint on any message about a lane that is lost, repeated or out of order.
    fn replace_lane(&mut self, open: &[usize]) {
        let (endpoint, retired) = (self.pair.endpoint, self.pair.near.counters().lanes_retired);
        self.pair.near.replace_lane(endpoint, 0).unwrap();
        self.until(open, |near, _| {
            let is_live = near.endpoint_info(endpoint).unwrap().lanes_live == 1;
            (is_live && near.counters().lanes_retired == retired + 1).then_some(())
        });
    }
}

#[test]
fn messages_flow_while_either_path_stalls_and_its_backlog_does_no_harm() {
    let mut rig = Rig::new();
    for open in [&[0][..], &[1], &[0], &[0, 1]] {
        (0..3).for_each(|_| rig.replace_lane(open));
    }
    rig.assert_undisturbed();
}

#[test]
fn a_path_that_breaks_is_dialled_again() {
    let mut rig = Rig::new();
    for broken in [0, 1, 1, 0, 1, 0] {
        rig.proxies[broken].cut();
        rig.replace_lane(&[1 - broken]);
        rig.wait_for_paths(2);
        rig.replace_lane(&[broken]);
    }
    rig.assert_undisturbed();
}

#[test]
fn the_channel_is_lost_with_its_last_path() {
    let mut rig = Rig::new();
    rig.proxies.iter_mut().for_each(Proxy::cut);
    assert_eq!(rig.until(&[], |near, _| ending(near)), Reason::ControlLost);
    assert_eq!(rig.until(&[], |_, far| ending(far)), Reason::ControlLost);
}

#[test]
fn addresses_that_lead_elsewhere_or_nowhere_do_no_harm() {
    let mut bystanders = Pair::new();
    let mute = TcpListener::bind("127.0.0.4:0").unwrap();
    let closed = TcpListener::bind("127.0.0.5:0").unwrap().local_addr().unwrap();
    let mut proxy = Proxy::new(6);
    proxy.target = Some(bystanders.far.address().socket());
    let wrong = [closed, proxy.address(), mute.local_addr().unwrap()];
    let mut pair =
        Pair::of(builder(), wrong.into_iter().fold(builder(), |far, it| far.alternative(it)));

    // The bystander has a channel with the same number, and another key.
    let denial = [2, 0, 5, 3];
    let Pair { near, far, .. } = &mut pair;
    drive([near, far, &mut bystanders.far], |_| {
        proxy.relay(1024);
        (proxy.seen.windows(4).filter(|bytes| *bytes == denial).count() >= 2).then_some(())
    });
    assert_eq!(pair.flush(), Ok(()));
    assert_eq!(pair.near.control_paths(pair.endpoint).unwrap(), 1);
    assert_eq!(bystanders.far.control_paths(bystanders.far_endpoint).unwrap(), 1);
    assert_eq!([pair.near.event(), pair.far.event(), bystanders.far.event()], [None; 3]);
}

#[test]
fn the_callee_dials_when_only_the_caller_has_another_address() {
    let mut proxy = Proxy::new(7);
    let mut pair = Pair::of(builder().alternative(proxy.address()), builder());
    proxy.target = Some(pair.near.address().socket());
    let endpoint = pair.far_endpoint;
    pair.until(|_, far| {
        proxy.relay(1024);
        (far.control_paths(endpoint).unwrap() == 2).then_some(())
    });
    assert_eq!(pair.near.control_paths(pair.endpoint).unwrap(), 2);
}
