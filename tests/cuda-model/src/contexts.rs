//! Contexts, and each thread's stack of them.

use std::cell::Cell;
use std::collections::BTreeMap;

use crate::driver::Locked;
use crate::handle::{Handle, new_handle};
use crate::settings::Gpu;
use crate::status::*;

pub const SYNC_MEMOPS: u32 = 0x80;

pub struct Context {
    pub gpu: Gpu,
    pub flags: u32,
    pub primary: bool,
    pub active: bool,
    pub references: u64,
    pub fault: Option<Status>,
}

#[derive(Default)]
pub struct Contexts {
    /// All contexts. Destroyed ones stay, because they may still be current.
    all: BTreeMap<Handle, Context>,
    /// The stack of each thread. They are not thread-local, so that calls work in the destructors
    /// of thread-local values.
    stacks: BTreeMap<Handle, Vec<Handle>>,
}

pub fn this_thread() -> Handle {
    thread_local! {
        static THREAD: Cell<Handle> = Cell::new(new_handle());
    }
    THREAD.get()
}

impl Contexts {
    pub fn create(&mut self, gpu: Gpu, flags: u32, primary: bool) -> Handle {
        let (handle, active) = (new_handle(), !primary);
        let context =
            Context { gpu, flags, primary, active, references: active.into(), fault: None };
        self.all.insert(handle, context);
        handle
    }

    pub fn primary(&mut self, gpu: Gpu) -> Handle {
        let found = self.all.iter().find(|(_, context)| context.primary && context.gpu == gpu);
        found.map(|(&handle, _)| handle).unwrap_or_else(|| self.create(gpu, 0, true))
    }

    pub fn get(&mut self, handle: Handle) -> Result<&mut Context> {
        self.all.get_mut(&handle).ok_or(INVALID_CONTEXT)
    }

    pub fn stack(&mut self) -> &mut Vec<Handle> {
        self.stacks.entry(this_thread()).or_default()
    }

    /// The current context, which may have faulted.
    pub fn bound(&mut self) -> Result<Handle> {
        let handle = *self.stack().last().ok_or(INVALID_CONTEXT)?;
        require(self.get(handle)?.active, CONTEXT_IS_DESTROYED)?;
        Ok(handle)
    }

    /// The current context, if it can work.
    pub fn current(&mut self) -> Result<Handle> {
        let handle = self.bound()?;
        self.health(handle)?;
        Ok(handle)
    }

    pub fn health(&self, handle: Handle) -> Result {
        let context = &self.all[&handle];
        require(context.active, CONTEXT_IS_DESTROYED)?;
        context.fault.map_or(Ok(()), Err)
    }

    pub fn gpu(&self, handle: Handle) -> Gpu {
        self.all[&handle].gpu
    }

    pub fn references(&self) -> u64 {
        self.all.values().map(|context| context.references).sum()
    }
}

/// Destroys a context and all that it owns. Its queued work never runs.
pub fn destroy(driver: &mut Locked, handle: Handle) -> Result {
    let context = driver.contexts.get(handle)?;
    (context.active, context.fault, context.flags) = (false, None, 0);
    driver.streams.forget(handle);
    driver.memory.free_all(handle);
    driver.drop_work(handle);
    while driver.queues.copying == Some(handle) {
        driver.sleep(None);
    }
    Ok(())
}
