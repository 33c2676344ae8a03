//! Accesses to simulated memory, each attributed to the work that it belongs to.

use std::ops::Range;

use tidewire_core::memory::{Atomic, Fault, Memory, Rights};

use super::{Actor, AreaId, Claim, End, History, Kind, Place, User};
use crate::rule::Rule;

/// One actor's access to an area of this thread's history.
#[derive(Debug)]
pub struct TracedMemory {
    pub(crate) area: AreaId,
    pub(crate) actor: Actor,
}

impl TracedMemory {
    /// Judges an access that no operation asked for.
    fn stray(
        &self,
        history: &mut History,
        offset: u64,
        length: usize,
        right: Rights,
    ) -> Result<(), Fault> {
        if history.hostile && history.areas[self.area.0].exposes(offset, length, right) {
            return Ok(());
        }
        let what = format!("nobody asked {self:?} for {right:?} on {length} bytes at {offset}");
        history.complain(Rule::Contained, what);
        Err(Fault)
    }

    /// Calls `copy` with each claim's part of a range, and with where that part lies in the range.
    fn access(
        &self,
        (offset, length): (u64, usize),
        right: Rights,
        mut copy: impl FnMut(&mut [u8], Range<usize>),
    ) -> Result<(), Fault> {
        let history = History::of_this_thread();
        let history = &mut *history.borrow_mut();
        if length == 0 {
            return Ok(());
        }
        let is_cpu = self.actor == Actor::Cpu;
        let is_asked = |claim: &Claim| {
            let reads_ids = claim.ids_of.is_some() && is_cpu && right == Rights::READ;
            claim.scratch || reads_ids || claim.user(right).is_some()
        };
        let now = history.note(format_args!("    {self:?}: {right:?}, {length} bytes at {offset}"));
        let area = Some(&mut history.areas[self.area.0]).filter(|area| area.revoked.is_none());
        let claims = area.and_then(|area| area.find(offset, length));
        let Some(claims) = claims.filter(|claims| claims.iter().all(is_asked)) else {
            return self.stray(history, offset, length, right);
        };
        let faults = is_cpu && claims.iter().any(|claim| claim.faulty);
        let (is_merged, mut done) = (claims.len() > 1, 0);
        for claim in claims {
            let part = claim.part(offset, length);
            if !faults {
                copy(&mut claim.bytes[part.clone()], done..done + part.len());
                done += part.len();
            }
            if let Some(work) = claim.ids_of {
                history.works[work.0].ids_read = Some(now);
            }
            let Some(User { work, end, start }) = claim.user(right) else { continue };
            let (work, range) = (&mut history.works[work.0], start + part.start..start + part.end);
            if history.traced {
                println!("{:13}{range:?} of work {}, {end:?}, faults: {faults}", "", work.id.0);
            }
            work.merged |= is_merged;
            if faults {
                work.accesses(end).faulted = true;
                continue;
            }
            if right == Rights::WRITE && claim.bytes[part] != work.bytes[range.clone()] {
                work.garbled.get_or_insert(now);
            }
            if is_cpu && (right, end) == (Rights::READ, End::Local) {
                work.posted = Some(now);
            }
            let length = work.bytes.len();
            work.accesses(end).add(now, range, length);
        }
        if faults { Err(Fault) } else { Ok(()) }
    }
}

impl Memory for TracedMemory {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        self.access((offset, into.len()), Rights::READ, |part, at| into[at].copy_from_slice(part))
    }

    fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.access((offset, from.len()), Rights::WRITE, |part, at| part.copy_from_slice(&from[at]))
    }

    fn apply(&self, offset: u64, atomic: Atomic) -> Result<u64, Fault> {
        let history = History::of_this_thread();
        let history = &mut *history.borrow_mut();
        let Self { area, actor } = *self;
        let place = Some(Place { area, offset });
        let mut works = history.works.iter();
        let work = works.position(|work| work.kind == Kind::Atomic(atomic) && work.remote == place);
        let Some(work) = work.filter(|_| history.areas[area.0].revoked.is_none()) else {
            return self.stray(history, offset, 8, Rights::ATOMIC).map(|()| 0);
        };
        let now = history.note(format_args!("    {actor:?} applies work {work}"));
        let word = &mut history.areas[area.0].words[offset as usize / 8];
        let old = std::mem::replace(word, atomic.applied_to(*word));
        history.works[work].applied = Some((actor, old));
        history.works[work].at_target.add(now, 0..0, 0);
        Ok(old)
    }
}
