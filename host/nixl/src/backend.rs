//! The C++ object that NIXL calls: a `nixlBackendEngine` with an [`Agent`] behind it.
//!
//! A C++ method is a C function that takes the object first, and a reference is a pointer.

use crate::agent::Agent;
use crate::cxx::{Map, String, Vector};
use crate::error::{BackendError, Result, guard};
use crate::layout::{
    BackendEngine, BlobDesc, DRAM, DescList, Id, InitParams, METHODS, MemoryKind, MetaDesc,
    Operation, Options, Plugin, READ, Status, VRAM,
};
use crate::metadata::read_address;
use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

const NAME: &CStr = c"TIDEWIRE";

pub static PLUGIN: Plugin =
    Plugin { api_version: 1, create, destroy, name, version, parameters, memory_kinds };

#[repr(C)]
struct Backend {
    /// The C++ base class. NIXL locks a mutex in it, so it changes behind a shared reference.
    base: UnsafeCell<BackendEngine>,
    agent: Agent,
}

#[repr(C)]
struct Vtable {
    /// The offset of the whole object, and its type's information, for which NIXL never asks.
    head: [usize; 2],
    destructors: [*const c_void; 2],
    methods: [*const c_void; METHODS.len()],
}

// SAFETY: it holds only the addresses of functions.
unsafe impl Sync for Vtable {}

macro_rules! addresses {
    ($($function:ident)*) => { [$($function as *const c_void),*] };
}

static VTABLE: Vtable = Vtable {
    head: [0; 2],
    destructors: addresses!(destruct destroy),
    methods: addresses!(
        is_supported is_supported is_supported supported_kinds
        register deregister connect disconnect unload
        prepare post check release
        is_not_supported is_not_supported release_view
        public_data connection_info load_connection_info load_remote load_local
        take_notifications notify
        is_not_supported is_not_supported
    ),
};

extern "C" fn name() -> *const c_char {
    NAME.as_ptr()
}

extern "C" fn version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

extern "C" fn parameters() -> Map {
    Map::empty()
}

extern "C" fn memory_kinds() -> Vector<MemoryKind> {
    Vector::new(vec![DRAM, VRAM])
}

extern "C" fn create(start: &InitParams) -> *mut BackendEngine {
    let agent = guard("start", || {
        // Under another name, the parameters are meant for that backend.
        let is_ours = start.backend.bytes() == NAME.to_bytes();
        // SAFETY: the pointer is null, or that of a map which outlasts the call.
        let pairs = unsafe { start.parameters.as_ref() }
            .filter(|_| is_ours)
            .into_iter()
            .flat_map(Map::pairs);
        let text = |bytes| {
            str::from_utf8(bytes)
                .map_err(|_| BackendError::Invalid("a parameter is not UTF-8".into()))
        };
        let settings = pairs.map(|(name, value)| Ok((text(name)?, text(value)?)));
        Agent::new(start.agent.bytes(), settings.collect::<Result<Vec<_>>>()?)
    });
    let Ok(agent) = agent else { return std::ptr::null_mut() };
    let base = BackendEngine {
        vtable: (&raw const VTABLE.destructors).cast(),
        backend: String::new(start.backend.bytes()),
        parameters: Map::empty(),
        rest: [0; _],
    };
    Box::into_raw(Box::new(Backend { base: UnsafeCell::new(base), agent })).cast()
}

/// The destructor that leaves the object's own room alone.
unsafe extern "C" fn destruct(backend: *mut BackendEngine) {
    // SAFETY: `create` has made it, and NIXL destroys it once.
    let Backend { base, agent } = unsafe { backend.cast::<Backend>().read() };
    let BackendEngine { backend, parameters, .. } = base.into_inner();
    backend.destroy();
    parameters.destroy();
    status("end", || {
        drop(agent);
        Ok(())
    });
}

unsafe extern "C" fn destroy(backend: *mut BackendEngine) {
    // SAFETY: `create` has boxed the object, and NIXL destroys it once. `destruct` takes the box's contents.
    unsafe {
        destruct(backend);
        drop(Box::from_raw(backend.cast::<MaybeUninit<Backend>>()));
    }
}

fn status(action: &str, call: impl FnOnce() -> Result<()>) -> Status {
    progress(action, || call().map(|()| Status::Success))
}

fn progress(action: &str, call: impl FnOnce() -> Result<Status>) -> Status {
    guard(action, call).unwrap_or_else(|status| status)
}

/// Where a call leaves the id of what it has made.
type IdOut = MaybeUninit<Id>;

fn with_id_out(action: &str, made: &mut IdOut, call: impl FnOnce() -> Result<Id>) -> Status {
    status(action, || call().map(|id| _ = made.write(id)))
}

/// Answers whether it supports remote agents, the local agent, and notifications.
extern "C" fn is_supported(_: &Backend) -> bool {
    true
}

/// Stands for the methods for memory views, queries of storage and estimates. It reads none of their arguments.
extern "C" fn is_not_supported(_: &Backend) -> Status {
    Status::NotSupported
}

extern "C" fn release_view(_: &Backend) {}

extern "C" fn supported_kinds(_: &Backend) -> Vector<MemoryKind> {
    memory_kinds()
}

unsafe extern "C" fn register(
    this: &Backend,
    memory: &BlobDesc,
    kind: &MemoryKind,
    made: &mut IdOut,
) -> Status {
    // SAFETY: NIXL's caller keeps the memory until it has deregistered it.
    with_id_out("register memory", made, || unsafe { this.agent.register(*kind, memory.range) })
}

extern "C" fn deregister(this: &Backend, region: Id) -> Status {
    status("deregister memory", || this.agent.deregister(region))
}

extern "C" fn connect(this: &Backend, agent: &String) -> Status {
    status("connect", || this.agent.connections.check(agent.bytes()))
}

extern "C" fn disconnect(this: &Backend, agent: &String) -> Status {
    status("disconnect", || {
        this.agent.connections.remove(agent.bytes());
        Ok(())
    })
}

extern "C" fn unload(this: &Backend, region: Id) -> Status {
    status("unload metadata", || {
        this.agent.forget(region);
        Ok(())
    })
}

extern "C" fn prepare(
    this: &Backend,
    operation: &Operation,
    ours: &DescList<MetaDesc>,
    theirs: &DescList<MetaDesc>,
    agent: &String,
    made: &mut IdOut,
) -> Status {
    with_id_out("prepare a transfer", made, || {
        this.agent.prepare(
            *operation == READ,
            ours.items.items(),
            theirs.items.items(),
            agent.bytes(),
        )
    })
}

/// The first four arguments repeat those of `prepare`.
extern "C" fn post(
    this: &Backend,
    _: &Operation,
    _: &DescList<MetaDesc>,
    _: &DescList<MetaDesc>,
    _: &String,
    request: &Id,
    options: Option<&Options>,
) -> Status {
    let notification = options.filter(|it| it.has_notification).map(|it| it.notification.bytes());
    progress("post a transfer", || this.agent.post(*request, notification))
}

extern "C" fn check(this: &Backend, request: Id) -> Status {
    progress("finish a transfer", || this.agent.check(request))
}

extern "C" fn release(this: &Backend, request: Id) -> Status {
    status("release a request", || this.agent.release(request))
}

extern "C" fn public_data(this: &Backend, region: Id, data: &mut String) -> Status {
    status("describe memory", || this.agent.describe(region).map(|it| data.assign(it.as_bytes())))
}

extern "C" fn connection_info(this: &Backend, info: &mut String) -> Status {
    status("give its address", || {
        info.assign(this.agent.address().to_string().as_bytes());
        Ok(())
    })
}

extern "C" fn load_connection_info(this: &Backend, agent: &String, info: &String) -> Status {
    status("load an agent", || {
        this.agent.connections.add(agent.bytes(), read_address(info.bytes())?)
    })
}

extern "C" fn load_remote(
    this: &Backend,
    memory: &BlobDesc,
    _: &MemoryKind,
    agent: &String,
    made: &mut IdOut,
) -> Status {
    with_id_out("load an agent's memory", made, || {
        this.agent.import(agent.bytes(), memory.range, memory.metadata.bytes().into())
    })
}

extern "C" fn load_local(_: &Backend, region: Id, made: &mut IdOut) -> Status {
    made.write(region);
    Status::Success
}

extern "C" fn take_notifications(this: &Backend, list: &mut Vector<[String; 2]>) -> Status {
    status("take notifications", || {
        let mut taken = Vec::new();
        this.agent
            .take_notifications(|agent, message| taken.push([agent, message].map(String::new)));
        list.fill(taken);
        Ok(())
    })
}

extern "C" fn notify(this: &Backend, agent: &String, message: &String) -> Status {
    status("send a notification", || this.agent.notify(agent.bytes(), message.bytes()))
}
