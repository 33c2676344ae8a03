//! A rank's part: it serves and leads measurements as the coordinator says.
//!
//! Each end of a measurement has a thread and a worker of its own, with only the port under test. So a path that hangs
//! holds up neither the channel nor a later measurement.

use super::arguments::Job;
use super::channel::{Channel, News};
use super::messages::{Introduction, Order, Reply};
use crate::bench::{Plan, Row, SERVICE, Update};
use crate::ends::{Link, Port, Setup};
use crate::printable;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use tidewire::{Driver, EndpointId};

const REDIAL_INTERVAL: Duration = Duration::from_millis(500);
/// After a signal, a member waits this long for rank 0 to have had it too, so that it is not taken for dead.
const GRACE: Duration = Duration::from_secs(2);
/// How often a leader that has passed its check looks whether the others have.
const START_TURN: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct Member {
    pub job: Job,
    pub plan: Plan,
    pub setup: Setup,
    pub is_stopped: Arc<AtomicBool>,
}

/// What the threads of one step share with the member.
struct StepShared {
    may_start: AtomicBool,
    is_over: AtomicBool,
    replies: mpsc::Sender<Reply>,
}

impl StepShared {
    fn new(replies: &mpsc::Sender<Reply>) -> Arc<Self> {
        Arc::new(Self { may_start: false.into(), is_over: false.into(), replies: replies.clone() })
    }

    /// Runs one end of a measurement on a thread, and reports its result or its error, if it has either.
    fn spawn(
        self: &Arc<Self>,
        number: usize,
        work: impl FnOnce(&Self) -> Result<Option<Row>> + Send + 'static,
    ) -> Result<()> {
        let step = Arc::clone(self);
        std::thread::Builder::new().spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&step)));
            let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("the measurement has panicked")));
            if let Some(outcome) = outcome.transpose() {
                let outcome = outcome.map(Box::new).map_err(|error| format!("{error:#}"));
                _ = step.replies.send(Reply::Done { number, outcome });
            }
        })?;
        Ok(())
    }

    fn serve(&self, number: usize, setup: &Setup) -> Result<Option<Row>> {
        let opened = setup.open()?;
        let address = opened.worker.address().without_secret().to_string();
        _ = self.replies.send(Reply::Listening { number, address });
        // The leader reports any failure from here on.
        _ = SERVICE.run(opened, || !self.is_over.load(Relaxed));
        Ok(None)
    }

    fn lead(
        &self,
        number: usize,
        setup: &Setup,
        address: &str,
        plan: &Plan,
    ) -> Result<Option<Row>> {
        let mut link = Link::dial(setup.open()?, address.parse()?, SERVICE.name)?;
        let case = plan.cases[0];
        let row = plan.client(&mut link, case).measure(case, |progress| {
            if let Update::Checked(link) = progress {
                _ = self.replies.send(Reply::Ready { number });
                while !self.may_start.load(Relaxed) {
                    ensure!(!self.is_over.load(Relaxed), "the step has ended");
                    link.worker.sleep(START_TURN);
                }
            }
            Ok(())
        })?;
        // The measurement stands, however its connection ends.
        _ = link.leave();
        Ok(Some(row))
    }
}

impl Member {
    pub fn run(&self) -> Result<()> {
        let Job { rank, size, meeting, .. } = self.job;
        let ports = self.ports()?;
        let mut channel = Channel::open(&self.setup, None, self.job.timeout)?;
        let coordinator = self.call(&mut channel)?;
        let host = rustix::system::uname().nodename().to_string_lossy().into();
        let version = env!("CARGO_PKG_VERSION").into();
        channel.send(
            coordinator,
            &Reply::Join(Introduction { version, rank, size, host, ports: ports.clone() }),
        )?;

        let ((sender, replies), mut stopped) = (mpsc::channel(), None);
        let mut step = StepShared::new(&sender);
        loop {
            replies.try_iter().try_for_each(|reply| channel.send(coordinator, &reply))?;
            if self.is_stopped.load(Relaxed) {
                let waited = stopped.get_or_insert_with(Instant::now).elapsed();
                ensure!(waited < GRACE, "a signal has stopped rank {rank}");
            }
            let order = match channel.poll() {
                Some(News::Message(from, order)) if from == coordinator => order,
                Some(News::Closed(from, reason)) if from == coordinator => bail!(
                    "rank {rank} has lost rank 0 at {meeting}, whose rows so far are all that is kept: {reason}"
                ),
                _ => continue,
            };
            match order {
                Order::Serve { number, port } => {
                    let setup = self.setup_for(&ports, port.as_deref());
                    step.spawn(number, move |step| step.serve(number, &setup?))?;
                }
                Order::Lead { number, port, address } => {
                    let (setup, plan) =
                        (self.setup_for(&ports, port.as_deref()), self.plan.clone());
                    step.spawn(number, move |step| step.lead(number, &setup?, &address, &plan))?;
                }
                Order::Go => step.may_start.store(true, Relaxed),
                Order::EndStep => {
                    std::mem::replace(&mut step, StepShared::new(&sender))
                        .is_over
                        .store(true, Relaxed);
                    channel.send(coordinator, &Reply::Idle)?;
                }
                // A launcher would stop the whole job for a rank that fails.
                Order::Dismiss(reason) => {
                    reason.inspect(|it| eprintln!("rank {rank} takes no part: {}", printable(it)));
                    return Ok(());
                }
            }
        }
    }

    fn call(&self, channel: &mut Channel) -> Result<EndpointId> {
        let (Job { rank, meeting, meeting_timeout, .. }, started) = (&self.job, Instant::now());
        loop {
            // Until rank 0 listens, each call would be logged as a failure.
            let quiet = tracing::subscriber::NoSubscriber::new();
            let error = match tracing::subscriber::with_default(quiet, || channel.dial(*meeting)) {
                Ok(endpoint) => return Ok(endpoint),
                Err(error) => error,
            };
            ensure!(!self.is_stopped.load(Relaxed), "a signal has stopped rank {rank}");
            ensure!(
                started.elapsed() < *meeting_timeout
                    && !matches!(error, tidewire::Error::Token { .. }),
                "rank {rank} cannot meet rank 0 at {meeting}: {error}"
            );
            std::thread::sleep(REDIAL_INTERVAL);
        }
    }

    fn ports(&self) -> Result<Vec<Port>> {
        if self.job.interfaces.is_empty() {
            return Port::all(&self.setup.builder);
        }
        let port = |name: &String| Port {
            device: name.clone(),
            is_up: true,
            is_left_out: false,
            problem: address_of(name).err().map(|error| error.to_string()),
            driver: None,
        };
        Ok(self.job.interfaces.iter().map(port).collect())
    }

    /// The settings of a worker that has only this port, and listens where other hosts reach it.
    fn setup_for(&self, ports: &[Port], port: Option<&str>) -> Result<Setup> {
        let towards_meeting = || source_ip(self.job.meeting).context("no route leads to rank 0");
        let Some(name) = port else {
            return Ok(self.setup.listening((towards_meeting()?, 0).into()));
        };
        let port =
            ports.iter().find(|port| port.device == name).context("there is no such port")?;
        if self.job.interfaces.is_empty() {
            let setup = self.setup.on_port(name, port.driver.context("the port has no driver")?)?;
            return Ok(setup.listening((towards_meeting()?, 0).into()));
        }
        let setup = Setup { builder: self.setup.builder.clone().driver(Driver::Tcp), ..self.setup };
        Ok(setup.listening((address_of(name)?, 0).into()))
    }
}

/// An address of a network interface, for choice of IPv4.
fn address_of(name: &str) -> Result<IpAddr> {
    let all = if_addrs::get_if_addrs()?.into_iter();
    let own = all.filter(|it| it.name == name && !it.is_link_local()).map(|it| it.ip());
    own.min_by_key(IpAddr::is_ipv6).context("no interface of that name has an address")
}

/// The address from which this host would send to another. It only looks up a route.
fn source_ip(to: SocketAddr) -> std::io::Result<IpAddr> {
    let any: IpAddr =
        if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(to).and_then(|()| socket.local_addr()).map(|own| own.ip())
}
