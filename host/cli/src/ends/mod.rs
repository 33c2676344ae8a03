//! The two ends of `bench` and `check`: a client that leads, and a server that it finds or starts.

mod child;
mod link;
mod memory;
mod path;
mod ports;
mod setup;

pub use link::{Link, PATIENCE};
pub use path::FirstRail;
pub use ports::{LaneAgreement, Port};
pub use setup::{Opened, Setup};

use crate::flags::{Flags, is_named};
use crate::quantities::{self, Cpus};
use crate::status::Usage;
use crate::{printable, settings};
use anyhow::{Context, Result, anyhow, ensure};
use child::Child;
use memory::Memory;
use rustix::thread::{CpuSet, sched_setaffinity};
use std::net::SocketAddr;
use tidewire::{Address, Driver, Worker};

const HEADING: &str = "The two ends";

/// A command's server, and the name by which its clients ask for it.
#[derive(Clone, Copy)]
pub struct Service {
    pub name: &'static str,
    pub serve: fn(&mut Link) -> Result<()>,
}

impl Service {
    /// Serves one client to its end, if one comes while it `is_wanted`.
    pub fn run(self, opened: Opened, is_wanted: impl Fn() -> bool) -> Result<()> {
        self.serve(&mut Link::accept(opened, self.name, is_wanted)?)
    }

    /// Serves one client after another, whatever becomes of each.
    fn keep(self, mut opened: Opened) -> Result<()> {
        loop {
            let mut link = Link::accept(opened, self.name, || true)?;
            match self.serve(&mut link) {
                Ok(()) => eprintln!("a client has finished"),
                Err(error) => eprintln!("a client has failed: {error:#}"),
            }
            opened = link.hang_up();
        }
    }

    fn serve(self, link: &mut Link) -> Result<()> {
        (self.serve)(link).inspect_err(|error| link.report(error))
    }
}

#[derive(clap::Args)]
pub struct Ends {
    /// The server's host, as in perftest: the same as --connect. In a cluster, the host of rank 0
    #[arg(value_name = "HOST", value_parser = settings::AddressParser)]
    #[arg(conflicts_with_all = ["listen", "connect", "threads", "peer_gpu"])]
    host: Option<Address>,
    /// The server's TCP port [default: 7471]
    #[arg(short, long, value_name = "N", help_heading = HEADING)]
    port: Option<u16>,
    /// With --listen, serve one client after another until stopped
    #[arg(long, requires = "listen", conflicts_with_all = ["host", "connect", "threads"], help_heading = HEADING)]
    keep: bool,
    /// Serve one client at HOST[:PORT], which chooses what is done. With no address, on loopback only
    #[arg(long, value_name = "ADDR", value_parser = settings::socket, help_heading = HEADING)]
    #[arg(num_args = 0..=1, default_missing_value = "127.0.0.1", conflicts_with = "connect")]
    listen: Option<SocketAddr>,
    /// Use the server at HOST[:PORT]. The port defaults to 7471
    #[arg(long, value_name = "ADDR", value_parser = settings::AddressParser, help_heading = HEADING)]
    connect: Option<Address>,
    /// Run both ends in this process, as the driver loopback always does
    #[arg(long, conflicts_with_all = ["listen", "connect"], help_heading = HEADING)]
    threads: bool,
    /// Pin the client to CPU A and the server to CPU B
    #[arg(long, value_name = "A,B", value_parser = quantities::cpus, help_heading = HEADING)]
    cpus: Option<Cpus>,
    /// Keep this end's memory on the CUDA GPU with this ordinal [default: on the host]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    gpu: Option<u32>,
    /// The same for the server that this command starts. One that listens has its own --gpu
    #[arg(long, value_name = "N", conflicts_with_all = ["listen", "connect"], help_heading = HEADING)]
    peer_gpu: Option<u32>,
    /// Be the server that this process has started
    #[arg(long, hide = true, value_name = "PID")]
    child_of: Option<i32>,
    #[command(flatten)]
    pub flags: Flags,
}

impl Ends {
    /// Takes this process's part: serves, or runs `lead` with a link to a server.
    pub fn run(
        &self,
        service: Service,
        lead: impl FnOnce(&mut Link, &FirstRail) -> Result<()>,
    ) -> Result<()> {
        let (client_cpu, server_cpu) = self.cpus.map(|Cpus(a, b)| (a, b)).unzip();
        if let Some(parent) = self.child_of {
            child::die_with(parent)?;
            let server = self.start(server_cpu, self.peer_gpu, None)?;
            println!("{}", server.worker.address());
            // The parent has been told of any failure, and says it once.
            _ = service.run(server, || true);
            return Ok(());
        }
        if let Some(address) = self.listen {
            let address = self.with_port(address)?;
            let listener = self.listener(server_cpu, address)?;
            return if self.keep { service.keep(listener) } else { service.run(listener, || true) };
        }

        let far = self.server()?;
        if far.is_none() && self.port.is_some() {
            return Err(Usage::mark(anyhow!(
                "-p is the server's port: add --listen 0.0.0.0 on the server, and its host on the client"
            )));
        }
        let opened = self.start(client_cpu, self.gpu, None)?;
        let (mut child, mut thread) = (None, None);
        let address = match far {
            Some(address) => address,
            None if self.threads || has_loopback(&opened.worker) => {
                // A thread starts on the CPUs of the one that spawns it.
                let server = self.start(server_cpu, self.peer_gpu, None)?;
                let address = server.worker.address();
                thread = Some(std::thread::spawn(move || service.run(server, || true)));
                pin(client_cpu).map(|()| address)?
            }
            None => child.insert(Child::spawn()?).address()?,
        };
        let mut link = Link::dial(opened, address, service.name)?;
        let path = FirstRail::new(&link, &self.flags, far.is_some(), thread.is_some());
        path.and_then(|path| lead(&mut link, &path)).inspect_err(|error| link.report(error))?;
        link.leave()?;
        thread.map_or(Ok(()), |thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// The address of the server that the flags name, if they name one.
    pub fn server(&self) -> Result<Option<Address>> {
        let Some(address) = self.host.or(self.connect) else { return Ok(None) };
        Ok(Some(address.via(self.with_port(address.socket())?)))
    }

    /// An address with the port of `-p`, if that is given.
    pub fn with_port(&self, address: SocketAddr) -> Result<SocketAddr> {
        settings::with_port(address, self.port).map_err(Usage::mark)
    }

    /// The settings of this end as a client.
    pub fn setup(&self) -> Result<Setup> {
        // No other machine calls this end, whatever the environment says for the programs of this one.
        let builder =
            self.flags.strict_builder()?.set("listen", "auto")?.set("advertise", "auto")?;
        Ok(Setup { builder, gpu: self.gpu })
    }

    fn listener(&self, cpu: Option<usize>, address: SocketAddr) -> Result<Opened> {
        let opened = self.start(cpu, self.gpu, Some(address))?;
        for rail in opened.worker.rails() {
            eprintln!("driver: {}", printable(&rail.to_string()));
        }
        let socket = opened.worker.address().socket();
        if socket.ip().is_loopback() {
            eprintln!("only this machine can connect: for others, use --listen 0.0.0.0");
        }
        eprintln!("listening at {socket}");
        Ok(opened)
    }

    /// Pins the thread first, since a worker prefers the devices of its NUMA node.
    fn start(
        &self,
        cpu: Option<usize>,
        gpu: Option<u32>,
        listen: Option<SocketAddr>,
    ) -> Result<Opened> {
        pin(cpu)?;
        let opened = match listen {
            Some(address) => {
                Setup { builder: self.flags.strict_builder()?, gpu }.listening(address)
            }
            None => Setup { gpu, ..self.setup()? },
        }
        .open()?;
        if has_loopback(&opened.worker) && (listen.is_some() || self.server()?.is_some()) {
            return Err(Usage::mark(anyhow!(
                "the driver loopback reaches only its own process, so it cannot --listen or --connect"
            )));
        }
        for name in self.flags.named_devices() {
            let mut ports = opened.worker.rails().iter().filter_map(|rail| rail.device.as_deref());
            ensure!(
                ports.any(|port| is_named(port, &name)),
                "the device {name:?} cannot be used: `tidewire devices` says why"
            );
        }
        Ok(opened)
    }
}

fn has_loopback(worker: &Worker) -> bool {
    worker.rails().iter().any(|rail| rail.driver == Driver::Loopback)
}

fn pin(cpu: Option<usize>) -> Result<()> {
    let Some(cpu) = cpu else { return Ok(()) };
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).with_context(|| {
        format!("cannot run on CPU {cpu}, which is absent, offline or outside this cpuset")
    })
}
