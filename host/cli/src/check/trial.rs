//! The client's side of one check: a fresh region at each end, and ways to compare them.

use super::server::{CheckRequest, LENGTH, PART_BYTES, RegionKind, digest};
use crate::ends::{Link, PATIENCE};
use crate::pattern::pattern;
use anyhow::{Result, bail};
use std::time::Duration;
use tidewire::{BatchId, BatchOptions, Descriptor, Failure, Region, RemoteId, Task};

/// How long late writes are given to land.
const GRACE: Duration = Duration::from_millis(100);

/// A guarantee has been broken. The dialogue is unharmed, so other checks can still run.
#[derive(Debug, PartialEq, Eq)]
pub struct Violation(pub String);

impl std::fmt::Display for Violation {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Violation {}

/// Ends the check with a [`Violation`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($text:tt)+) => {
        anyhow::ensure!($condition, $crate::check::trial::Violation(format!($($text)+)))
    };
}
pub(super) use require;

pub struct Trial<'a> {
    pub link: &'a mut Link,
    pub local: Region,
    pub remote: RemoteId,
    pub descriptor: Descriptor,
}

impl<'a> Trial<'a> {
    pub fn begin(link: &'a mut Link, kind: RegionKind) -> Result<Self> {
        let descriptor = link.ask::<String>(&CheckRequest::Expose(kind))?.parse()?;
        let (remote, options) =
            (link.worker.import(link.endpoint, &descriptor)?, kind.options(link));
        Ok(Self { local: link.allocate(LENGTH as usize, options)?, link, remote, descriptor })
    }

    /// Gives the local region a pattern, and returns it.
    pub fn fill_here(&self, seed: u64) -> Result<Vec<u8>> {
        let bytes = pattern(seed, LENGTH);
        Ok(self.local.write(0, &bytes).map(|()| bytes)?)
    }

    /// The same for the server's.
    pub fn fill_there(&mut self, seed: u64) -> Result<Vec<u8>> {
        self.link.ask(&CheckRequest::Fill(seed)).map(|()| pattern(seed, LENGTH))
    }

    pub fn expect_here(&self, expected: &[u8], moment: &str) -> Result<()> {
        let bytes = self.local.to_vec()?;
        if bytes == expected {
            return Ok(());
        }
        let at = bytes.iter().zip(expected).take_while(|(left, right)| left == right).count();
        bail!(Violation(format!("{moment}, this side's memory is wrong at byte {at}")))
    }

    /// Has the server's CPU read its memory, so that a fault in gets cannot hide one in puts.
    pub fn expect_there(&mut self, expected: &[u8], moment: &str) -> Result<()> {
        self.link.send(&CheckRequest::Digest)?;
        self.expect_digest(expected, moment)
    }

    /// Like [`expect_there`](Self::expect_there), after a pause.
    pub fn expect_to_stay(&mut self, expected: &[u8], moment: &str) -> Result<()> {
        _ = self.link.worker.wait_until(GRACE, |_| Ok(None::<()>));
        self.expect_there(expected, moment)
    }

    /// Takes a digest that has been asked for.
    pub fn expect_digest(&mut self, expected: &[u8], moment: &str) -> Result<()> {
        let (theirs, ours) = (self.link.receive::<Vec<u64>>()?, digest(expected));
        let part = theirs.iter().zip(&ours).take_while(|(left, right)| left == right).count();
        let (from, to) = (part * PART_BYTES, (part + 1) * PART_BYTES);
        require!(theirs == ours, "{moment}, the peer's memory is wrong within bytes {from}..{to}");
        Ok(())
    }

    pub fn wait_batch(&mut self, batch: BatchId) -> Result<Result<(), Failure>> {
        Ok(self
            .link
            .worker
            .wait_until(PATIENCE, |worker| Ok(worker.batch_status(batch)?.result))?)
    }

    /// Runs one task to its end.
    pub fn transfer(&mut self, task: Task, options: BatchOptions) -> Result<()> {
        let batch = self.link.worker.submit_batch(self.link.endpoint, &[task], &options)?;
        self.wait_batch(batch)??;
        Ok(self.link.worker.free_batch(batch)?)
    }
}

impl Drop for Trial<'_> {
    /// After a failure either may be refused, and then goes with the worker.
    fn drop(&mut self) {
        _ = self.link.worker.release(self.remote);
        _ = self.link.worker.deregister(&self.local);
    }
}
