//! The calls on streams and events.

use std::ffi::c_int;

use super::arguments::Out;
use crate::driver::{Driver, call};
use crate::handle::{Handle, new_handle};
use crate::status::*;
use crate::streams::{Event, Stream, StreamKind};
use crate::work::{Action, HostFunction, WorkNumber};

fn create(driver: &mut Driver, flags: u32) -> Result<Handle> {
    let (context, handle) = (driver.contexts.current()?, new_handle());
    let kind = match flags {
        0 => StreamKind::Blocking(handle),
        1 => StreamKind::NonBlocking(handle),
        _ => return Err(INVALID_VALUE),
    };
    driver.streams.created.insert(handle, Stream { context, kind });
    Ok(handle)
}

/// What must end for a stream to be idle. The legacy stream answers for the blocking ones.
fn outstanding(driver: &Driver, stream: Stream) -> Vec<WorkNumber> {
    match stream.kind {
        StreamKind::Legacy => driver.queues.before(stream),
        _ => driver.queues.tails(|other| other == stream),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> Status {
    call("cuStreamCreate", |driver| stream.make(|| create(driver, flags)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(
    stream: Out<Handle>,
    flags: u32,
    _priority: c_int,
) -> Status {
    call("cuStreamCreateWithPriority", |driver| stream.make(|| create(driver, flags)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    call("cuStreamDestroy_v2", |driver| {
        let stream = driver.streams.created.remove(&stream).ok_or(INVALID_HANDLE)?;
        driver.contexts.health(stream.context)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCtx(stream: Handle, context: Out<Handle>) -> Status {
    call("cuStreamGetCtx", |driver| context.set(driver.stream(stream)?.context))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> Status {
    call("cuStreamQuery", |driver| {
        let stream = driver.stream(stream)?;
        require(driver.queues.have_ended(&outstanding(driver, stream)), NOT_READY)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    call("cuStreamSynchronize", |driver| {
        let stream = driver.stream(stream)?;
        let numbers = outstanding(driver, stream);
        driver.wait_for(&numbers);
        driver.contexts.health(stream.context)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Status {
    call("cuStreamWaitEvent", |driver| {
        let (stream, event) = (driver.stream(stream)?, driver.event(event)?);
        require(flags == 0, INVALID_VALUE)?;
        driver.queues.push(stream, Action::Mark, event.recorded);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchHostFunc(
    stream: Handle,
    function: Option<HostFunction>,
    argument: usize,
) -> Status {
    call("cuLaunchHostFunc", |driver| {
        let (stream, function) = (driver.stream(stream)?, function.ok_or(INVALID_VALUE)?);
        driver.queues.push(stream, Action::Call { function, argument }, None);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> Status {
    const DISABLE_TIMING: u32 = 2;
    const INTERPROCESS: u32 = 4;
    call("cuEventCreate", |driver| {
        let (context, handle) = (driver.contexts.current()?, new_handle());
        require(
            flags <= 7 && flags & (INTERPROCESS | DISABLE_TIMING) != INTERPROCESS,
            INVALID_VALUE,
        )?;
        event.set(handle)?;
        driver.streams.events.insert(handle, Event { context, recorded: None });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    call("cuEventDestroy_v2", |driver| {
        let event = driver.streams.events.remove(&event).ok_or(INVALID_HANDLE)?;
        driver.contexts.health(event.context)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    call("cuEventRecord", |driver| {
        let (stream, context) = (driver.stream(stream)?, driver.event(event)?.context);
        require(stream.context == context, INVALID_HANDLE)?;
        let recorded = Some(driver.queues.push(stream, Action::Mark, None));
        driver.streams.events.insert(event, Event { context, recorded });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> Status {
    call("cuEventQuery", |driver| {
        require(driver.queues.have_ended(driver.event(event)?.recorded.as_slice()), NOT_READY)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    call("cuEventSynchronize", |driver| {
        let event = driver.event(event)?;
        driver.wait_for(event.recorded.as_slice());
        driver.contexts.health(event.context)
    })
}
