//! Device addresses, which the CPU cannot touch.

use std::collections::BTreeMap;
use std::ops::Range;

use super::pages::Mapping;
use crate::report::fatal;
use crate::status::*;

/// Hands out the lowest free part of a range, so that what is freed is used again at once.
pub struct Space {
    pub range: Range<usize>,
    /// The lengths of the parts in use, by their start.
    taken: BTreeMap<usize, usize>,
}

impl Space {
    pub fn new(range: Range<usize>) -> Self {
        Self { range, taken: BTreeMap::new() }
    }

    pub fn take(&mut self, bytes: usize, alignment: usize) -> Result<usize> {
        require(bytes.max(alignment) <= self.range.len(), OUT_OF_MEMORY)?;
        let mut start = self.range.start.next_multiple_of(alignment);
        for (&other, &length) in &self.taken {
            if start + bytes <= other {
                break;
            }
            start = (other + length).next_multiple_of(alignment);
        }
        require(start + bytes <= self.range.end, OUT_OF_MEMORY)?;
        self.taken.insert(start, bytes);
        Ok(start)
    }

    pub fn give_back(&mut self, start: usize) {
        self.taken.remove(&start);
    }

    pub fn is_unused(&self) -> bool {
        self.taken.is_empty()
    }
}

/// The addresses of all GPUs.
impl Default for Space {
    fn default() -> Self {
        let mapping = Mapping::largest(Mapping::inaccessible)
            .unwrap_or_else(|| fatal(format_args!("no room for device addresses")));
        let (bytes, start) = (mapping.bytes, mapping.leak());
        Self::new(start..start + bytes)
    }
}
