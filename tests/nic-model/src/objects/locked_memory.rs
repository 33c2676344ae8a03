//! The memory that Linux would charge against the process's `RLIMIT_MEMLOCK`.

use std::collections::BTreeMap;

use crate::settings::settings;
use crate::span::{Span, page_bytes};

/// What one object has locked.
#[derive(Clone, Copy, Default)]
pub struct Charge {
    bytes: u64,
    record_page: Option<u64>,
}

#[derive(Default)]
pub struct LockedMemory {
    bytes: u64,
    /// How many queues have their doorbell record in each page. The driver pins such a page once.
    record_pages: BTreeMap<u64, usize>,
}

impl LockedMemory {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Charges the whole pages of `memory`, even if they are locked already. Fails at the limit.
    pub fn charge(&mut self, memory: Span, record: Option<Span>) -> Option<Charge> {
        let bytes = memory.pages().count() as u64 * page_bytes();
        let record_page = record.map(|record| record.pages().start);
        let is_new_page = record_page.is_some_and(|page| !self.record_pages.contains_key(&page));
        let total = self.bytes + bytes + if is_new_page { page_bytes() } else { 0 };
        if total > settings().locked_bytes_max {
            return None;
        }
        self.bytes = total;
        if let Some(page) = record_page {
            *self.record_pages.entry(page).or_default() += 1;
        }
        Some(Charge { bytes, record_page })
    }

    pub fn release(&mut self, charge: Charge) {
        self.bytes -= charge.bytes;
        let Some(page) = charge.record_page else { return };
        let users = self.record_pages.get_mut(&page).expect("the page was charged");
        *users -= 1;
        if *users == 0 {
            self.record_pages.remove(&page);
            self.bytes -= page_bytes();
        }
    }
}
