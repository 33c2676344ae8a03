//! The calls that an application makes on one endpoint, each recorded as it is made.

use std::cell::RefCell;

use tidewire_core::memory::Rights;
use tidewire_core::{
    EndpointId, EndpointInfo, Error, Local, Operation, Remote, RemoteId, RequestId, Resource,
};

use super::spec::{OperationSpec, pattern};
use super::{Node, Region};
use crate::history::{AreaId, History, Kind, Role, Side, SideId, Tick, WorkId};
use crate::rule::Rule;

/// The calls that an application can make on one side of a connection.
pub struct Caller<'w, 'a> {
    pub(super) side: SideId,
    pub(super) endpoint: EndpointId,
    pub(super) node: &'w mut Node<'a>,
    pub(super) imports: &'w mut Vec<(AreaId, RemoteId)>,
    pub(super) own: &'w [Region],
    pub(super) peers: &'w [Region],
    pub(super) history: &'w RefCell<History>,
}

impl Caller<'_, '_> {
    /// The endpoint.
    pub fn endpoint(&self) -> EndpointId {
        self.endpoint
    }

    /// What the worker says of the endpoint.
    pub fn info(&self) -> Result<EndpointInfo, Error> {
        self.node.worker.endpoint_info(self.endpoint)
    }

    /// Submits an operation on ranges of its own.
    pub fn submit(&mut self, spec: impl Into<OperationSpec>) -> Result<WorkId, Error> {
        let spec = spec.into();
        let remote = self.import(&self.peers[spec.remote])?;
        let (id, local, remote) = self.begin_operation(&spec, remote);
        self.history.borrow_mut().works[id.0].silent = spec.silent;
        let operation = match self.history.borrow()[id].kind {
            Kind::Atomic(atomic) => Operation::Atomic(remote, atomic),
            Kind::Get => Operation::Get(local, remote),
            _ => Operation::Put(local, remote),
        };
        let worker = &mut self.node.worker;
        let request = match spec.silent {
            true => worker.submit_silent(operation).map(|()| None),
            false => worker.submit(operation).map(Some),
        };
        self.conclude(id, request)
    }

    /// Sends a notification of `length` bytes, or more if that is what it takes to tell it apart.
    pub fn notify(&mut self, length: usize) -> Result<WorkId, Error> {
        let id = self.begin_notification(length);
        let bytes = self.history.borrow()[id].bytes.clone();
        let request = self.node.worker.notify(self.endpoint, &bytes);
        self.conclude(id, request.map(Some))
    }

    /// Flushes the endpoint.
    pub fn flush(&mut self) -> Result<WorkId, Error> {
        let id = self.begin(Kind::Flush);
        let request = self.node.worker.flush(self.endpoint);
        self.conclude(id, request.map(Some))
    }

    /// Flushes every endpoint of its worker.
    pub fn flush_all(&mut self) -> Result<WorkId, Error> {
        let id = self.begin(Kind::FlushAll);
        let request = self.node.worker.flush_all();
        self.conclude(id, request.map(Some))
    }

    /// Sets a fence.
    pub fn fence(&mut self) -> Result<(), Error> {
        self.node.worker.fence(self.endpoint)?;
        self.record("fence", |side, now| side.fences.push(now));
        Ok(())
    }

    /// Takes every completion, so as to know of every failure, and acknowledges them.
    pub fn acknowledge(&mut self) -> Result<(), Error> {
        self.node.take_completions();
        self.node.worker.acknowledge(self.endpoint)?;
        self.record("acknowledge", |side, now| side.acknowledgements.push(now));
        Ok(())
    }

    /// Closes the endpoint gracefully.
    pub fn close(&mut self) -> Result<(), Error> {
        self.node.worker.close(self.endpoint)?;
        self.record("close", |side, now| _ = side.closed.get_or_insert(now));
        Ok(())
    }

    /// Closes the endpoint by force.
    pub fn abort(&mut self) -> Result<(), Error> {
        self.node.worker.abort(self.endpoint)?;
        self.record("abort", |side, now| _ = side.aborted.get_or_insert(now));
        Ok(())
    }

    /// Revokes the peer's access.
    pub fn revoke(&mut self) -> Result<(), Error> {
        self.node.worker.revoke(self.endpoint)?;
        self.record("revoke", |side, now| _ = side.revoked.get_or_insert(now));
        Ok(())
    }

    /// Cancels a request, a task or a batch, unless its handle is stale.
    pub fn cancel(&mut self, work: WorkId) -> Result<(), Error> {
        let Node { worker, requests, batches, plan, .. } = &mut *self.node;
        let role = self.history.borrow()[work].role;
        let result = match role {
            Role::Request => {
                let request = requests.iter().find(|&&(_, known)| known == work);
                request.map(|&(request, _)| worker.cancel(request))
            }
            Role::Batch { .. } => batches.id(work).map(|batch| worker.cancel_batch(batch)),
            Role::Task { batch } => {
                batches.id(batch).map(|id| worker.cancel_task(id, work.0 - batch.0 - 1))
            }
        };
        let Some(result) = result else { return Ok(()) };
        let has_ended = self.history.borrow()[work].ended.is_some();
        // Only its completion tells that a request has ended.
        let is_right = match result {
            Ok(()) => plan.cancels || has_ended || role == Role::Request,
            Err(error) => error == Error::Unsupported && !plan.cancels && !has_ended,
        };
        if plan.cancels {
            self.history.borrow_mut().stop(work, |work| &mut work.cancelled);
        }
        if !is_right {
            self.node.complain(Rule::Cancel, &format!("answered {result:?} for work {}", work.0));
        }
        self.node.wake();
        result
    }

    /// Replaces one of its lanes.
    pub fn replace_lane(&mut self, lane: u16) -> Result<(), Error> {
        self.node.worker.replace_lane(self.endpoint, lane)?;
        self.record("replace a lane", |side, now| _ = side.harmed.get_or_insert(now));
        Ok(())
    }

    /// Begins the record of an operation or a task, and gives it its ranges.
    pub(super) fn begin_operation(
        &mut self,
        spec: &OperationSpec,
        remote: RemoteId,
    ) -> (WorkId, Local, Remote) {
        let (own, peers) = (&self.own[spec.local], &self.peers[spec.remote]);
        let history = &mut *self.history.borrow_mut();
        let (id, [from, to]) = spec.begin(history, self.side, [own, peers]);
        (id, own.id.slice(from, history[id].bytes.len() as u64), remote.at(to))
    }

    /// Begins the record of a notification, and gives it bytes that no other has.
    pub(super) fn begin_notification(&mut self, length: usize) -> WorkId {
        let id = self.begin(Kind::Notify);
        let mut bytes = pattern(id.0 as u64, length);
        let works = &mut self.history.borrow_mut().works;
        while works[..id.0].iter().any(|work| work.kind == Kind::Notify && work.bytes == bytes) {
            bytes = pattern(id.0 as u64, bytes.len() + 1);
        }
        works[id.0].bytes = bytes;
        id
    }

    /// Imports a region if need be, releasing those that are not in use if there is no room.
    pub(super) fn import(&mut self, region: &Region) -> Result<RemoteId, Error> {
        if let Some(&(_, remote)) = self.imports.iter().find(|(area, _)| *area == region.area) {
            return Ok(remote);
        }
        let worker = &mut self.node.worker;
        let remote = worker.import(self.endpoint, &region.descriptor).inspect_err(|&error| {
            if error == Error::Full(Resource::Remotes) {
                self.imports.retain(|&(_, remote)| worker.release(remote).is_err());
            }
        })?;
        self.imports.push((region.area, remote));
        if self.info()?.wants_rendezvous_buffers {
            let [outgoing, incoming] = [Rights::READ, Rights::WRITE].map(|rights| {
                Region::of_buffers(self.history, self.node, rights)
                    .expect("it has bounce buffers")
                    .id
            });
            self.node.worker.set_rendezvous_buffers(self.endpoint, outgoing, incoming)?;
        }
        Ok(remote)
    }

    pub(super) fn begin(&mut self, kind: Kind) -> WorkId {
        self.history.borrow_mut().begin(self.side, kind)
    }

    pub(super) fn conclude(
        &mut self,
        id: WorkId,
        request: Result<Option<RequestId>, Error>,
    ) -> Result<WorkId, Error> {
        let request = request.inspect_err(|error| {
            let history = &mut *self.history.borrow_mut();
            history.note(format_args!("work {} is refused: {error:?}", id.0));
            history.retract(id);
            // The worker then serves each busy endpoint once more before it is idle, which takes small turns a while.
            self.node.is_asleep &= self.node.plan.budget.is_none();
        })?;
        self.node.wake();
        self.node.requests.extend(request.map(|request| (request, id)));
        Ok(id)
    }

    fn record(&mut self, call: &str, change: impl FnOnce(&mut Side, Tick)) {
        let now = self.history.borrow_mut().note(format_args!("side {}: {call}", self.side.0));
        change(&mut self.history.borrow_mut().sides[self.side.0], now);
        self.node.wake();
    }
}
