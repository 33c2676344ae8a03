//! The threads that run queued work: one for copies, and one for host functions, which may block.

use std::time::Instant;
use std::{mem, ptr, thread};

use crate::driver::{IN_HOST_FUNCTION, Locked, lock};
use crate::handle::Handle;
use crate::memory::{CopyOperand, Piece};
use crate::report::{fatal, trace};
use crate::status::*;
use crate::work::{Action, Source};

/// A copy lands in parts of this size, the last one first.
const PART: usize = 64 << 10;

pub fn start() {
    stay_loaded();
    for (name, host_functions) in [("cuda-model-copy", false), ("cuda-model-host", true)] {
        if let Err(error) =
            thread::Builder::new().name(name.into()).spawn(move || run(host_functions))
        {
            fatal(format_args!("no thread: {error}"));
        }
    }
}

/// Keeps `dlclose` from unmapping the code under the threads.
fn stay_loaded() {
    // SAFETY: zeros are a valid `Dl_info`, and on success it has the name of this loaded library.
    unsafe {
        let mut library: libc::Dl_info = mem::zeroed();
        if libc::dladdr(start as *const _, &mut library) != 0 {
            libc::dlopen(
                library.dli_fname,
                libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE,
            );
        }
    }
}

fn run(host_functions: bool) {
    IN_HOST_FUNCTION.set(host_functions);
    let mut driver = lock();
    loop {
        // Work that falls due later waits for the next round, so that no stream starves.
        let round = Instant::now();
        while let Some((stream, work)) = driver.queues.take(host_functions, round) {
            driver = execute(driver, stream.context, work.action);
            driver.queues.end(stream, work.number);
        }
        let due = driver.queues.next_due(host_functions);
        driver.sleep(due.map(|due| due.saturating_duration_since(Instant::now())));
    }
}

fn execute(mut driver: Locked, context: Handle, action: Action) -> Locked {
    match action {
        Action::Mark => {}
        Action::Free { address, id } => driver.memory.free(address, id),
        Action::Call { function, argument } => {
            drop(driver);
            // SAFETY: the caller of `cuLaunchHostFunc` gave the two to be called so.
            unsafe { function(ptr::with_exposed_provenance_mut(argument)) };
            driver = lock();
        }
        Action::Write { to, from, .. } => match locate(&mut driver, &to, &from) {
            Ok((targets, sources)) => {
                driver.queues.copying = Some(context);
                drop(driver);
                write(&targets, &sources, &from);
                driver = lock();
                driver.queues.copying = None;
                count(&mut driver, &to, &from);
            }
            Err(fault) => {
                trace(format_args!("a write to {:#x} faults: {fault}", to.address));
                if let Ok(context) = driver.contexts.get(context) {
                    context.fault = Some(fault);
                }
                driver.drop_work(context);
            }
        },
    }
    driver
}

/// Where the bytes of the destination and of the source are now.
fn locate(
    driver: &mut Locked,
    to: &CopyOperand,
    from: &Source,
) -> Result<(Vec<Piece>, Vec<Piece>)> {
    driver.queues.failure.take().map_or(Ok(()), Err)?;
    let sources = match from {
        Source::Memory(operand) => driver.memory.pieces(operand)?,
        Source::Staged(bytes) => vec![Piece::new(bytes.as_ptr().expose_provenance(), bytes.len())],
        Source::Fill(_) => Vec::new(),
    };
    Ok((driver.memory.pieces(to)?, sources))
}

fn write(targets: &[Piece], sources: &[Piece], from: &Source) {
    let mut end = targets.iter().map(|piece| piece.bytes).sum();
    while end > 0 {
        let (target, room) = ending_at(targets, end);
        let mut bytes = room.min(PART);
        if let Source::Fill(value) = *from {
            // SAFETY: the bytes lie in one piece, which keeps the model's own memory mapped. The
            // program answers for its own.
            unsafe { target.sub(bytes).write_bytes(value, bytes) };
        } else {
            let (source, room) = ending_at(sources, end);
            bytes = bytes.min(room);
            // SAFETY: on each side the bytes lie in one piece, which keeps the model's own memory
            // mapped. The program answers for its own.
            unsafe { ptr::copy(source.sub(bytes), target.sub(bytes), bytes) };
        }
        end -= bytes;
    }
}

/// The address at an offset into the pieces, and how many bytes of one piece lie before it.
fn ending_at(pieces: &[Piece], mut offset: usize) -> (*mut u8, usize) {
    for piece in pieces {
        if offset <= piece.bytes {
            return (ptr::with_exposed_provenance_mut(piece.backing + offset), offset);
        }
        offset -= piece.bytes;
    }
    unreachable!("both sides of a copy have the same length")
}

fn count(driver: &mut Locked, to: &CopyOperand, from: &Source) {
    let from_device = match from {
        Source::Memory(operand) => operand.on_device(),
        Source::Staged(_) => false,
        Source::Fill(_) => return,
    };
    match (from_device, to.on_device()) {
        (false, true) => driver.counters.host_to_device += to.bytes as u64,
        (true, false) => driver.counters.device_to_host += to.bytes as u64,
        (true, true) => driver.counters.device_to_device += to.bytes as u64,
        (false, false) => {}
    }
}
