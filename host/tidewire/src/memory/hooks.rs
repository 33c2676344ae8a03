//! Memory that only the application knows how to copy.

use crate::Atomic;
use crate::base::lock;
use std::io;
use std::sync::Mutex;
use tidewire_core::memory::Fault;

const RELAY_BYTES: usize = 64 << 10;

/// Copies to and from memory that the CPU cannot address, such as a device's.
///
/// Hooks run on the thread that makes progress, and on any that reads or writes the
/// [`Region`](crate::Region). Ranges are in bounds. A hook returns when its copy is complete, and
/// must not call a worker.
pub trait CopyHooks: Send + Sync + 'static {
    /// Copies the bytes at `offset` into `into`.
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;

    /// Copies `from` to `offset`.
    fn write(&self, offset: u64, from: &[u8]) -> io::Result<()>;
}

pub(super) struct Hooked {
    /// `None` for device memory that only a NIC can reach, of which every copy fails.
    hooks: Option<Box<dyn CopyHooks>>,
    length: u64,
    /// Whether transfers go through stages, and leave the hooks to the application's own copies.
    pub is_staged: bool,
    /// Hooks get plain slices, so they are never shown a bounce buffer, which peers can write.
    relay: Mutex<Box<[u8]>>,
    atomics: Mutex<()>,
}

impl Hooked {
    pub fn new(hooks: Option<Box<dyn CopyHooks>>, length: u64, is_staged: bool) -> Self {
        let relay_bytes_max = if hooks.is_some() && !is_staged { RELAY_BYTES as u64 } else { 1 };
        let relay = vec![0; length.clamp(1, relay_bytes_max) as usize].into();
        Self { hooks, length, is_staged, relay: Mutex::new(relay), atomics: Mutex::new(()) }
    }

    pub const fn length(&self) -> u64 {
        self.length
    }

    pub const fn can_copy(&self) -> bool {
        self.hooks.is_some()
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.hooks_for(offset, into.len())?.read(offset, into)
    }

    pub fn write(&self, offset: u64, from: &[u8]) -> io::Result<()> {
        self.hooks_for(offset, from.len())?.write(offset, from)
    }

    pub fn apply(&self, offset: u64, atomic: Atomic) -> io::Result<u64> {
        let (_alone, mut word) = (lock(&self.atomics), [0; 8]);
        self.read(offset, &mut word)?;
        let old = u64::from_ne_bytes(word);
        self.write(offset, &atomic.applied_to(old).to_ne_bytes()).map(|()| old)
    }

    /// Lets `step` move `length` bytes part by part, given how many are done and a private buffer.
    pub fn relay(
        &self,
        length: u32,
        mut step: impl FnMut(u64, &mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (mut buffer, length) = (lock(&self.relay), length as usize);
        let part_bytes = buffer.len();
        (0..length)
            .step_by(part_bytes)
            .try_for_each(|done| step(done as u64, &mut buffer[..part_bytes.min(length - done)]))
    }

    fn hooks_for(&self, offset: u64, length: usize) -> io::Result<&dyn CopyHooks> {
        let hooks = self.hooks.as_deref().ok_or(io::ErrorKind::Unsupported)?;
        let is_inside = offset.checked_add(length as u64).is_some_and(|end| end <= self.length);
        if is_inside { Ok(hooks) } else { Err(io::ErrorKind::InvalidInput.into()) }
    }
}

/// Logs a hook's error, for which the core's `Fault` has no room.
pub(super) fn fault(error: io::Error) -> Fault {
    tracing::warn!(?error, "a copy hook failed");
    Fault
}
