//! Making regions of host memory, and of memory behind copy hooks.

use crate::arguments::{Growable, choose, flags, out, read, read_required, span};
use crate::code::tidewire_code_t;
use crate::engine::{ENGINES, tidewire_engine_t};
use crate::error::{CallError, Result, call};
use crate::region::{REGIONS, rights, tidewire_region_t};
use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::sync::{Arc, OnceLock};
use tidewire::{Atomics, CopyHooks, Engine, Pinning, Region, RegionOptions};

/// Pin the region, or use bounce buffers if the locked-memory limit or a removed NIC prevents that.
pub const TIDEWIRE_PINNING_AUTO: u32 = 0;
/// Pin it, or fail.
pub const TIDEWIRE_PINNING_ALWAYS: u32 = 1;
/// Do not pin it, and let no peer map it.
pub const TIDEWIRE_PINNING_NEVER: u32 = 2;

/// The device does the region's atomics if the engine has only RDMA rails, and else the CPU.
pub const TIDEWIRE_ATOMICS_AUTO: u32 = 0;
/// The owner's CPU does them.
pub const TIDEWIRE_ATOMICS_CPU: u32 = 1;
/// The device of the first RDMA rail does them, if it can.
pub const TIDEWIRE_ATOMICS_DEVICE: u32 = 2;

/// Lets no peer map the region, so that any can be revoked.
pub const TIDEWIRE_REGION_REVOCABLE: u32 = 1;
/// Lets a NIC's writes to it land in any order. Fences hold all the same.
pub const TIDEWIRE_REGION_RELAXED_ORDERING: u32 = 2;
/// Forbids relaxed ordering, also where it is the default.
pub const TIDEWIRE_REGION_STRICT_ORDERING: u32 = 4;
/// Has nothing write it, so that it may be memory which cannot be written. A get into it,
/// `tidewire_region_write` and any right but `TIDEWIRE_RIGHT_READ` give `TIDEWIRE_ERROR_READ_ONLY`.
pub const TIDEWIRE_REGION_READ_ONLY: u32 = 8;

/// How a region is registered.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_region_options_t {
    /// The size of this struct.
    pub size: usize,
    /// Any of the `TIDEWIRE_RIGHT_` bits. Local work needs none.
    pub rights: u32,
    /// One of `TIDEWIRE_PINNING_`.
    pub pinning: u32,
    /// One of `TIDEWIRE_ATOMICS_`.
    pub atomics: u32,
    /// Any of the `TIDEWIRE_REGION_` bits.
    pub flags: u32,
    /// Is called once, on any thread, when nothing uses the caller's memory any more. It is not
    /// called if registering fails, and cannot be given to `tidewire_allocate`.
    pub release: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// What `release` and copy hooks are given.
    pub context: *mut c_void,
}

/// Copies to and from memory that the CPU cannot address. Each returns 0 when its copy is complete,
/// or else an `errno` value. They run on any thread, also at once, and must not call the library.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_copy_hooks_t {
    /// The size of this struct.
    pub size: usize,
    /// Copies bytes out of the region.
    pub read: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            offset: u64,
            into: *mut c_void,
            length: usize,
        ) -> c_int,
    >,
    /// Copies bytes into it.
    pub write: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            offset: u64,
            from: *const c_void,
            length: usize,
        ) -> c_int,
    >,
}

// SAFETY: it begins with its size, and has only numbers and pointers that may be null.
unsafe impl Growable for tidewire_region_options_t {}
// SAFETY: it begins with its size, and has only pointers that may be null.
unsafe impl Growable for tidewire_copy_hooks_t {}

impl tidewire_region_options_t {
    fn options(&self) -> Result<RegionOptions> {
        let (relaxed, strict) = (TIDEWIRE_REGION_RELAXED_ORDERING, TIDEWIRE_REGION_STRICT_ORDERING);
        let known = TIDEWIRE_REGION_REVOCABLE | relaxed | strict | TIDEWIRE_REGION_READ_ONLY;
        let has = flags(self.flags, known, "flags")?;
        let pinnings = [Pinning::Auto, Pinning::Always, Pinning::Never];
        let atomics = [Atomics::Auto, Atomics::Cpu, Atomics::Device];
        let options = RegionOptions::new(rights(self.rights)?)
            .pinning(choose(&pinnings, self.pinning, "pinning")?)
            .atomics(choose(&atomics, self.atomics, "atomics")?);
        let options = if has(TIDEWIRE_REGION_REVOCABLE) { options.revocable() } else { options };
        let options = if has(TIDEWIRE_REGION_READ_ONLY) { options.read_only() } else { options };
        match (has(relaxed), has(strict)) {
            (false, false) => Ok(options),
            (true, true) => Err(CallError::Value("flags", self.flags.into())),
            (is_relaxed, _) => Ok(options.relaxed_ordering(is_relaxed)),
        }
    }
}

/// Stands for the caller's memory, and releases it when it is dropped.
pub(crate) struct MemoryGuard {
    given: tidewire_region_options_t,
    is_registered: OnceLock<()>,
}

// SAFETY: the header says that callbacks get their context on any thread.
unsafe impl Send for MemoryGuard {}
// SAFETY: the header says that callbacks may run on several threads at once.
unsafe impl Sync for MemoryGuard {}

impl Drop for MemoryGuard {
    fn drop(&mut self) {
        if let (Some(release), Some(())) = (self.given.release, self.is_registered.get()) {
            // SAFETY: the caller gave the two for this one call.
            unsafe { release(self.given.context) }
        }
    }
}

pub(crate) struct Hooks {
    read: unsafe extern "C" fn(*mut c_void, u64, *mut c_void, usize) -> c_int,
    write: unsafe extern "C" fn(*mut c_void, u64, *const c_void, usize) -> c_int,
    owner: Arc<MemoryGuard>,
}

impl Hooks {
    /// # Safety
    ///
    /// `hooks` keeps the crate's contract.
    pub unsafe fn new(
        hooks: *const tidewire_copy_hooks_t,
        owner: Arc<MemoryGuard>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let hooks = unsafe { read_required(hooks, "hooks") }?;
        let read = hooks.read.ok_or(CallError::Null("hooks->read"))?;
        Ok(Self { read, write: hooks.write.ok_or(CallError::Null("hooks->write"))?, owner })
    }
}

impl CopyHooks for Hooks {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let context = self.owner.given.context;
        // SAFETY: the context lasts until the owner is dropped, and the hook stays within `into`.
        errno(unsafe { (self.read)(context, offset, into.as_mut_ptr().cast(), into.len()) })
    }

    fn write(&self, offset: u64, from: &[u8]) -> io::Result<()> {
        let context = self.owner.given.context;
        // SAFETY: the context lasts until the owner is dropped, and the hook stays within `from`.
        errno(unsafe { (self.write)(context, offset, from.as_ptr().cast(), from.len()) })
    }
}

fn errno(value: c_int) -> io::Result<()> {
    if value == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(value)) }
}

/// The body of each call that makes a region.
///
/// # Safety
///
/// `options` keeps the crate's contract.
pub(crate) unsafe fn add(
    engine: tidewire_engine_t,
    options: *const tidewire_region_options_t,
    region: Option<&mut MaybeUninit<tidewire_region_t>>,
    make: impl FnOnce(&Engine, Arc<MemoryGuard>, RegionOptions) -> Result<Region>,
) -> tidewire_code_t {
    call(|| {
        let handle = out(region, "region")?;
        // SAFETY: the caller's promise.
        let given = unsafe { read(options, "options") }?;
        let owner = Arc::new(MemoryGuard { given, is_registered: OnceLock::new() });
        let entry = ENGINES.get(engine.id)?;
        let region = make(&entry.engine, Arc::clone(&owner), given.options()?)?;
        handle.id =
            entry.regions.enter(region.all().region, || REGIONS.insert(engine.id, region))?;
        _ = owner.is_registered.set(());
        Ok(())
    })
}

/// Makes a region of zeros that starts on a page. Peers on this machine can map it, which is fastest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_allocate(
    engine: tidewire_engine_t,
    length: usize,
    options: *const tidewire_region_options_t,
    region: Option<&mut MaybeUninit<tidewire_region_t>>,
) -> tidewire_code_t {
    let make = |engine: &Engine, owner: Arc<MemoryGuard>, options| match owner.given.release {
        None => Ok(engine.allocate(length, options)?),
        Some(_) => Err(tidewire::Refusal::Invalid("allocated memory takes no `release`").into()),
    };
    // SAFETY: the crate's contract.
    unsafe { add(engine, options, region, make) }
}

/// Makes the caller's memory a region. It must stay readable, and writable unless it is read-only,
/// until `release` is called, or else until `tidewire_deregister` or `tidewire_engine_free` has
/// succeeded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_register(
    engine: tidewire_engine_t,
    memory: *mut c_void,
    length: usize,
    options: *const tidewire_region_options_t,
    region: Option<&mut MaybeUninit<tidewire_region_t>>,
) -> tidewire_code_t {
    // SAFETY: the crate's contract, and the promise above.
    unsafe {
        add(engine, options, region, |engine, owner, options| {
            Ok(engine.register(span(memory.cast(), length, "memory")?, owner, options)?)
        })
    }
}

/// Makes a region of memory that only `hooks` can copy. It is never pinned or mapped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_register_hooks(
    engine: tidewire_engine_t,
    hooks: *const tidewire_copy_hooks_t,
    length: u64,
    options: *const tidewire_region_options_t,
    region: Option<&mut MaybeUninit<tidewire_region_t>>,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    unsafe {
        add(engine, options, region, |engine, owner, options| {
            Ok(engine.register_hooks(Hooks::new(hooks, owner)?, length, options)?)
        })
    }
}
