//! Named arrays that some ranks publish and others read, neither waiting for the other.

mod outcome;
mod plan;
mod reader;
mod slots;
mod team;
#[cfg(test)]
mod tests;

pub use outcome::{Diagnostics, Outcome, Policy};
pub use slots::WRITE_ID_MAX;

use crate::Region;
use crate::rma::group::{Group, GroupError, Packer, Result};
use crate::rma::window::GroupRegion;
use plan::{Declaration, FieldPlan, WriterArea};
use reader::FieldReader;
use rustc_hash::FxHashMap;
use slots::Slots;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

/// A writer that finds every slot pinned forgets the readers of one slot, at most this often, since they may be
/// dead.
const FORGET_INTERVAL: Duration = Duration::from_secs(1);

/// One rank's part in a named array. The array has *items*, such as scenarios, of some elements each.
#[derive(Clone, Debug)]
#[must_use]
pub struct Field {
    name: String,
    sizes: Vec<usize>,
    element_bytes: usize,
    writes: Option<Range<usize>>,
    reads: Option<Range<usize>>,
    policy: Policy,
    team: Option<u32>,
    report_every: u64,
}

impl Field {
    /// `sizes` has the number of elements in each item, and is the same on all ranks.
    pub fn new(name: impl Into<String>, sizes: impl Into<Vec<usize>>) -> Self {
        Self {
            name: name.into(),
            sizes: sizes.into(),
            element_bytes: 8,
            writes: None,
            reads: None,
            policy: Policy::Strict,
            team: None,
            report_every: 0,
        }
    }

    /// The size of an element, which is the same on all ranks. The default is 8.
    pub fn element_bytes(self, element_bytes: usize) -> Self {
        Self { element_bytes, ..self }
    }

    /// This rank publishes these items, and no other rank does.
    pub fn writes(self, items: impl Into<Option<Range<usize>>>) -> Self {
        Self { writes: items.into(), ..self }
    }

    /// This rank reads these items, from whoever writes them.
    pub fn reads(self, items: impl Into<Option<Range<usize>>>) -> Self {
        Self { reads: items.into(), ..self }
    }

    /// What a read does when the writers' ids differ. The default is [`Policy::Strict`].
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Readers with the same number synchronise: each read waits for one by all the others, and is
    /// accepted only if all have the same id.
    pub fn team(self, team: impl Into<Option<u32>>) -> Self {
        Self { team: team.into(), ..self }
    }

    /// Logs the [`Diagnostics`] as `info` after every so many reads. The default, 0, is never.
    pub fn report_every(self, reads: u64) -> Self {
        Self { report_every: reads, ..self }
    }
}

/// How a read has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// Whether it was accepted, or why not.
    pub outcome: Outcome,
    /// The write id of the last read that was accepted, or 0 before the first.
    pub write_id: u64,
}

struct FieldWriter {
    area: WriterArea,
    slots: Slots,
    forgot: Instant,
}

/// The fields of a [`Group`]. What a read takes from one writer is never torn, and no reader can hold
/// a writer up.
///
/// Dropping it takes this rank's fields from the others, so a [barrier](Group::barrier) should come first.
///
/// ```
/// use std::time::Duration;
/// use tidewire::{Field, Fields, Group, Outcome};
///
/// let timeout = Duration::from_secs(60);
/// let group = Group::builder().join_as(0, 1)?; // or `join`, under a launcher
/// let field = Field::new("word", [1; 5]).element_bytes(1).writes(0..5).reads(1..4);
/// let mut fields = Fields::new(&group, &[field], timeout)?;
///
/// let mut middle = [0; 3];
/// fields.publish("word", b"hello", None)?;
/// assert_eq!(fields.read("word", &mut middle, timeout)?.outcome, Outcome::NewAccepted);
/// assert_eq!(fields.read("word", &mut middle, timeout)?.outcome, Outcome::NotNew);
/// assert_eq!(&middle, b"ell");
/// # Ok::<(), tidewire::GroupError>(())
/// ```
pub struct Fields {
    region: GroupRegion,
    memory: Region,
    /// The fields that this rank writes. An entry is `None` if the rank has no items of that field.
    writers: FxHashMap<String, Option<FieldWriter>>,
    readers: FxHashMap<String, FieldReader>,
}

impl Fields {
    /// Collective: each rank declares the fields that it writes or reads. If they do not fit together,
    /// every rank gets the same [`GroupError::Layout`].
    pub fn new(group: &Group, fields: &[Field], timeout: Duration) -> Result<Self> {
        let own = Ok(((), fields.iter().fold(Packer::default(), Declaration::pack)));
        let ((), declarations) = group.share(own, timeout, |it| it.all(Declaration::unpack))?;
        let names: Vec<_> = (0..group.size()).map(|rank| group.name(rank)).collect();
        let plan = FieldPlan::new(&declarations, &names)?;

        let (mut writers, mut readers) = (FxHashMap::default(), FxHashMap::default());
        let made = fields.iter().try_for_each(|field| {
            let layout = plan.layouts.get(&field.name).ok_or(GroupError::garbled(names[0]))?;
            if let Some(items) = &field.writes {
                let area = layout.areas[group.rank()];
                let writer =
                    FieldWriter { area, slots: Slots::new(area.slots), forgot: Instant::now() };
                writers.insert(field.name.clone(), (!items.is_empty()).then_some(writer));
            }
            if let Some(items) = field.reads.clone() {
                readers.insert(field.name.clone(), FieldReader::new(group, field, items, layout)?);
            }
            Ok(())
        });
        let length = made.map(|()| plan.lengths[group.rank()] as usize);
        let (region, memory) = GroupRegion::new(group, length, timeout)?;
        Ok(Self { region, memory, writers, readers })
    }

    /// Publishes all of this rank's items under a write id, and returns that. It must be above the
    /// last one, and `None` is the next. The first is 1. A rank with no items gets 0.
    pub fn publish(&mut self, field: &str, bytes: &[u8], id: Option<u64>) -> Result<u64> {
        let writer = self.writers.get_mut(field).ok_or_else(|| undeclared(field, "write"))?;
        check_length(field, writer.as_ref().map_or(0, |it| it.area.slot_bytes), bytes.len())?;
        let Some(FieldWriter { area, slots, forgot }) = writer else { return Ok(0) };
        let group = &self.region.group;
        let (rank, mut deadline) = (group.rank(), group.node.deadline(Duration::MAX));
        let mut words = self.region.words(rank, area.offset, &mut deadline);
        let draft = slots.draft(&mut words, id, || {
            (forgot.elapsed() > FORGET_INTERVAL).then(|| *forgot = Instant::now()).is_some()
        })?;
        let version = draft.version;
        self.memory.write(area.slot_offset(version.slot()), bytes)?;
        slots.commit(&mut words, draft).map(|()| version.id())
    }

    /// Reads this rank's items from their writers, and fills the buffer only if that is accepted.
    ///
    /// It does not wait for anything new. If the wait for its team runs out, the next read goes on
    /// with this one.
    pub fn read(&mut self, field: &str, into: &mut [u8], timeout: Duration) -> Result<Reading> {
        let reader = self.readers.get_mut(field).ok_or_else(|| undeclared(field, "read"))?;
        check_length(field, reader.length(), into.len())?;
        let mut deadline = self.region.group.node.deadline(timeout);
        reader.read((&mut self.region, &self.memory), field, into, &mut deadline)
    }

    /// How this rank's reads of a field have ended.
    pub fn diagnostics(&self, field: &str) -> Result<&Diagnostics> {
        Ok(&self.readers.get(field).ok_or_else(|| undeclared(field, "read"))?.diagnostics)
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Fields")
            .field("writes", &self.writers.keys())
            .field("reads", &self.readers.keys())
            .finish_non_exhaustive()
    }
}

fn undeclared(field: &str, verb: &str) -> GroupError {
    GroupError::Invalid(format!(
        "this rank has not declared that it would {verb} the field {field:?}"
    ))
}

fn check_length(field: &str, expected: u64, length: usize) -> Result<()> {
    if length as u64 != expected {
        return Err(GroupError::Invalid(format!(
            "this rank's items of the field {field:?} have {expected} bytes, and the buffer has {length}"
        )));
    }
    Ok(())
}
