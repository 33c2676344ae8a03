//! Two machines with two links between them, as network namespaces that the test makes.

use crate::ending;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::time::{Duration, Instant};
use tidewire::{Driver, EndpointId, Event, Reason, Worker};
use tidewire_test_support::PATIENCE;

/// One thread plays both machines, and enters the namespace of each to act for it.
struct Machines {
    namespaces: [File; 2],
    workers: Vec<Worker>,
    endpoints: Vec<EndpointId>,
}

fn ip(arguments: &str) -> bool {
    Command::new("ip").args(arguments.split(' ')).status().is_ok_and(|status| status.success())
}

fn new_namespace() -> Option<File> {
    // SAFETY: this touches no memory, and moves only the calling thread.
    let is_new = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
    (is_new && ip("link set lo up")).then(|| File::open("/proc/thread-self/ns/net").unwrap())
}

fn on_two_machines(timeout: Duration, test: fn(Machines)) {
    let run = move || match Machines::new(timeout) {
        Some(machines) => test(machines),
        // Written directly, since the harness hides what a passing test prints.
        None => {
            let note =
                "SKIPPED: this needs `ip`, and the right to make network namespaces with veth\n";
            _ = std::io::stderr().write_all(note.as_bytes());
        }
    };
    std::thread::spawn(run).join().unwrap();
}

impl Machines {
    fn new(timeout: Duration) -> Option<Self> {
        let namespaces = [new_namespace()?, new_namespace()?];
        let first = format!("/proc/{}/fd/{}", std::process::id(), namespaces[0].as_raw_fd());
        for link in ["link0", "link1"] {
            ip(&format!("link add {link} type veth peer name {link} netns {first}"))
                .then_some(())?;
        }
        let mut this = Self { namespaces, workers: Vec::new(), endpoints: Vec::new() };
        for side in 0..2 {
            this.enter(side);
            // Like container bridges: one with the same address on both, one that only looks shared.
            assert!(ip("link add link2 type veth peer name link3"));
            for (link, host) in [side + 1, side + 1, 1, side + 1].into_iter().enumerate() {
                assert!(ip(&format!("address add 10.{link}.0.{host}/24 dev link{link}")));
                assert!(ip(&format!("link set link{link} up")));
            }
            let builder = Worker::builder().driver(Driver::Loopback).timeout(timeout);
            let builder = builder.listen(([0, 0, 0, 0], 0)).advertise([10, 0, 0, side as u8 + 1]);
            this.workers.push(builder.build().unwrap());
        }
        this.enter(0);
        let address = this.workers[1].address();
        this.workers[0].connect(address).unwrap();
        for side in 0..2 {
            let event = this.until(|workers| workers[side].event());
            let Event::Connected { endpoint, .. } = event else { panic!("{event:?}") };
            this.endpoints.push(endpoint);
        }
        this.wait_for_paths(2);
        Some(this)
    }

    fn enter(&self, side: usize) {
        // SAFETY: this touches no memory, and moves only the calling thread.
        let status = unsafe { libc::setns(self.namespaces[side].as_raw_fd(), libc::CLONE_NEWNET) };
        assert_eq!(status, 0);
    }

    fn set_link(&self, side: usize, link: usize, state: &str) {
        self.enter(side);
        assert!(ip(&format!("link set link{link} {state}")));
    }

    fn until<T>(&mut self, mut check: impl FnMut(&mut [Worker]) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            for side in 0..2 {
                self.enter(side);
                self.workers[side].sleep(Duration::from_millis(1));
            }
            if let Some(value) = check(&mut self.workers) {
                return value;
            }
            assert!(started.elapsed() < PATIENCE, "nothing more happens");
        }
    }

    fn wait_for_paths(&mut self, count: usize) {
        let endpoint = self.endpoints[0];
        self.until(|workers| (workers[0].control_paths(endpoint).unwrap() == count).then_some(()));
    }

    fn replace_lane(&mut self, side: usize) {
        let endpoint = self.endpoints[side];
        self.workers[side].replace_lane(endpoint, 0).unwrap();
        self.until(|workers| {
            (workers[side].endpoint_info(endpoint).unwrap().lanes_live == 1).then_some(())
        });
    }
}

#[test]
fn either_link_can_go_down_and_come_back_in_turn() {
    on_two_machines(PATIENCE, |mut machines| {
        for (side, link) in [(0, 0), (1, 1), (1, 0), (0, 1)] {
            machines.set_link(side, link, "down");
            machines.replace_lane(side);
            machines.wait_for_paths(1);
            machines.replace_lane(1 - side);
            machines.set_link(side, link, "up");
            machines.wait_for_paths(2);
        }
        assert!(machines.workers.iter_mut().all(|worker| worker.event().is_none()));
    });
}

#[test]
fn the_timeout_ends_paths_whose_links_are_down_but_not_a_peer_that_makes_no_progress() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    on_two_machines(TIMEOUT, |mut machines| {
        // Neither application runs, and only the kernels find that one of the paths has died.
        machines.set_link(1, 0, "down");
        std::thread::sleep(TIMEOUT + Duration::from_millis(1500));
        machines.wait_for_paths(1);
        machines.set_link(1, 0, "up");
        machines.wait_for_paths(2);
        machines.set_link(0, 1, "down");
        machines.replace_lane(0);

        machines.set_link(0, 0, "down");
        for side in 0..2 {
            assert_eq!(machines.until(|workers| ending(&mut workers[side])), Reason::ControlLost);
        }
    });
}

#[test]
fn a_worker_that_listens_on_every_ipv6_address_takes_ipv4_whatever_the_default() {
    let run = || {
        if new_namespace().is_none()
            || std::fs::write("/proc/sys/net/ipv6/bindv6only", "1").is_err()
        {
            let note =
                "SKIPPED: this needs `ip`, IPv6, and the right to make a network namespace\n";
            return std::io::stderr().write_all(note.as_bytes()).unwrap();
        }
        let worker =
            Worker::builder().driver(Driver::Loopback).listen(([0_u16; 8], 0)).build().unwrap();
        std::net::TcpStream::connect(("127.0.0.1", worker.address().socket().port())).unwrap();
    };
    std::thread::spawn(run).join().unwrap();
}
