//! Starting and ending an engine.

use crate::arguments::{Growable, OutputBuffer, items, optional_text, out, read, text};
use crate::batch::BATCHES;
use crate::code::tidewire_code_t;
use crate::error::{CallError, Result, call};
use crate::handle_index::HandleIndex;
use crate::peer::{Import, PEERS, REMOTES, tidewire_peer_t};
use crate::region::REGIONS;
use crate::request::REQUESTS;
use crate::table::{HandleKind, HandleObject, Table};
use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use tidewire::{Builder, Engine, Peer, Region};

pub(crate) static ENGINES: Table<EngineEntry> = Table::new();

impl HandleObject for EngineEntry {
    const KIND: HandleKind = HandleKind::Engine;
}

pub(crate) struct EngineEntry {
    pub engine: Engine,
    pub peers: HandleIndex<Peer>,
    pub regions: HandleIndex<Region>,
    pub remotes: HandleIndex<Import>,
}

impl EngineEntry {
    const fn new(engine: Engine) -> Self {
        Self {
            engine,
            peers: HandleIndex::new(&PEERS),
            regions: HandleIndex::new(&REGIONS),
            remotes: HandleIndex::new(&REMOTES),
        }
    }
}

/// A `timeout_us` that never runs out. One of 0 looks once.
pub const TIDEWIRE_FOREVER: u64 = u64::MAX;
/// Room for any address as text.
pub const TIDEWIRE_ADDRESS_BYTES_MAX: usize = 128;

/// An engine, which makes progress on threads of its own.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tidewire_engine_t {
    /// Opaque. 0 is null.
    pub id: u64,
}

/// A setting as text, such as `{"slice_size", "4MiB"}`.
#[repr(C)]
pub struct tidewire_setting_t {
    /// The name of its environment variable, without `TIDEWIRE_`, in any letter case.
    pub name: *const c_char,
    /// Its value.
    pub value: *const c_char,
}

/// The most that each progress thread's tables hold. They take memory only as they fill.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_limits_t {
    /// The size of this struct.
    pub size: usize,
    /// Requests.
    pub requests: usize,
    /// Peers.
    pub endpoints: usize,
    /// Lanes of all peers together.
    pub lanes: usize,
    /// Local regions.
    pub regions: usize,
    /// Peers' regions.
    pub remotes: usize,
    /// Unfinished units of work on each lane: a power of two.
    pub lane_depth: usize,
    /// Unacknowledged software pieces on each lane: a power of two.
    pub window: usize,
    /// KiB of notifications that are on their way from each peer: a power of two.
    pub notifications: usize,
    /// Batches that have not been freed.
    pub batches: usize,
    /// Their tasks.
    pub tasks: usize,
    /// Slices that are under way.
    pub slices: usize,
}

/// How an engine is set up. What is set here overrides the environment.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_engine_options_t {
    /// The size of this struct.
    pub size: usize,
    /// Progress threads: 1 to 16. By default 1.
    pub threads: usize,
    /// Where to take connections, as `HOST` or `HOST:PORT`. By default a free port of 127.0.0.1.
    pub listen: *const c_char,
    /// What to put in the engine's address, in the same form.
    pub advertise: *const c_char,
    /// Further addresses that lead to the listener, each in the same form.
    pub alternatives: *const *const c_char,
    /// The number of items in that array.
    pub alternative_count: usize,
    /// A secret that peers must share. Empty text is none.
    pub token: *const c_char,
    /// Settings, which are applied in order.
    pub settings: *const tidewire_setting_t,
    /// The number of items in that array.
    pub setting_count: usize,
    /// The bounds of tables.
    pub limits: *const tidewire_limits_t,
    /// The most bytes of slices that are posted on a rail.
    pub rail_bytes_max: u64,
    /// The most bytes of pending tasks.
    pub task_bytes_max: u64,
    /// How often the same work is tried again, for each lane.
    pub retries_max: u32,
    /// The newest protocol version to speak.
    pub version_max: u32,
}

// SAFETY: it begins with its size, and has only numbers.
unsafe impl Growable for tidewire_limits_t {}
// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_engine_options_t {}

/// The names and values of those of some fields that are not 0.
macro_rules! numbers {
    ($from:expr; $($field:ident)*) => {
        [$((stringify!($field), $from.$field.to_string())),*].into_iter().filter(|(_, number)| number != "0")
    };
}

impl tidewire_limits_t {
    fn apply(&self, builder: Builder) -> Result<Builder> {
        let mut given = numbers!(self; requests endpoints lanes regions remotes lane_depth window notifications batches tasks slices);
        Ok(given.try_fold(builder, |builder, (name, number)| {
            builder.set("limits", &format!("{name}={number}"))
        })?)
    }
}

impl tidewire_engine_options_t {
    /// Every field but `threads` stands for the setting of its name.
    ///
    /// # Safety
    ///
    /// Its pointers keep the crate's contract.
    unsafe fn builder(&self) -> Result<Builder> {
        let mut builder = Engine::builder();
        // SAFETY: the caller's promise.
        unsafe {
            for setting in items(self.settings, self.setting_count, "settings")? {
                builder =
                    builder.set(text(setting.name, "name")?, text(setting.value, "value")?)?;
            }
            let alternatives = items(self.alternatives, self.alternative_count, "alternatives")?;
            let alternatives = alternatives.iter().map(|&address| text(address, "alternatives"));
            let list = alternatives.collect::<Result<Vec<_>>>()?.join(",");
            if !list.is_empty() {
                builder = builder.set("alternatives", &list)?;
            }
            for (name, value) in
                [("listen", self.listen), ("advertise", self.advertise), ("token", self.token)]
            {
                if let Some(value) = optional_text(value, name)? {
                    builder = builder.set(name, value)?;
                }
            }
            builder = read(self.limits, "limits")?.apply(builder)?;
        }
        let mut given = numbers!(self; rail_bytes_max task_bytes_max retries_max version_max);
        Ok(given.try_fold(builder, |builder, (name, number)| builder.set(name, &number))?)
    }
}

/// The version of the library, such as `0.1.0`, as text that lasts for ever.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Opens the devices, starts to listen and starts the progress threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_engine_new(
    options: *const tidewire_engine_options_t,
    engine: Option<&mut MaybeUninit<tidewire_engine_t>>,
) -> tidewire_code_t {
    call(|| {
        let handle = out(engine, "engine")?;
        // SAFETY: the crate's contract.
        let options = unsafe { read(options, "options") }?;
        // SAFETY: the crate's contract.
        let engine = unsafe { options.builder() }?.build_engine(options.threads.max(1))?;
        handle.id = ENGINES.insert(0, EngineEntry::new(engine))?;
        Ok(())
    })
}

/// Closes every connection by force, ends all work and wakes all waiters. Handles stay valid, and
/// later work is refused.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_engine_shutdown(engine: tidewire_engine_t) -> tidewire_code_t {
    call(|| Ok(ENGINES.get(engine.id).map(|entry| entry.engine.shutdown())?))
}

/// Shuts an engine down, deregisters its regions, and frees it with every handle that came from it.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_engine_free(engine: tidewire_engine_t) -> tidewire_code_t {
    let owner = engine.id;
    call(|| {
        Ok(ENGINES.remove(owner, |EngineEntry { engine, .. }| {
            engine.shutdown();
            REQUESTS.remove_owned(owner, |_, _| ());
            BATCHES.remove_owned(owner, |_, _| ());
            PEERS.remove_owned(owner, |id, _| tidewire_peer_t { id }.free_dependents());
            // No work is left that could make this fail.
            REGIONS.remove_owned(owner, |_, region| _ = engine.deregister(region));
        })?)
    })
}

/// Gives the address at which peers can connect, as text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_engine_address(
    engine: tidewire_engine_t,
    buffer: *mut c_char,
    capacity: usize,
    length: Option<&mut MaybeUninit<usize>>,
) -> tidewire_code_t {
    call(|| {
        // SAFETY: the crate's contract.
        let buffer = unsafe { OutputBuffer::new(buffer.cast(), capacity, length) }?;
        Ok(buffer.give_text(ENGINES.get(engine.id)?.engine.address())?)
    })
}

/// Gives an engine's metrics as OpenMetrics text. They may be longer at the next call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_engine_metrics(
    engine: tidewire_engine_t,
    buffer: *mut c_char,
    capacity: usize,
    length: Option<&mut MaybeUninit<usize>>,
) -> tidewire_code_t {
    call(|| {
        // SAFETY: the crate's contract.
        let buffer = unsafe { OutputBuffer::new(buffer.cast(), capacity, length) }?;
        Ok(buffer.give_text(ENGINES.get(engine.id)?.engine.metrics())?)
    })
}

/// Lists the peers whose connections have not ended, whichever side called. `count` is set to their number, also
/// with `TIDEWIRE_ERROR_TOO_SMALL`. The handles are those that events give, and must be freed as those are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_engine_peers(
    engine: tidewire_engine_t,
    peers: *mut tidewire_peer_t,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> tidewire_code_t {
    call(|| {
        let (count, entry) = (out(count, "count")?, ENGINES.get(engine.id)?);
        let all = entry.engine.peers();
        *count = all.len();
        if all.len() > capacity {
            return Err(CallError::TooFew { needed: all.len(), capacity }.into());
        }
        for (index, peer) in all.into_iter().enumerate() {
            let place = NonNull::new(peers).ok_or(CallError::Null("peers"))?;
            let handle = tidewire_peer_t::of(&entry, peer.id(), || Some(peer))?;
            // SAFETY: by the crate's contract the array has `capacity` places.
            unsafe { place.add(index).write(handle) };
        }
        Ok(())
    })
}
