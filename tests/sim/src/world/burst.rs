//! Flows and their bursts, and judging whether each was rightly taken or refused.

use tidewire_core::{Error, Flow, Object, RequestId, Resource, Shortfall, Transfer};

use super::{Caller, Node, OperationKind, OperationSpec, Region, network};
use crate::history::{AreaId, End, History, Kind, SideId, WorkId};
use crate::plan::NodePlan;
use crate::rule::Rule;

/// A flow that an application keeps, however long its regions last.
#[derive(Clone, Copy, Debug)]
pub struct KeptFlow {
    /// The side that its operations belong to.
    pub side: SideId,
    flow: Flow,
    /// Its two regions, counted as in an [`OperationSpec`].
    local: usize,
    remote: usize,
}

/// One call on a burst.
#[derive(Clone, Copy, Debug)]
pub enum BurstCall {
    /// Submits an operation on ranges of its own.
    Submit {
        /// Its bytes.
        length: usize,
        /// Whether it gets no completion.
        silent: bool,
        /// The end at which the CPU faults.
        faulty: Option<End>,
    },
    /// Submits a list of operations in one call.
    SubmitAll {
        /// The bytes of each.
        lengths: &'static [usize],
        /// Whether they get no completions.
        silent: bool,
        /// The index of the operation at which the CPU faults, and the end at which it does.
        faulty: Option<(usize, End)>,
        /// The index of the operation whose local range does not fit its region.
        stray: Option<usize>,
    },
    /// Submits two bytes at this offset, from which they do not fit the region at one end.
    OutOfBounds(End, u64),
    /// Rings the doorbell.
    Ring,
}

/// How the application lets go of a burst.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BurstEnd {
    /// It drops the burst.
    Drop,
    /// It leaks the burst, so that no destructor runs.
    Forget,
}

/// Something that a flow or a burst has met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BurstEvent {
    /// It had posted work since its last doorbell, and then was rung, dropped or forgotten.
    Rung,
    Dropped,
    Forgotten,
    /// An operation was not posted at once, for this cause.
    FullLane,
    Fence,
    Long,
    NotNative,
    /// An operation was posted while an earlier one of the burst waited.
    Overtaking,
    /// An operation was refused.
    OutOfBounds,
    NoRequestSlot,
    /// A list was refused from some later operation on.
    Shortfall,
    /// The flow was refused, for this cause.
    Closing,
    Deregistered,
    Released,
    Ended,
    /// Another region had the slot of the one that was gone.
    RegionSlotReused,
    RemoteSlotReused,
}

impl BurstEvent {
    pub const ALL: [Self; 17] = [
        Self::Rung,
        Self::Dropped,
        Self::Forgotten,
        Self::FullLane,
        Self::Fence,
        Self::Long,
        Self::NotNative,
        Self::Overtaking,
        Self::OutOfBounds,
        Self::NoRequestSlot,
        Self::Shortfall,
        Self::Closing,
        Self::Deregistered,
        Self::Released,
        Self::Ended,
        Self::RegionSlotReused,
        Self::RemoteSlotReused,
    ];
}

impl KeptFlow {
    fn spec(&self, length: usize) -> OperationSpec {
        let op = if self.flow.is_put() {
            OperationKind::Put(length)
        } else {
            OperationKind::Get(length)
        };
        OperationSpec { local: self.local, remote: self.remote, ..op.into() }
    }

    /// Enters the operations of a [list](BurstCall::SubmitAll) in the history.
    fn begin_all(
        &self,
        history: &mut History,
        regions: [&Region; 2],
        (lengths, silent, faulty): (&[usize], bool, Option<(usize, End)>),
    ) -> (Vec<WorkId>, Vec<Transfer>) {
        let begin = |(place, &length)| {
            let faulty = faulty.filter(|&(at, _)| at == place).map(|(_, end)| end);
            let (id, [local_offset, remote_offset]) =
                OperationSpec { faulty, ..self.spec(length) }.begin(history, self.side, regions);
            history.works[id.0].silent = silent;
            (id, Transfer { local_offset, remote_offset, length: length as u64 })
        };
        lengths.iter().enumerate().map(begin).unzip()
    }
}

impl Caller<'_, '_> {
    /// Makes the flow that has the direction and the regions of a put or a get.
    pub fn flow(&mut self, spec: impl Into<OperationSpec>) -> Result<KeptFlow, Error> {
        let OperationSpec { op, local, remote, .. } = spec.into();
        let (own, peers) = (self.own[local].id, self.import(&self.peers[remote])?);
        let flow = match op {
            OperationKind::Put(_) => self.node.worker.put_flow(own, peers)?,
            _ => self.node.worker.get_flow(own, peers)?,
        };
        let kept = KeptFlow { side: self.side, flow, local, remote };
        self.node.flows.push(kept);
        Ok(kept)
    }

    /// Releases the remote region of a flow.
    pub fn release(&mut self, kept: &KeptFlow) -> Result<(), Error> {
        self.node.worker.release(kept.flow.remote())?;
        self.imports.retain(|&(_, remote)| remote != kept.flow.remote());
        Ok(())
    }

    /// Makes all of `calls` in one burst, and returns its operations, or the first refusal of one that is
    /// in range. A flow that has gone stale must be refused, and has none.
    pub fn burst(
        &mut self,
        kept: &KeptFlow,
        calls: &[BurstCall],
        end: BurstEnd,
    ) -> Result<Vec<WorkId>, Error> {
        assert_eq!(kept.side, self.side, "the flow is another side's");
        let due = self.refusal_of(kept);
        let (side, regions) = (self.side, [&self.own[kept.local], &self.peers[kept.remote]]);
        let Node { worker, requests, burst_events: seen, plan, .. } = &mut *self.node;
        let note = |fact| self.history.borrow_mut().note(format_args!("side {} {fact}", side.0));
        let complain = |what| self.history.borrow_mut().complain(Rule::Honest, what);

        note(format!("begins a burst of {kept:x?}"));
        let mut burst = match (worker.burst(&kept.flow), due) {
            (Ok(burst), None) => burst,
            (burst, due) => {
                if burst.as_ref().err() != due.as_ref() {
                    complain(format!("a burst got {:?} in place of {due:?}", burst.err()));
                }
                return Ok(Vec::new());
            }
        };
        let mut results = Vec::new();
        let (mut has_posted, mut is_unrung, mut has_waiting) = (false, false, false);
        for &call in calls {
            let [posts, rings] = posts_and_rings();
            match call {
                BurstCall::Submit { length, silent, faulty } => {
                    let spec = OperationSpec { faulty, ..kept.spec(length) };
                    let (id, [from, to]) =
                        spec.begin(&mut self.history.borrow_mut(), side, regions);
                    self.history.borrow_mut().works[id.0].silent = silent;
                    let result = match silent {
                        true => burst.submit_silent(from, to, length as u64),
                        false => (burst.submit(from, to, length as u64))
                            .map(|request| requests.push((request, id))),
                    };
                    let history = &mut *self.history.borrow_mut();
                    if let Err(error) = result {
                        history.retract(id);
                        let is_full = error == Error::Full(Resource::Requests);
                        seen.extend(is_full.then_some(BurstEvent::NoRequestSlot));
                    } else if history.posts[history[side].node].0 < history[id].submitted {
                        seen.extend(cause_of_wait(history, plan, id, has_posted));
                        has_waiting = true;
                    } else {
                        seen.extend(has_waiting.then_some(BurstEvent::Overtaking));
                        has_posted = true;
                    }
                    results.push(result.map(|()| id));
                }
                BurstCall::SubmitAll { lengths, silent, faulty, stray } => {
                    let (works, mut transfers) = kept.begin_all(
                        &mut self.history.borrow_mut(),
                        regions,
                        (lengths, silent, faulty),
                    );
                    let stray = stray.filter(|&place| place < works.len());
                    stray.into_iter().for_each(|place| transfers[place].local_offset = 1 << 32);
                    if kept.flow.check(&transfers).is_ok() == stray.is_some() {
                        complain(format!("a flow misjudged {transfers:?}"));
                    }
                    let mut ids = vec![RequestId::NONE; works.len()];
                    let result = match silent {
                        true => burst.submit_all_silent(&transfers),
                        false => burst.submit_all(&transfers, &mut ids),
                    };
                    let taken = result.err().map_or(works.len(), |shortfall| shortfall.taken);
                    if !silent {
                        requests.extend(ids.into_iter().zip(works.iter().copied()).take(taken));
                    }
                    results.extend(works[..taken].iter().copied().map(Ok));
                    match result {
                        Err(Shortfall { refusal: Error::OutOfBounds { .. }, .. })
                            if stray == Some(taken) => {}
                        _ if stray.is_some_and(|place| place < taken) => {
                            complain(format!("{call:?} got {result:?}"));
                        }
                        Err(Shortfall { refusal, .. }) => results.push(Err(refusal)),
                        Ok(()) => {}
                    }
                    if let Some(&refused) = works.get(taken) {
                        self.history.borrow_mut().retract(refused);
                        seen.extend((taken > 0).then_some(BurstEvent::Shortfall));
                    }
                }
                BurstCall::OutOfBounds(end, offset) => {
                    let (due, [from, to]) = match end {
                        End::Local => (Object::Region, [offset, 0]),
                        End::Remote => (Object::Remote, [0, offset]),
                    };
                    match burst.submit_silent(from, to, 2) {
                        Err(Error::OutOfBounds { object, .. }) if object == due => {}
                        other => complain(format!("{call:?} got {other:?}")),
                    }
                    seen.push(BurstEvent::OutOfBounds);
                }
                BurstCall::Ring => {
                    note("rings its burst".into());
                    burst.ring();
                    seen.extend(is_unrung.then_some(BurstEvent::Rung));
                }
            }
            let now = posts_and_rings();
            is_unrung = (is_unrung || now[0] > posts) && now[1] == rings;
        }
        note(format!("ends its burst: {end:?}"));
        if end == BurstEnd::Forget {
            std::mem::forget(burst);
            seen.extend(is_unrung.then_some(BurstEvent::Forgotten));
        } else {
            drop(burst);
            seen.extend(is_unrung.then_some(BurstEvent::Dropped));
        }
        self.node.wake();
        results.into_iter().collect()
    }

    /// How a burst of a flow must be refused now, if it must.
    fn refusal_of(&mut self, kept: &KeptFlow) -> Option<Error> {
        use BurstEvent::*;
        let (history, flow) = (self.history.borrow(), kept.flow);
        let is_live = |area: AreaId| history.areas[area.0].revoked.is_none();
        let mut regions = self.own.iter().filter(|region| is_live(region.area));
        let mut remotes = self.imports.iter().map(|&(_, remote)| remote);
        let (error, events): (_, &[_]) = if !is_live(self.own[kept.local].area) {
            let is_reused = regions.any(|region| region.id.slot() == flow.local().slot());
            (Error::Stale(Object::Region), &[Deregistered, RegionSlotReused][..=is_reused.into()])
        } else if history[self.side].ended.is_some() {
            (Error::Stale(Object::Remote), &[Ended])
        } else if remotes.clone().all(|remote| remote != flow.remote()) {
            let is_reused = remotes.any(|remote| remote.slot() == flow.remote().slot());
            (Error::Stale(Object::Remote), &[Released, RemoteSlotReused][..=is_reused.into()])
        } else if !self.info().is_ok_and(|info| info.connected) {
            (Error::NotConnected, &[Closing])
        } else {
            return None;
        };
        self.node.burst_events.extend(events);
        Some(error)
    }
}

fn posts_and_rings() -> [u64; 2] {
    network(|network| [network.counters().posts(), network.counters().rings()])
}

/// Why an operation of a burst was not posted at once, if that is plain from outside. `follows_post`
/// says that the burst has a lane.
fn cause_of_wait(
    history: &History,
    plan: &NodePlan,
    work: WorkId,
    follows_post: bool,
) -> Option<BurstEvent> {
    let work = &history[work];
    let areas = [work.local?, work.remote?].map(|place| history.areas[place.area.0].plan);
    let length = work.bytes.len() as u32;
    let is_sliced = history.side_of(work).lanes > 1 && length > plan.config.slice_bytes_max;
    if areas.iter().any(|area| !area.keyed) {
        Some(BurstEvent::NotNative)
    } else if !follows_post {
        let mut earlier = history.fenced_before(work).filter(|earlier| earlier.kind == Kind::Put);
        earlier.any(|put| !put.silent && put.ended.is_none()).then_some(BurstEvent::Fence)
    } else if is_sliced || plan.rails.iter().all(|rail| length > rail.transfer_bytes_max) {
        Some(BurstEvent::Long)
    } else {
        // No lane cuts a get this short, and the CPU does not read it, so only a full lane can have
        // held it up.
        (length <= 16 && work.kind == Kind::Get).then_some(BurstEvent::FullLane)
    }
}
