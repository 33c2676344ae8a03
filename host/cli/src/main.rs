//! The `tidewire` command.

mod bench;
mod check;
mod cluster;
mod devices;
mod ends;
mod flags;
mod pattern;
mod quantities;
mod settings;
mod status;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::process::ExitCode;

/// One-sided RDMA transfers.
#[derive(Parser)]
#[command(name = "tidewire", version)]
enum Command {
    /// Measure latency and rate, and check the bytes that were moved
    ///
    /// Without --listen or a host, the other end is a second process on this machine. Put latency
    /// is half of a ping-pong's round trip; any other latency is from submission to completion. The
    /// exit status is 1 if anything fails or any byte is wrong, and 3 if a threshold is missed.
    Bench(Box<Bench>),
    /// Test that a path keeps Tidewire's guarantees
    ///
    /// It tries integrity, atomics, fence order, rendezvous, cancellation, notifications, block lists
    /// and revocation. Without --listen or --connect, the other end is a second process on this
    /// machine. The exit status is 1 if any check fails.
    Check(check::Arguments),
    /// Show every RDMA device, port and GID, which would be used, and why the others would not
    ///
    /// Each usable port is probed by creating its queues. The exit status is 1 if a worker would not
    /// start with these settings, and 0 otherwise, also on a machine without RDMA.
    Devices(devices::Arguments),
}

#[derive(clap::Args)]
struct Bench {
    #[command(flatten)]
    bench: bench::Arguments,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

fn main() -> ExitCode {
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    log.without_time().with_target(false).with_writer(std::io::stderr).init();
    // Each lane and each shared region takes descriptors. The old limit serves a small run.
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let outcome = match Command::parse() {
        Command::Bench(all) if all.cluster.is_given() => cluster::run(&all.cluster, &all.bench),
        Command::Bench(all) => bench::run(&all.bench),
        Command::Check(arguments) => check::run(&arguments),
        Command::Devices(arguments) => devices::run(&arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of the results has had enough.
        Err(error)
            if error.downcast_ref().is_some_and(|error: &std::io::Error| {
                error.kind() == std::io::ErrorKind::BrokenPipe
            }) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("tidewire: {error:#}");
            status::of(&error)
        }
    }
}

/// Text that cannot steer a terminal, and that XML allows. Devices' names and peers' reports are somebody else's words.
fn printable(text: &str) -> String {
    text.replace(|it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}
