//! Where a worker takes its tcp lanes: on a port of its own, at the address at which it is called.

use super::Rail;
use crate::{Builder, Error, Result};
use std::io::ErrorKind;
use std::time::Duration;
use tidewire_tcp::{Options, Tcp};

pub(super) const PORTS_SYNTAX: &str = "a port from 1 to 65535, or a range such as 7500-7515";

pub(super) fn check(builder: &Builder) -> Result<()> {
    match &builder.lane_ports {
        Some(ports) if ports.is_empty() || ports.contains(&0) => {
            let text = format!("{}-{}", ports.start(), ports.end());
            Err(Error::setting("lane_ports", &text, PORTS_SYNTAX))
        }
        _ => Ok(()),
    }
}

pub(super) fn open(builder: &Builder) -> Result<Rail> {
    let explain = |error: tidewire_tcp::Error| Error::Driver(error.to_string());
    let Some(ports) = &builder.lane_ports else { return open_on(builder, 0).map_err(explain) };
    // The control channel has yet to take its port.
    for port in ports.clone().filter(|&port| port != builder.control.listen.port()) {
        match open_on(builder, port) {
            Err(tidewire_tcp::Error::Socket { cause, .. })
                if cause.kind() == ErrorKind::AddrInUse => {}
            result => return result.map_err(explain),
        }
    }
    Err(Error::Driver(format!(
        "every port of lane_ports is taken, from {} to {}; each worker and each thread of an engine needs one",
        ports.start(),
        ports.end()
    )))
}

fn open_on(builder: &Builder, port: u16) -> Result<Rail, tidewire_tcp::Error> {
    let timeout = Duration::from_micros(builder.config.timeout_us);
    Tcp::new(&Options {
        listen: (builder.control.listen.ip(), port).into(),
        advertise: Some(builder.control.public_ip()),
        timeout: timeout.clamp(Duration::from_millis(1), Duration::from_secs(86_400)),
    })
    .map(Rail::Tcp)
}
