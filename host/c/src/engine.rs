//! Starting and ending an engine.

use crate::arguments::{Buffer, Growable, items, optional_text, out, read, text};
use crate::batch::BATCHES;
use crate::code::tidewire_code_t;
use crate::directory::Directory;
use crate::error::{Fault, Result, call};
use crate::peer::{Import, PEERS, REMOTES, tidewire_peer_t};
use crate::region::REGIONS;
use crate::request::REQUESTS;
use crate::table::{Kind, Object, Table};
use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use tidewire::{Builder, Engine, Limits, Peer, Region};

pub(crate) static ENGINES: Table<Entry> = Table::new();

impl Object for Entry {
    const KIND: Kind = Kind::Engine;
}

pub(crate) struct Entry {
    pub engine: Engine,
    pub peers: Directory<Peer>,
    pub regions: Directory<Region>,
    pub remotes: Directory<Import>,
}

impl Entry {
    const fn new(engine: Engine) -> Self {
        Self {
            engine,
            peers: Directory::new(&PEERS),
            regions: Directory::new(&REGIONS),
            remotes: Directory::new(&REMOTES),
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

/// The sizes of each progress thread's tables, which never grow.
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
    /// Unread notifications of each peer: a power of two.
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
    /// Where to take connections, as `IP:PORT`. By default a free port of 127.0.0.1.
    pub listen: *const c_char,
    /// The IP address to put in the engine's address.
    pub advertise: *const c_char,
    /// Further addresses that lead to the listener, each as `IP:PORT`.
    pub alternatives: *const *const c_char,
    /// How many.
    pub alternative_count: usize,
    /// A secret that peers must share. Empty text is none.
    pub token: *const c_char,
    /// Settings, which are applied in order.
    pub settings: *const tidewire_setting_t,
    /// How many.
    pub setting_count: usize,
    /// The sizes of tables.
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

impl tidewire_limits_t {
    fn limits(&self) -> Limits {
        let mut limits = Limits::DEFAULT;
        let fields = [
            (&mut limits.requests, self.requests),
            (&mut limits.endpoints, self.endpoints),
            (&mut limits.lanes, self.lanes),
            (&mut limits.regions, self.regions),
            (&mut limits.remotes, self.remotes),
            (&mut limits.lane_depth, self.lane_depth),
            (&mut limits.window, self.window),
            (&mut limits.notifications, self.notifications),
            (&mut limits.batches, self.batches),
            (&mut limits.tasks, self.tasks),
            (&mut limits.slices, self.slices),
        ];
        fields.into_iter().filter(|(_, given)| *given != 0).for_each(|(to, given)| *to = given);
        limits
    }
}

impl tidewire_engine_options_t {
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
            for &address in items(self.alternatives, self.alternative_count, "alternatives")? {
                let address = text(address, "alternatives")?;
                builder = builder.alternative(socket(address, "alternatives")?);
            }
            if let Some(address) = optional_text(self.listen, "listen")? {
                builder = builder.listen(socket(address, "listen")?);
            }
            if let Some(ip) = optional_text(self.advertise, "advertise")? {
                builder = builder.advertise(parse::<IpAddr>(ip, "advertise", "an IP address")?);
            }
            if let Some(token) = optional_text(self.token, "token")? {
                builder = builder.token(token);
            }
            builder = builder.limits(read(self.limits, "limits")?.limits());
        }
        if self.rail_bytes_max != 0 {
            builder = builder.rail_bytes_max(self.rail_bytes_max);
        }
        if self.task_bytes_max != 0 {
            builder = builder.task_bytes_max(self.task_bytes_max);
        }
        if self.retries_max != 0 {
            builder = builder.retries_max(byte(self.retries_max, "retries_max")?);
        }
        if self.version_max != 0 {
            builder = builder.version_max(byte(self.version_max, "version_max")?);
        }
        Ok(builder)
    }
}

fn parse<T: FromStr>(text: &str, name: &'static str, accepts: &'static str) -> Result<T> {
    text.trim().parse().map_err(|_| Fault::Address(name, tidewire::quote(text), accepts))
}

fn socket(text: &str, name: &'static str) -> Result<SocketAddr> {
    parse(text, name, "IP:PORT")
}

fn byte(value: u32, name: &'static str) -> Result<u8> {
    value.try_into().map_err(|_| Fault::Value(name, value.into()))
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
        handle.id = ENGINES.insert(0, Entry::new(engine))?;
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
        Ok(ENGINES.remove(owner, |Entry { engine, .. }| {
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
        let buffer = unsafe { Buffer::new(buffer.cast(), capacity, length) }?;
        Ok(buffer.give_text(ENGINES.get(engine.id)?.engine.address())?)
    })
}
