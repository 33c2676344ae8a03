//! The bytes of all GPUs: one sparse file that is mapped for good, and no part of it used twice.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::AsRawFd;

use super::pages::{Mapping, fill_with_garbage, memfd};
use crate::handle::new_handle;
use crate::report::fatal;
use crate::settings::{GPUS_MAX, Gpu};
use crate::status::*;

/// The memory of each GPU.
pub const CAPACITY: usize = 16 << 30;

/// This much freed memory keeps its contents. The rest goes back to the system and reads as 0.
const KEPT_BYTES_MAX: usize = 128 << 20;

/// What `/proc` calls the file.
pub const LINK: &str = "/memfd:cuda-model (deleted)";

pub struct Store {
    pub file: File,
    pub start: usize,
    pub used: [usize; GPUS_MAX],
    next: usize,
    end: usize,
    /// Backings and their lengths, oldest first.
    freed: VecDeque<(usize, usize)>,
}

impl Default for Store {
    fn default() -> Self {
        let make = || {
            let file = memfd(c"cuda-model").ok()?;
            let mapping = Mapping::largest(|bytes| Mapping::of_file(&file, 0, bytes))?;
            file.set_len(mapping.bytes as u64).ok()?;
            let (end, start) = (mapping.start + mapping.bytes, mapping.leak());
            Some(Self {
                file,
                start,
                used: [0; GPUS_MAX],
                next: start,
                end,
                freed: VecDeque::new(),
            })
        };
        make().unwrap_or_else(|| fatal(format_args!("no room for device memory")))
    }
}

impl Store {
    /// Whole pages of zeros that belong to no GPU.
    pub fn take_blank(&mut self, bytes: usize) -> Result<usize> {
        require(bytes <= self.end - self.next, OUT_OF_MEMORY)?;
        self.next += bytes;
        Ok(self.next - bytes)
    }

    /// Whole pages of garbage.
    pub fn take(&mut self, gpu: Gpu, bytes: usize) -> Result<usize> {
        require(bytes <= CAPACITY - self.used[gpu], OUT_OF_MEMORY)?;
        let backing = self.take_blank(bytes)?;
        self.used[gpu] += bytes;
        // SAFETY: the bytes are in the store's mapping, and new.
        unsafe { fill_with_garbage(backing, bytes, new_handle()) };
        Ok(backing)
    }

    pub fn give_back(&mut self, gpu: Gpu, backing: usize, bytes: usize) {
        self.used[gpu] -= bytes;
        self.freed.push_back((backing, bytes));
        while self.freed.iter().map(|part| part.1).sum::<usize>() > KEPT_BYTES_MAX
            && let Some((backing, bytes)) = self.freed.pop_front()
        {
            self.erase(backing, bytes);
        }
    }

    pub fn erase(&self, backing: usize, bytes: usize) {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: it takes no pointer, and no reference leads into the file.
        unsafe {
            libc::fallocate(self.file.as_raw_fd(), mode, (backing - self.start) as _, bytes as _)
        };
    }

    /// A lasting address at which these backings, each with its length, lie side by side.
    pub fn join(&self, parts: &[(usize, usize)]) -> Result<usize> {
        if parts.windows(2).all(|pair| pair[0].0 + pair[0].1 == pair[1].0) {
            return Ok(parts[0].0);
        }
        let parts: Vec<_> = parts.iter().map(|&(at, bytes)| (at - self.start, bytes)).collect();
        Ok(Mapping::of_parts(&self.file, &parts)?.leak())
    }
}
