//! From what every rank has declared to where everything lies. All ranks work out the same plan, and
//! so find the same faults in it.

use super::Field;
use super::slots::{self, slots_for};
use crate::rma::group::{GroupError, Owners, Packer, Result, Unpacker, check_items, starts};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::ops::Range;

/// The most bytes of a field.
const BYTES_MAX: usize = 1 << 40;
/// Words and slots begin on cache lines.
const LINE_BYTES: u64 = 64;
const HEADER_BYTES: u64 = (8 * slots::WORDS as u64).next_multiple_of(LINE_BYTES);

/// What a rank tells the others of one of its fields.
pub(super) struct Declaration {
    name: String,
    /// Why the declaration is invalid, or empty text if it is valid.
    fault: String,
    /// A digest of the sizes.
    shape: Vec<u8>,
    writes: Range<usize>,
    write_bytes: u64,
    reads: Range<usize>,
    team: Option<u64>,
}

impl Declaration {
    pub fn pack(packer: Packer, field: &Field) -> Packer {
        let (write_bytes, fault) = check(field).map_or_else(|it| (0, it), |it| (it, String::new()));
        let sizes = field.sizes.iter().chain([&field.element_bytes]);
        let shape =
            sizes.fold(Sha256::new(), |hash, &it| hash.chain_update((it as u64).to_le_bytes()));
        let [writes, reads] =
            [&field.writes, &field.reads].map(|it| it.clone().unwrap_or_default());
        let packer = packer.bytes(&field.name).bytes(fault).bytes(shape.finalize());
        let numbers = [writes.start, writes.end, write_bytes, reads.start, reads.end];
        let team = field.team.map_or(0, |team| u64::from(team) + 1);
        numbers.into_iter().fold(packer, Packer::count).number(team)
    }

    pub fn unpack(it: &mut Unpacker) -> Option<Self> {
        Some(Self {
            name: it.text()?,
            fault: it.text()?,
            shape: it.bytes()?.into(),
            writes: it.count()?..it.count()?,
            write_bytes: it.number().filter(|&bytes| bytes <= BYTES_MAX as u64)?,
            reads: it.count()?..it.count()?,
            team: it.number()?.checked_sub(1),
        })
    }
}

/// Checks one rank's declaration, and returns how many bytes that rank writes.
fn check(field: &Field) -> std::result::Result<usize, String> {
    let starts = starts(&field.sizes)?;
    if starts[field.sizes.len()].saturating_mul(field.element_bytes) > BYTES_MAX {
        return Err("it has more than 2^40 bytes".into());
    }
    let bytes = |items: &Range<usize>| {
        check_items(items, field.sizes.len())
            .map(|()| (starts[items.end] - starts[items.start]) * field.element_bytes)
    };
    match field.reads.as_ref().map(bytes).transpose()? {
        Some(0) => Err("it reads nothing, as when a group has more ranks than items".into()),
        None if field.team.is_some() => Err("it is in a team, but does not read".into()),
        _ => field.writes.as_ref().map_or(Ok(0), bytes),
    }
}

/// A writer's words and slots in its region.
#[derive(Clone, Copy, Default)]
pub(super) struct WriterArea {
    pub offset: u64,
    pub slots: usize,
    pub slot_bytes: u64,
}

impl WriterArea {
    pub const fn slot_offset(&self, slot: usize) -> u64 {
        let slots_bytes = slot as u64 * self.slot_bytes.next_multiple_of(LINE_BYTES);
        self.offset.saturating_add(HEADER_BYTES + slots_bytes)
    }
}

/// One field on all ranks.
pub(super) struct FieldLayout {
    /// The items that each rank writes, and each rank's area if it writes any.
    pub owned: Vec<Range<usize>>,
    pub areas: Vec<WriterArea>,
    /// The ranks of each team, with the offsets of their tables of votes.
    pub teams: BTreeMap<u64, Vec<(usize, u64)>>,
}

pub(super) struct FieldPlan {
    pub layouts: BTreeMap<String, FieldLayout>,
    /// The length of each rank's region.
    pub lengths: Vec<u64>,
}

impl FieldPlan {
    /// `names` has the number by which errors call each rank.
    pub fn new(declarations: &[Vec<Declaration>], names: &[usize]) -> Result<Self> {
        let mut fields: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (rank, declarations) in declarations.iter().enumerate() {
            declarations.iter().for_each(|it| fields.entry(&it.name).or_default().push((rank, it)));
        }
        let mut plan = Self { layouts: BTreeMap::new(), lengths: vec![0; declarations.len()] };
        for (field, declarations) in fields {
            let layout =
                compare(&declarations, names).and_then(|()| plan.lay_out(&declarations, names));
            let fault = |reason| GroupError::Layout { field: field.clone(), reason };
            plan.layouts.insert(field.clone(), layout.map_err(fault)?);
        }
        Ok(plan)
    }

    fn lay_out(
        &mut self,
        declarations: &[(usize, &Declaration)],
        names: &[usize],
    ) -> std::result::Result<FieldLayout, String> {
        let ranks = self.lengths.len();
        let (mut owned, mut readers) = (vec![0..0; ranks], vec![0; ranks]);
        declarations
            .iter()
            .for_each(|(rank, declaration)| owned[*rank] = declaration.writes.clone());
        let owners = Owners::new(&owned, |rank| names[rank])?;
        let mut teams: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &(rank, declaration) in declarations {
            let runs = owners.cover(&declaration.reads);
            let runs = runs.map_err(|gap| format!("{gap}, which rank {} reads", names[rank]))?;
            runs.into_iter().for_each(|(writer, _)| readers[writer] += 1);
            declaration
                .team
                .into_iter()
                .for_each(|team| teams.entry(team).or_default().push((rank, 0)));
        }

        let mut areas = vec![WriterArea::default(); ranks];
        for &(rank, declaration) in
            declarations.iter().filter(|(_, declaration)| !declaration.writes.is_empty())
        {
            let (offset, slots) = (self.lengths[rank], slots_for(readers[rank]));
            areas[rank] = WriterArea { offset, slots, slot_bytes: declaration.write_bytes };
            self.lengths[rank] = areas[rank].slot_offset(slots);
        }
        for members in teams.values_mut() {
            let table_bytes = super::team::table_bytes(members.len()).next_multiple_of(LINE_BYTES);
            for (rank, offset) in members {
                *offset = self.lengths[*rank];
                self.lengths[*rank] = offset.saturating_add(table_bytes);
            }
        }
        Ok(FieldLayout { owned, areas, teams })
    }
}

/// Checks that the declarations of one field agree. They come in the order of their ranks.
fn compare(
    declarations: &[(usize, &Declaration)],
    names: &[usize],
) -> std::result::Result<(), String> {
    if let Some((rank, declaration)) =
        declarations.iter().find(|(_, declaration)| !declaration.fault.is_empty())
    {
        return Err(format!("on rank {}, {}", names[*rank], declaration.fault));
    }
    declarations.iter().zip(&declarations[1..]).try_for_each(|((one, ours), (other, theirs))| {
        let (one, other) = (names[*one], names[*other]);
        if one == other {
            Err(format!("rank {one} declares it twice"))
        } else if ours.shape != theirs.shape {
            Err(format!("ranks {one} and {other} differ in the sizes of its items or elements"))
        } else {
            Ok(())
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field() -> Field {
        Field { reads: Some(1..3), team: Some(4), ..Field::new("x", [2, 3, 9]) }
    }

    #[test]
    fn a_declaration_keeps_its_layout() {
        // The SHA-256 of the numbers 2, 3, 9 and 8.
        let shape = hex::decode("64fc45968698b72b22339d9351eca41d383c914575bce4aa98999db20fed25e9")
            .unwrap();
        let front = b"\x01\0\0\0\0\0\0\0x\0\0\0\0\0\0\0\0\x20\0\0\0\0\0\0\0";
        let numbers = b"\0\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x28\0\0\0\0\0\0\0\
            \x01\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0";
        let bytes = [front, &shape[..], numbers].concat();
        assert_eq!(
            Declaration::pack(Packer::default(), &Field { writes: Some(0..2), ..field() }).0,
            bytes
        );
        let declaration = Declaration::unpack(&mut Unpacker::new(&bytes)).unwrap();
        assert_eq!((&*declaration.name, &*declaration.fault, declaration.shape), ("x", "", shape));
        assert_eq!((declaration.writes, declaration.write_bytes), (0..2, 40));
        assert_eq!((declaration.reads, declaration.team), (1..3, Some(4)));
    }

    #[test]
    fn a_region_keeps_its_layout() {
        let declarations = [0..2, 2..3].map(|writes| {
            let declaration = |name: &str| {
                let field = Field { name: name.into(), writes: Some(writes.clone()), ..field() };
                Declaration::unpack(&mut Unpacker::new(
                    &Declaration::pack(Packer::default(), &field).0,
                ))
                .unwrap()
            };
            vec![declaration("y"), declaration("x")]
        });
        let FieldPlan { layouts, lengths } = FieldPlan::new(&declarations, &[0, 1]).unwrap();
        let slots = |area: &WriterArea| (area.offset, area.slots, area.slot_offset(1));
        assert!(layouts["x"].areas.iter().map(slots).eq([(0, 4, 256), (0, 4, 320)]));
        assert_eq!(layouts["x"].teams[&4], [(0, 448), (1, 704)]);
        assert!(layouts["y"].areas.iter().map(|area| area.offset).eq([512, 768]));
        assert_eq!(lengths, [1024, 1536]);
    }
}
