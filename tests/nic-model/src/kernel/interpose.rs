//! The libc functions that the preloaded library replaces. Calls that don't concern a fake device
//! go straight to the kernel.
//!
//! `open` and `ioctl` are variadic in C. On Linux, on x86-64 and AArch64, integer and pointer
//! arguments travel the same way in a fixed list.
//!
//! Each function has the safety contract of its libc namesake.

use std::ffi::{CStr, c_char, c_int, c_long, c_uint, c_ulong, c_void};
use std::fs::File;
use std::{ptr, thread};

use super::abi::code;
use super::command::Command;
use super::is_slow;
use super::{Answer, Errno, counter_files, descriptors, execute, methods, queue_pairs};
use crate::command_gate;
use crate::objects::events::EventQueue;
use crate::objects::{Context, ContextId, Fabric};
use crate::runtime::with_fabric;
use crate::settings::settings;

/// The file that stands in for a device's, since libibverbs insists on a character device.
const STAND_IN: &CStr = c"/dev/null";
const NETLINK_RDMA: c_int = 20;

/// Without RDMA netlink, libibverbs looks for devices under `SYSFS_PATH`.
#[unsafe(no_mangle)]
extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    if domain == libc::AF_NETLINK && protocol == NETLINK_RDMA {
        return finish(Err(Errno(libc::EPROTONOSUPPORT))) as c_int;
    }
    // SAFETY: the call takes only integers.
    unsafe { libc::syscall(libc::SYS_socket, domain, kind, protocol) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stat(path: *const c_char, status: *mut libc::stat) -> c_int {
    // SAFETY: the caller passes a C string and room for the status.
    unsafe {
        let path = if device_at(path).is_some() { STAND_IN.as_ptr() } else { path };
        libc::fstatat(libc::AT_FDCWD, path, status, 0)
    }
}

/// What libraries built against glibc before 2.33 call for `stat`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __xstat(_version: c_int, path: *const c_char, out: *mut libc::stat) -> c_int {
    // SAFETY: the contract is that of `stat`.
    unsafe { stat(path, out) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the caller passes a C string.
    match unsafe { device_at(path) } {
        Some(device) => finish(open_context(device).map(c_long::from)) as c_int,
        // SAFETY: these are the caller's arguments, and `mode` is read only if the flags need it.
        None => unsafe { libc::openat(libc::AT_FDCWD, path, flags, mode) },
    }
}

/// What Rust's standard library calls, and libibverbs does not.
#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    if !path.is_null() && flags & libc::O_ACCMODE == libc::O_RDONLY {
        // SAFETY: the caller passes a C string.
        counter_files::refresh(unsafe { CStr::from_ptr(path) });
    }
    // SAFETY: these are the caller's arguments, and `mode` is read only if the flags need it.
    unsafe { libc::openat(libc::AT_FDCWD, path, flags, mode) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close(descriptor: c_int) -> c_int {
    if descriptors::is_claimed(descriptor) {
        descriptors::release(descriptor);
        with_fabric(|fabric| {
            if fabric.channels.remove(&descriptor).is_none() {
                fabric.close_context(descriptor);
            }
        });
    }
    // SAFETY: the caller owns the descriptor.
    unsafe { libc::syscall(libc::SYS_close, descriptor) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(descriptor: c_int, buffer: *const c_void, bytes: usize) -> isize {
    if !descriptors::is_claimed(descriptor) {
        // SAFETY: these are the caller's arguments.
        return unsafe { libc::syscall(libc::SYS_write, descriptor, buffer, bytes) as isize };
    }
    // SAFETY: only libibverbs writes to a device file, and it writes whole commands.
    let command = unsafe { Command::read(buffer.expose_provenance() as u64, bytes) };
    if command.as_ref().is_ok_and(is_slow) {
        command_gate::pass();
    }
    if let Some(command) = command.as_ref().ok().filter(|it| it.code() == code::MODIFY_QUEUE_PAIR) {
        // Only the caller waits: the lock is free meanwhile.
        thread::sleep(with_fabric(|fabric| queue_pairs::modification_delay(fabric, command)));
    }
    on_context(descriptor, |fabric| {
        execute(fabric, descriptor, &command?).map(|()| bytes as c_long)
    }) as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(descriptor: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    if request != methods::REQUEST || !descriptors::is_claimed(descriptor) {
        // SAFETY: these are the caller's arguments.
        return unsafe { libc::syscall(libc::SYS_ioctl, descriptor, request, argument) as c_int };
    }
    on_context(descriptor, |fabric| {
        // SAFETY: the argument of this request is a method call.
        let call = unsafe { methods::Call::read(argument.expose_provenance() as u64) };
        methods::invoke(fabric, descriptor, &call).map(|()| 0)
    }) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    address: *mut c_void,
    bytes: usize,
    protection: c_int,
    flags: c_int,
    descriptor: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    let mapped = if flags & libc::MAP_ANONYMOUS == 0 && descriptors::is_claimed(descriptor) {
        on_context(descriptor, |fabric| {
            methods::map_page(fabric, descriptor, offset as u64).map(|address| address as c_long)
        })
    } else {
        let [protection, flags, descriptor] = [protection, flags, descriptor].map(c_long::from);
        // SAFETY: these are the caller's arguments.
        unsafe {
            libc::syscall(libc::SYS_mmap, address, bytes, protection, flags, descriptor, offset)
        }
    };
    ptr::with_exposed_provenance_mut(mapped as usize)
}

/// The fake device whose file has this path.
///
/// # Safety
///
/// `path` must be null or a C string.
unsafe fn device_at(path: *const c_char) -> Option<usize> {
    if path.is_null() {
        return None;
    }
    // SAFETY: the caller vouches for the string.
    let path = unsafe { CStr::from_ptr(path) }.to_str().ok()?;
    let device = path.strip_prefix("/dev/infiniband/uverbs")?.parse().ok()?;
    (device < settings().devices).then_some(device)
}

fn open_context(device: usize) -> Answer<ContextId> {
    let file = File::options().read(true).write(true).open(&*STAND_IN.to_string_lossy())?;
    let (events, events_reader) = EventQueue::for_async_events()?;
    let id = descriptors::claim(file.into())?;
    let context = Context { device, events, events_reader: Some(events_reader), is_removed: false };
    with_fabric(|fabric| fabric.contexts.insert(id, context));
    Ok(id)
}

fn on_context(descriptor: c_int, call: impl FnOnce(&mut Fabric) -> Answer<c_long>) -> c_long {
    finish(with_fabric(|fabric| {
        if fabric.contexts.contains_key(&descriptor) {
            call(fabric)
        } else {
            Err(Errno(libc::EINVAL))
        }
    }))
}

/// Reports an answer as libc does.
fn finish(answer: Answer<c_long>) -> c_long {
    answer.unwrap_or_else(|Errno(errno)| {
        // SAFETY: this is the calling thread's own errno.
        unsafe { *libc::__errno_location() = errno };
        -1
    })
}
