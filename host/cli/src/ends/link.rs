//! The connection between the two ends, over which they talk in notifications of JSON.

use super::{Memory, Opened, Setup};
use crate::printable;
use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tidewire::{
    Address, Atomics, Driver, EndpointId, Region, RegionOptions, RequestId, Rights, Worker,
};

/// How long one side waits for the other's next step.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How often a server that waits for a client asks whether it still should.
const ACCEPT_TURN: Duration = Duration::from_millis(250);
/// How long a side that has failed tries to say so.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// JSON takes at most two bytes for each of these, so they fit a notification.
const REASON_BYTES_MAX: usize = 480;

#[derive(Serialize, Deserialize)]
enum Envelope<M> {
    Message(M),
    /// The sender gives up, and why.
    Failure(String),
    /// The client has finished.
    Farewell,
}

pub struct Link {
    pub worker: Worker,
    pub endpoint: EndpointId,
    pub driver: Driver,
    /// The server's.
    pub address: Address,
    pub setup: Setup,
    pub(super) memory: Memory,
    /// The client's first endpoint, while `endpoint` is that of a guest.
    main: Option<EndpointId>,
    /// A message from that endpoint which has ended a guest's turn.
    deferred: Option<Vec<u8>>,
}

impl Link {
    fn new(opened: Opened, endpoint: EndpointId, driver: Driver, address: Address) -> Self {
        let Opened { worker, memory, setup } = opened;
        Self { worker, endpoint, driver, address, setup, memory, main: None, deferred: None }
    }

    pub fn dial(mut opened: Opened, address: Address, service: &str) -> Result<Self> {
        let endpoint = opened.worker.connect(address)?;
        opened.worker.wait_connected(endpoint, Duration::MAX)?;
        let driver = opened.worker.route(endpoint)?.driver;
        let mut link = Self::new(opened, endpoint, driver, address);
        let rail = usize::from(link.worker.endpoint_info(endpoint)?.rail);
        let unanswered = format!(
            "no greeting came from {} over {}: the path loses or damages data, or that is not a \
             free `tidewire {service} --listen` of this version",
            address.socket(),
            printable(&link.worker.rails()[rail].to_string())
        );
        let answer = link.send_bytes(greeting(service).as_bytes()).and_then(|()| link.receive());
        answer.context(unanswered).map(|()| link)
    }

    /// Waits for a client that asks for this service, for as long as `is_wanted`. No other caller ends the wait.
    pub fn accept(mut opened: Opened, service: &str, is_wanted: impl Fn() -> bool) -> Result<Self> {
        let (greeting, address) = (greeting(service), opened.worker.address());
        loop {
            ensure!(is_wanted(), "no client has come");
            let endpoint = match greeted_by(&mut opened.worker, greeting.as_bytes(), ACCEPT_TURN) {
                Err(tidewire::Error::TimedOut(_)) => continue,
                endpoint => endpoint?,
            };
            let Ok(route) = opened.worker.route(endpoint) else { continue };
            let mut link = Self::new(opened, endpoint, route.driver, address);
            if link.send(&()).is_ok() {
                return Ok(link);
            }
            opened = link.hang_up();
        }
    }

    /// Ends the connection by force, and keeps the worker for another.
    pub fn hang_up(mut self) -> Opened {
        _ = self.worker.abort(self.endpoint);
        Opened { worker: self.worker, memory: self.memory, setup: self.setup }
    }

    /// Serves a *guest*: another worker of the same client, which asks for this service. Its turn ends when it leaves or
    /// fails, or when the client speaks again on this link, as it does if its guest cannot connect.
    pub fn serve_guest(&mut self, service: &str, serve: fn(&mut Self) -> Result<()>) -> Result<()> {
        ensure!(self.main.is_none(), "a guest can have no guest");
        let (main, driver, greeting) = (self.endpoint, self.driver, greeting(service));
        let guest = self.worker.wait_until(Duration::MAX, |worker| {
            while let Some(note) = worker.notification() {
                match note.endpoint {
                    from if from == main => {
                        self.deferred = Some(note.bytes.into());
                        return Ok(Some(None));
                    }
                    from if note.bytes == greeting.as_bytes() => return Ok(Some(Some(from))),
                    stranger => _ = worker.abort(stranger),
                }
            }
            Ok(worker.endpoint_info(main).is_err().then_some(None))
        })?;
        let Some(guest) = guest else { return Ok(()) };
        let Ok(route) = self.worker.route(guest) else { return Ok(()) };
        (self.main, self.endpoint, self.driver) = (Some(main), guest, route.driver);
        if let Err(error) = self.send(&()).and_then(|()| serve(self)) {
            self.report(&error);
            _ = self.worker.abort(guest);
        }
        (self.main, self.endpoint, self.driver) = (None, main, driver);
        Ok(())
    }

    /// Waits for a further endpoint that sends these bytes.
    pub fn admit(&mut self, password: &[u8]) -> Result<EndpointId> {
        Ok(greeted_by(&mut self.worker, password, PATIENCE)?)
    }

    /// Those of a region that takes this link's fastest path: on RDMA, the NIC does all the work.
    pub fn region_options(&self) -> RegionOptions {
        let atomics = if self.driver.is_rdma() { Atomics::Device } else { Atomics::Cpu };
        RegionOptions::new(Rights::all()).pinning(self.memory.pinning()).atomics(atomics)
    }

    /// A new region of zeros, where this end keeps its memory.
    pub fn allocate(&mut self, length: usize, options: RegionOptions) -> tidewire::Result<Region> {
        self.memory.allocate(&mut self.worker, length, options)
    }

    /// Waits until all that was submitted is in the other side's memory.
    pub fn flush(&mut self) -> tidewire::Result<()> {
        let flush = self.worker.flush(self.endpoint)?;
        self.worker.wait(flush, PATIENCE).map(drop)
    }

    pub fn is_up(&self) -> bool {
        self.worker.endpoint_info(self.endpoint).is_ok()
    }

    /// The notification that carries a message.
    pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(&Envelope::Message(message))?)
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        self.send_bytes(&Self::encode(message)?)
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.notify(bytes, PATIENCE).context("cannot reach the other side")
    }

    pub fn receive<M: DeserializeOwned>(&mut self) -> Result<M> {
        self.open(PATIENCE)?.context("the other side has left early")
    }

    pub fn receive_bytes(&mut self) -> Result<Vec<u8>> {
        self.next_note(PATIENCE, <[u8]>::to_vec)
    }

    pub fn ask<M: DeserializeOwned>(&mut self, question: &impl Serialize) -> Result<M> {
        self.send(question).and_then(|()| self.receive())
    }

    /// The client's next message, however long that takes, or `None` once it has left.
    pub fn request<M: DeserializeOwned>(&mut self) -> Result<Option<M>> {
        let request = self.open(Duration::MAX)?;
        if request.is_none() {
            // The client goes first, so that its last message does not end in doubt.
            self.wait_closed()?;
        }
        Ok(request)
    }

    /// Ends the client's part.
    pub fn leave(&mut self) -> Result<()> {
        self.send_bytes(&serde_json::to_vec(&Envelope::<()>::Farewell)?)?;
        // Leaving by force would break the lane under the server's receipt for that message.
        _ = self.worker.close(self.endpoint);
        self.wait_closed()
    }

    /// Tells the other side why this one gives up, if it can still be reached.
    pub fn report(&mut self, error: &anyhow::Error) {
        let mut reason = printable(&format!("{error:#}"));
        while reason.len() > REASON_BYTES_MAX {
            reason.pop();
        }
        if let Ok(bytes) = serde_json::to_vec(&Envelope::<()>::Failure(reason)) {
            _ = self.notify(&bytes, LAST_WORDS);
        }
    }

    /// Starts a notification, as soon as there is credit for it.
    pub fn post(&mut self, bytes: &[u8], timeout: Duration) -> tidewire::Result<RequestId> {
        self.worker.wait_until(timeout, |worker| match worker.notify(self.endpoint, bytes) {
            Err(error) if error.is_full() => Ok(None),
            result => result.map(Some),
        })
    }

    fn notify(&mut self, bytes: &[u8], timeout: Duration) -> tidewire::Result<()> {
        let request = self.post(bytes, timeout)?;
        self.worker.wait(request, timeout).map(drop)
    }

    fn wait_closed(&mut self) -> Result<()> {
        let endpoint = self.endpoint;
        let has_ended = |worker: &mut Worker| Ok(worker.endpoint_info(endpoint).err().map(drop));
        Ok(self.worker.wait_until(PATIENCE, has_ended)?)
    }

    fn open<M: DeserializeOwned>(&mut self, timeout: Duration) -> Result<Option<M>> {
        let envelope = self.next_note(timeout, |bytes| serde_json::from_slice(bytes))?;
        match envelope.context("a message from the other side is damaged or out of turn")? {
            Envelope::Message(message) => Ok(Some(message)),
            Envelope::Failure(reason) => bail!("the other side reports: {}", printable(&reason)),
            Envelope::Farewell => Ok(None),
        }
    }

    /// Reads the other side's next notification, and hangs up on anyone else who speaks.
    fn next_note<T>(&mut self, timeout: Duration, read: impl Fn(&[u8]) -> T) -> Result<T> {
        if let Some(bytes) = self.deferred.take_if(|_| self.main.is_none()) {
            return Ok(read(&bytes));
        }
        let peer = self.endpoint;
        let next = self.worker.wait_until(timeout, |worker| {
            while let Some(note) = worker.notification() {
                match note.endpoint {
                    from if from == peer => return Ok(Some(Some(read(note.bytes)))),
                    from if Some(from) == self.main => {
                        self.deferred = Some(note.bytes.into());
                        return Ok(Some(None));
                    }
                    stranger => _ = worker.abort(stranger),
                }
            }
            Ok(worker.endpoint_info(peer).is_err().then_some(None))
        });
        next.context("the other side has stopped answering")?.context("the other side has gone")
    }
}

fn greeting(service: &str) -> String {
    format!("tidewire {service} {}", env!("CARGO_PKG_VERSION"))
}

/// The first endpoint to send `expected`. Those that send anything else are closed.
fn greeted_by(
    worker: &mut Worker,
    expected: &[u8],
    timeout: Duration,
) -> tidewire::Result<EndpointId> {
    worker.wait_until(timeout, |worker| {
        while worker.event().is_some() {}
        let Some(note) = worker.notification() else { return Ok(None) };
        let (from, is_expected) = (note.endpoint, note.bytes == expected);
        if !is_expected {
            tracing::warn!("turned away a caller that wants something else");
            _ = worker.abort(from);
        }
        Ok(is_expected.then_some(from))
    })
}

#[cfg(test)]
impl Link {
    /// A client on this driver, whose server runs on a thread.
    pub fn served_by(driver: Driver, serve: impl FnOnce(Self) + Send + 'static) -> Self {
        let setup = Setup { builder: Worker::builder().driver(driver), gpu: None };
        let [client, server] = [(); 2].map(|()| setup.open().unwrap());
        let address = server.worker.address();
        std::thread::spawn(move || serve(Self::accept(server, "test", || true).unwrap()));
        Self::dial(client, address, "test").unwrap()
    }
}
