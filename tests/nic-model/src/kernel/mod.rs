//! The kernel's part: the device file, and the commands that libibverbs sends through it.
//!
//! The library tries `ioctl` first and falls back to `write`. The model answers by `write`
//! wherever the library can do so and loses nothing by it.

mod abi;
mod command;
mod counter_files;
mod descriptors;
mod firmware;
mod interpose;
mod methods;
mod neighbours;
mod pinning;
mod queries;
mod queue_pairs;
mod resources;
mod shared_receive_queues;
mod transition;

use std::ffi::c_int;
use std::io;

use self::abi::code;
use self::command::Command;
use crate::objects::{ContextId, Fabric};
use crate::report::trace;
use crate::settings::Refusable;

/// A failed system call.
struct Errno(c_int);

type Answer<T = ()> = Result<T, Errno>;

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

fn refuse(errno: c_int, why: &str) -> Errno {
    trace(format_args!("refused: {why}: {}", io::Error::from_raw_os_error(errno)));
    Errno(errno)
}

fn require(holds: bool, errno: c_int, why: &str) -> Answer {
    if holds { Ok(()) } else { Err(refuse(errno, why)) }
}

fn require_allowed(command: Refusable, device: usize) -> Answer {
    let errno = match command {
        Refusable::Open => libc::EACCES,
        Refusable::ReliableTransport
        | Refusable::DmaBuf
        | Refusable::StrictOrder
        | Refusable::SharedReceiveQueue => libc::EOPNOTSUPP,
        Refusable::PeerMemory => libc::EFAULT,
        _ => libc::ENOMEM,
    };
    require(!command.is_refused_by(device), errno, "NIC_MODEL_REFUSE names the command")
}

/// Checks that a handle led to an object of the calling context.
fn require_owner(owner: Option<ContextId>, context: ContextId) -> Answer {
    require(owner == Some(context), libc::EINVAL, "the context has no object with the handle")
}

/// Whether a real device takes long over the command, for its firmware or for pinning.
fn is_slow(command: &Command) -> bool {
    use code::*;
    matches!(
        command.code(),
        REGISTER_REGION
            | DEREGISTER_REGION
            | CREATE_QUEUE_PAIR
            | MODIFY_QUEUE_PAIR
            | DESTROY_QUEUE_PAIR
    )
}

fn execute(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    require(!fabric.contexts[&context].is_removed, libc::EIO, "the device has been removed")?;
    let answer = match command.code() {
        code::QUERY_DEVICE => queries::device,
        code::QUERY_PORT => queries::port,
        code::ALLOCATE_DOMAIN => resources::allocate_domain,
        code::FREE_DOMAIN => resources::free_domain,
        code::REGISTER_REGION => resources::register_region,
        code::DEREGISTER_REGION => resources::deregister_region,
        code::CREATE_CHANNEL => resources::create_channel,
        code::CREATE_COMPLETION_QUEUE => resources::create_completion_queue,
        code::DESTROY_COMPLETION_QUEUE => resources::destroy_completion_queue,
        code::CREATE_QUEUE_PAIR => queue_pairs::create,
        code::QUERY_QUEUE_PAIR => queue_pairs::query,
        code::MODIFY_QUEUE_PAIR => queue_pairs::modify,
        code::DESTROY_QUEUE_PAIR => queue_pairs::destroy,
        code::CREATE_SHARED_RECEIVE_QUEUE => shared_receive_queues::create,
        code::DESTROY_SHARED_RECEIVE_QUEUE => shared_receive_queues::destroy,
        other => return Err(refuse(libc::EOPNOTSUPP, &format!("command {other} is not modelled"))),
    };
    answer(fabric, context, command)
}
