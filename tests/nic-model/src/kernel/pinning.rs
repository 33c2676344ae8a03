//! What Linux checks when it pins the program's memory for a device.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::ptr;

use super::{Answer, refuse};
use crate::objects::Fabric;
use crate::objects::locked_memory::Charge;
use crate::span::{Span, page_bytes};

/// Locks a region, or a queue's ring and its doorbell record. Nothing may fail after this.
pub fn lock(fabric: &mut Fabric, memory: Span, record: Option<Span>) -> Answer<Charge> {
    let charge = fabric.locked_memory.charge(memory, record);
    charge.ok_or_else(|| refuse(libc::ENOMEM, "NIC_MODEL_LOCKED_BYTES_MAX is reached"))
}

/// Whether the whole range is mapped and allows the access. Of a long range only the first and the
/// last page are touched, so that a huge region costs nothing.
pub fn can_pin(address: u64, bytes: u64, writable: bool) -> bool {
    const SHORT_BYTES: u64 = 256 << 10;

    let advise = |page: u64, bytes: u64, advice| {
        // SAFETY: no advice given below changes the contents of memory.
        unsafe {
            libc::madvise(ptr::without_provenance_mut(page as usize), bytes as usize, advice) == 0
        }
    };
    let [first, last] = [address, address + bytes - 1].map(|byte| byte - byte % page_bytes());
    let populate = if writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    let kernel_can_populate = advise(first, 0, populate);
    if kernel_can_populate && bytes <= SHORT_BYTES {
        return advise(first, last - first + 1, populate);
    }
    advise(first, last - first + 1, libc::MADV_NORMAL)
        && (!kernel_can_populate || (advise(first, 1, populate) && advise(last, 1, populate)))
        && !is_partly_protected(address..address + bytes, writable)
}

fn is_partly_protected(range: Range<u64>, writable: bool) -> bool {
    let Ok(maps) = File::open("/proc/self/maps") else { return false };
    let lines = BufReader::new(maps).split(b'\n').map_while(Result::ok);
    lines
        .filter_map(|line| parse_mapping(&String::from_utf8_lossy(&line), writable))
        .take_while(|(mapping, _)| mapping.start < range.end)
        .any(|(mapping, is_allowed)| mapping.end > range.start && !is_allowed)
}

/// The addresses in a line such as `1000-3000 rw-p ...`, and whether it allows the access.
fn parse_mapping(line: &str, writable: bool) -> Option<(Range<u64>, bool)> {
    let (addresses, rights) = line.split_once(' ')?;
    let (start, end) = addresses.split_once('-')?;
    let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).ok());
    Some((start?..end?, rights.get(..2)?.contains(if writable { 'w' } else { 'r' })))
}
