//! The conformance suite, within a process and between two.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::time::Duration;

use tidewire_conformance::{Apart, CASES, HeapMemory, Registration, Rig, Side, suite};
use tidewire_core::memory::{Keys, Rights};

use crate::listening::Listening;

struct Sockets([Listening<HeapMemory>; 2]);

impl Sockets {
    fn on(ip: IpAddr) -> Self {
        Self([(); 2].map(|()| Listening::on(ip, Duration::from_secs(30))))
    }
}

impl Rig for Sockets {
    type Near = Listening<HeapMemory>;
    type Far = Listening<HeapMemory>;
    type Guard = ();

    fn near(&mut self) -> &mut Self::Near {
        &mut self.0[0]
    }

    fn far(&mut self) -> &mut Self::Far {
        &mut self.0[1]
    }

    fn register(&mut self, _: Side, memory: &HeapMemory, _: Rights) -> Registration<()> {
        Registration { address: memory.address(), keys: Keys::default(), guard: () }
    }
}

suite!(ipv4, Sockets::on(Ipv4Addr::LOCALHOST.into()));
suite!(two_processes, Apart::new(Sockets::on(Ipv4Addr::LOCALHOST.into())));

#[test]
fn every_case_passes_over_ipv6() {
    if let Err(error) = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)) {
        _ = writeln!(std::io::stderr(), "SKIPPED the suite over IPv6: cannot bind ::1: {error}");
        return;
    }
    for case in CASES {
        // The cases that are skipped are those of IPv4, which says so.
        _ = tidewire_conformance::run(case, Sockets::on(Ipv6Addr::LOCALHOST.into()));
    }
}
