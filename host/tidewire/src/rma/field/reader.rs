//! One rank's reads of one field.

use super::outcome::{Diagnostics, Policy, Sample};
use super::plan::{FieldLayout, WriterArea};
use super::slots::{Version, pin, unpin};
use super::team::Team;
use super::{Field, Reading};
use crate::rma::group::{AfterPause, Deadline, Group, GroupError, Result, overlap};
use crate::rma::window::GroupRegion;
use crate::{Error, Operation, Region, RemoteId, Rights};
use std::ops::Range;

/// A writer, and the bytes that come from it.
struct WriterSource {
    rank: usize,
    area: WriterArea,
    remote_offset: u64,
    local_offset: u64,
    length: u64,
    pinned: Option<Version>,
    /// Its write id in the last sample.
    id: u64,
}

pub(super) struct FieldReader {
    sources: Vec<WriterSource>,
    /// A read is assembled here, and reaches the caller only if it is accepted.
    stage: Region,
    policy: Policy,
    team: Option<Team>,
    /// What the stage holds, while the team has yet to agree on it.
    proposal: Option<Sample>,
    accepted_id: u64,
    report_every: u64,
    pub diagnostics: Diagnostics,
}

impl FieldReader {
    pub fn new(
        group: &Group,
        field: &Field,
        items: Range<usize>,
        layout: &FieldLayout,
    ) -> Result<Self> {
        let bytes = |elements: usize| (elements * field.element_bytes) as u64;
        let segments = overlap(&layout.owned, &field.sizes, items)?;
        let sources = segments.into_iter().map(|segment| WriterSource {
            rank: segment.writer,
            area: layout.areas[segment.writer],
            remote_offset: bytes(segment.remote_offset),
            local_offset: bytes(segment.local_offset),
            length: bytes(segment.count),
            pinned: None,
            id: 0,
        });
        let sources: Vec<_> = sources.collect();
        let length = sources.iter().map(|source| source.length as usize).sum();
        let members = field.team.and_then(|team| layout.teams.get(&team.into()));
        let members = members.cloned().unwrap_or_default();
        let diagnostics = Diagnostics {
            writers: sources.iter().map(|source| (group.name(source.rank), 0)).collect(),
            readers: members.iter().map(|&(rank, _)| (group.name(rank), 0)).collect(),
            ..Diagnostics::default()
        };
        let position = members.iter().position(|&(rank, _)| rank == group.rank());
        Ok(Self {
            sources,
            stage: group.node.engine.allocate(length, Rights::empty())?,
            policy: field.policy,
            team: position.map(|position| Team::new(members, position)),
            proposal: None,
            accepted_id: 0,
            report_every: field.report_every,
            diagnostics,
        })
    }

    pub fn length(&self) -> u64 {
        self.stage.length()
    }

    pub fn read(
        &mut self,
        (region, memory): (&mut GroupRegion, &Region),
        field: &str,
        into: &mut [u8],
        deadline: &mut Deadline,
    ) -> Result<Reading> {
        let sample = self.proposal.map_or_else(|| self.sample(region, deadline), Ok)?;
        self.proposal = Some(sample);
        let is_agreed = match &mut self.team {
            Some(team) => team.agree((region, memory), field, sample.id(self.policy), deadline)?,
            None => true,
        };
        self.proposal = None;
        let outcome = sample.judge(self.policy, self.accepted_id, is_agreed);
        if outcome.is_accepted() {
            self.stage.read(0, into)?;
            self.accepted_id = sample.lowest;
        }

        let Diagnostics { counts, writers, readers } = &mut self.diagnostics;
        counts[outcome as usize] += 1;
        let writer_lags = self.sources.iter().map(|source| source.id < sample.highest);
        let lags = writer_lags.chain(self.team.iter().flat_map(Team::lags));
        writers.iter_mut().chain(readers).zip(lags).for_each(|(it, lags)| it.1 += u64::from(lags));
        if self.diagnostics.total().is_multiple_of(self.report_every) {
            let rank = region.group.name(region.group.rank());
            tracing::info!("rank {rank}, field {field:?}: {}", self.diagnostics);
        }
        Ok(Reading { outcome, write_id: self.accepted_id })
    }

    /// Finds each source's id, and stages their bytes if those could be accepted.
    fn sample(&mut self, region: &mut GroupRegion, deadline: &mut Deadline) -> Result<Sample> {
        loop {
            let fetched = self.fetch(region, deadline);
            let is_whole = self.unpin(region, deadline);
            let error = match fetched.and_then(|sample| Ok(is_whole?.then_some(sample))) {
                Ok(Some(sample)) => return Ok(sample),
                Ok(None) => Error::TimedOut(deadline.timeout).into(),
                Err(error) if GroupError::is_doubt(&error) => error,
                Err(error) => return Err(error),
            };
            if deadline.pause()? == AfterPause::GiveUp {
                return Err(error);
            }
        }
    }

    /// All sources are pinned before any is copied, so that their ids are from nearly one moment.
    fn fetch(&mut self, region: &mut GroupRegion, deadline: &mut Deadline) -> Result<Sample> {
        let mut sample = Sample { lowest: u64::MAX, highest: 0 };
        for source in &mut self.sources {
            let version = pin(&mut region.words(source.rank, source.area.offset, deadline))?;
            (source.pinned, source.id) = (Some(version), version.id());
            sample.lowest = sample.lowest.min(source.id);
            sample.highest = sample.highest.max(source.id);
        }
        if sample.id(self.policy) > Some(self.accepted_id) {
            for source in &self.sources {
                let slot = source.pinned.map_or(0, Version::slot);
                let offset = source.area.slot_offset(slot).saturating_add(source.remote_offset);
                let local = self.stage.slice(source.local_offset, source.length);
                let get = |remote: RemoteId| Operation::Get(local, remote.at(offset));
                region.run(source.rank, deadline, get)?;
            }
        }
        Ok(sample)
    }

    /// Lets every source go, and returns whether none was overwritten meanwhile.
    fn unpin(&mut self, region: &mut GroupRegion, deadline: &mut Deadline) -> Result<bool> {
        let mut result = Ok(true);
        for source in &mut self.sources {
            let Some(version) = source.pinned.take() else { continue };
            let mut words = region.words(source.rank, source.area.offset, deadline);
            let is_whole = unpin(&mut words, version);
            result = result.and_then(|were_whole| Ok(were_whole & is_whole?));
        }
        result
    }
}
