//! A lane whose two ends have each other's files. Its work is done while it is posted.

use crate::exports::Exports;
use crate::file_request::{FileReply, FileRequest, FileRequests};
use crate::imports::Imports;
use crate::lane::listener::Accepted;
use crate::lane::mapped_regions::MappedRegions;
use crate::lane::receiver::{CorruptOutbox, Receiver};
use crate::lane::sender::Sender;
use crate::responder::ServedSocket;
use crate::shared::directory::Directory;
use crate::shared::outbox::Outbox;
use crate::shared::ready_bitmap::ReadyBitmap;
use crate::sys::copy::{self, TRANSFER_BYTES_MAX, WORD_BYTES};
use crate::sys::mapping::{Mapped, Mapping, acquire};
use crate::sys::socket::{self, FILES_MAX, HungUp, Socket, SocketSet, WAKE_UP};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, fence};
use tidewire_core::Reader;
use tidewire_core::driver::{
    Cause, Destination, LaneId, Message, Payload, Received, Refusal, Run, Target, Work,
};
use tidewire_core::memory::{Memory, Rights};

/// The most packets that one call reads. A socket holds fewer, so only a peer that floods it is cut
/// short.
const PACKETS_PER_TURN: usize = 64;
/// The peer is told of messages when the doorbell is rung. If it is awake, it is also told each
/// time that this many bytes have been sent.
const MARK_BYTES: usize = 16 << 10;
/// A sleeping peer is woken before the doorbell only after this many bytes, since it may take the
/// sender's core.
const WAKE_BYTES: usize = 1 << 20;
/// What each message counts towards those two thresholds, besides its payload.
const MESSAGE_COST_BYTES: usize = 512;

/// The directions in which a lane's long payloads can take one copy. In the others they take two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pulls {
    /// The peer reads this side's memory.
    pub by_peer: bool,
    /// This side reads the peer's.
    pub from_peer: bool,
}

/// Why a unit of work was not done.
#[derive(Clone, Copy)]
pub(crate) enum PostError {
    Refused(Refusal),
    /// The lane has taken the work, and fails before the work finishes.
    Broken(Cause),
    /// The lane has not taken the work, and fails because the peer has closed its end.
    Closed,
}

const FULL: PostError = PostError::Refused(Refusal::Full);
const FAULT: PostError = PostError::Refused(Refusal::Fault);

/// The parts of a [`ConnectedLane`] that this side makes without the peer.
pub(crate) struct LocalHalf {
    pub dialled: ServedSocket,
    pub outbox: Mapped<Outbox>,
    pub sender: Sender,
    pub receiver: Receiver,
    pub regions: MappedRegions,
    pub sockets: Arc<SocketSet>,
    pub peer_lane: LaneId,
    pub mappings_max: usize,
}

pub(crate) struct ConnectedLane {
    pub ours: Mapped<Outbox>,
    theirs: Mapped<Outbox>,
    sender: Sender,
    receiver: Receiver,
    regions: MappedRegions,
    directory: Mapped<Directory>,
    pub ready: Mapped<ReadyBitmap>,
    /// The socket that this side has dialled. Wake-ups and the responder's replies go out on it,
    /// and the peer's requests come in.
    pub dialled: ServedSocket,
    /// The socket that the peer has dialled. This side's requests go out on it.
    pub accepted: Socket,
    sockets: Arc<SocketSet>,
    peer_lane: LaneId,
    mappings_max: usize,
    /// Whether a store may be on its way that a later load could pass.
    has_written: bool,
    /// The bytes of the messages since the peer was last alerted.
    unannounced_bytes: usize,
    failure: Option<Cause>,
    /// The peer's `sleep_epoch` when this side last woke it.
    woken_epoch: u64,
    seen_withdrawals: u64,
    /// The requests that the peer has yet to answer.
    requested: FileRequests,
    awaited: AwaitedRegion,
}

/// The key of an unmapped region that posted work is waiting for, and how far its request has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AwaitedRegion {
    None,
    /// The next packet requests this key first, whatever the limit on mappings.
    Unrequested(u32),
    Requested(u32),
    /// The peer took the secret, but the file did not arrive or could not be mapped.
    Unmappable(u32),
}

impl ConnectedLane {
    /// Completes a lane. Fails unless the peer has sent its ready bitmap, its directory and its
    /// outbox.
    pub fn join(
        half: LocalHalf,
        (accepted, files): Accepted,
        imports: &mut Imports,
    ) -> Option<Self> {
        let LocalHalf {
            dialled,
            outbox,
            sender,
            receiver,
            regions,
            sockets,
            peer_lane,
            mappings_max,
        } = half;
        let [ready, directory, theirs] = files.into_array().ok()?;
        let mut connected = Self {
            ours: outbox,
            theirs: Mapped::adopt(theirs).ok()?,
            sender,
            receiver,
            regions,
            directory: Mapped::adopt(directory).ok()?,
            ready: Mapped::adopt(ready).ok()?,
            dialled,
            accepted,
            sockets,
            peer_lane,
            mappings_max,
            has_written: false,
            unannounced_bytes: 0,
            failure: None,
            woken_epoch: 0,
            seen_withdrawals: 0,
            requested: FileRequests::new(),
            awaited: AwaitedRegion::None,
        };
        imports.rewind();
        connected.send_requests(imports);
        Some(connected)
    }

    /// Does one unit of work, and returns the old value if it is an atomic. `imports` is called
    /// only for a region that is not mapped.
    #[inline(always)]
    pub fn perform<'a, M: Memory>(
        &mut self,
        work: Work<'_, M>,
        exports: &Exports,
        imports: impl FnOnce() -> &'a mut Imports,
    ) -> Result<Option<u64>, PostError> {
        let local = |span| exports.find(span).ok_or(PostError::Broken(Cause::LocalAccess));
        match work {
            Work::Write { from: span, .. } | Work::Read { to: span, .. }
                if span.length > TRANSFER_BYTES_MAX =>
            {
                return Err(FAULT);
            }
            Work::WriteInline { length, .. } if length as usize > WORD_BYTES => return Err(FAULT),
            Work::WriteInline { memory, offset, length, to } => {
                let to = self.resolve(to, length, Rights::WRITE, imports)?;
                // SAFETY: `resolve` has found `length` bytes that are mapped for writing.
                unsafe { copy::store_from(memory, offset, length, to) }.or(Err(FAULT))?;
            }
            Work::Write { from, to } => {
                let to = self.resolve(to, from.length, Rights::WRITE, imports)?;
                // SAFETY: both ranges are checked, and the local one is valid while it is registered.
                unsafe { copy::copy(local(from)?, to, from.length as usize) };
            }
            Work::Read { from, to } => {
                let from = self.resolve(from, to.length, Rights::READ, imports)?;
                self.fence_writes();
                // SAFETY: both ranges are checked, and the local one is valid while it is
                // registered.
                unsafe { copy::copy(from, local(to)?, to.length as usize) };
                return Ok(None);
            }
            Work::Atomic { at, atomic } => {
                let word = self.resolve(at, WORD_BYTES as u32, Rights::ATOMIC, imports)?;
                if !copy::is_aligned(word) {
                    return Err(PostError::Broken(Cause::RemoteRequest));
                }
                // An x86 atomic is a full barrier. Elsewhere a swap that fails is only a load.
                if !cfg!(target_arch = "x86_64") {
                    self.fence_writes();
                    self.has_written = true;
                }
                // SAFETY: the word is aligned, and a region with the atomic right is mapped for
                // writing.
                return Ok(Some(unsafe { copy::apply(atomic, word) }));
            }
            Work::Probe | Work::DeviceProbe(_) => {
                self.fence_writes();
                return self.check().map(|()| None);
            }
            Work::Send { header, payload } => return self.send(header, &payload).map(|()| None),
        }
        self.has_written = true;
        Ok(None)
    }

    /// Copies up to `count_max` transfers of a run, stops at the first that is out of bounds, and
    /// returns how many it has copied. All of them count as under way from the start, so it checks
    /// only once whether the region has been withdrawn.
    #[inline(always)]
    pub fn copy_run<M>(&mut self, run: &Run<'_, M>, exports: &Exports, count_max: usize) -> usize {
        let right = if run.is_write { Rights::WRITE } else { Rights::READ };
        let view = self.regions.find(run.remote.key, &self.directory);
        let far = view.and_then(|view| view.resolve_rest(run.remote, right));
        let (Some(near), Some(far), false) =
            (exports.find_rest(run.local), far, self.is_closed_by_peer())
        else {
            return 0;
        };
        let transfers = run.transfers[..count_max.min(run.transfers.len())].iter();
        if run.is_write {
            self.has_written = true;
            // SAFETY: the remote region is mapped for writing, and the local one is valid while it
            // is registered.
            unsafe {
                copy::copy_all(
                    near,
                    far,
                    transfers.map(|it| (it.local_offset, it.remote_offset, it.length)),
                )
            }
        } else {
            self.fence_writes();
            // SAFETY: the remote region is mapped, and the local one is valid while it is
            // registered.
            unsafe {
                copy::copy_all(
                    far,
                    near,
                    transfers.map(|it| (it.remote_offset, it.local_offset, it.length)),
                )
            }
        }
    }

    /// Makes the lane's stores visible to all before any later load.
    #[inline(always)]
    fn fence_writes(&mut self) {
        if self.has_written {
            fence(SeqCst);
            self.has_written = false;
        }
    }

    #[inline(always)]
    fn check(&self) -> Result<(), PostError> {
        match self.failure {
            Some(_) => Err(FULL),
            None if self.is_closed_by_peer() => Err(PostError::Closed),
            None => Ok(()),
        }
    }

    /// Finds where a range of the peer's memory is mapped in this process. A lane that has failed
    /// has no mappings, so it takes the slow path.
    #[inline(always)]
    fn resolve<'a>(
        &mut self,
        target: Target,
        length: u32,
        right: Rights,
        imports: impl FnOnce() -> &'a mut Imports,
    ) -> Result<*mut u8, PostError> {
        let view = self.regions.find(target.key, &self.directory);
        match view.and_then(|view| view.resolve(target, length, right)) {
            Some(place) if !self.is_closed_by_peer() => Ok(place),
            _ => self.resolve_slowly(target, length, right, imports()),
        }
    }

    #[cold]
    #[inline(never)]
    fn resolve_slowly(
        &mut self,
        target: Target,
        length: u32,
        right: Rights,
        imports: &mut Imports,
    ) -> Result<*mut u8, PostError> {
        const DENIED: PostError = PostError::Broken(Cause::RemoteAccess);
        let key = target.key;
        self.check()?;
        self.catch_up(imports);
        self.check()?;
        let place = match self.regions.find(key, &self.directory).copied() {
            Some(view) => view.resolve(target, length, right).ok_or(DENIED),
            None if !self.regions.is_listed(key, &self.directory) => Err(DENIED),
            None if imports.with_key(key).next().is_none() => Err(DENIED),
            None if self.awaited == AwaitedRegion::Unmappable(key) => {
                Err(PostError::Broken(Cause::RemoteOperation))
            }
            None if matches!(self.awaited, AwaitedRegion::Requested(_)) => Err(FULL),
            None => {
                self.awaited = AwaitedRegion::Unrequested(key);
                Err(FULL)
            }
        };
        self.send_requests(imports);
        place
    }

    #[inline(never)]
    fn send<M: Memory>(&mut self, header: &[u8], payload: &Payload<M>) -> Result<(), PostError> {
        self.check()?;
        self.sender
            .send([&self.ours, &self.theirs], header, payload)
            .map_err(PostError::Refused)?;
        self.unannounced_bytes += payload.length() + MESSAGE_COST_BYTES;
        let is_asleep = || self.directory.sleep_epoch.0.load(Relaxed) % 2 == 1;
        if self.unannounced_bytes >= MARK_BYTES
            && (self.unannounced_bytes >= WAKE_BYTES || !is_asleep())
        {
            self.alert();
        }
        Ok(())
    }

    /// Tells the peer of the messages so far. Returns whether it is sure to find them.
    pub fn announce(&mut self) -> bool {
        if self.unannounced_bytes > 0 {
            self.alert();
        }
        // A peer that fails says so before it looks for messages a last time.
        !self.is_closed_by_peer()
    }

    /// Tells the peer to poll this lane. That takes a system call only the first time in each of
    /// the peer's sleeps.
    fn alert(&mut self) {
        self.ready.mark(self.peer_lane);
        // Pairs with the fences in `arm` and `fail`: either the peer sees the mark, or this side
        // sees that the peer is asleep or closed.
        fence(SeqCst);
        (self.has_written, self.unannounced_bytes) = (false, 0);
        let sleep_epoch = self.directory.sleep_epoch.0.load(Relaxed);
        if sleep_epoch % 2 == 1 && sleep_epoch != self.woken_epoch {
            self.woken_epoch = sleep_epoch;
            socket::wake(self.dialled.as_fd());
        }
    }

    /// Stops all work. The messages that the peer counts as delivered can still be read.
    pub fn fail(&mut self, cause: Cause) {
        self.failure.get_or_insert(cause);
        self.regions.clear();
        self.recall();
        self.ours.closed.0.store(1, Release);
        fence(SeqCst);
    }

    /// Returns whether a message waits. A lane that has failed returns the cause once no message is
    /// left.
    pub fn has_message(&mut self, imports: &mut Imports) -> Result<bool, Cause> {
        self.sweep(imports);
        if !self.sender.lends(&self.theirs) && self.sender.has_loans([&self.ours, &self.theirs]) {
            self.recall();
        }
        let found = self.receiver.peek(&self.theirs);
        if self.receiver.has_made_room(&self.theirs) {
            self.alert();
        }
        match found {
            Ok(true) => Ok(true),
            Ok(false) => self.failure.map_or(Ok(false), Err),
            Err(CorruptOutbox) => Err(Cause::BadResponse),
        }
    }

    pub fn message(&self) -> Message {
        self.receiver.message(&self.theirs)
    }

    pub fn receive<M: Memory>(&mut self, to: Destination<'_, M>, scratch: &mut [u8]) -> Received {
        let received = self.receiver.receive([&self.ours, &self.theirs], to, scratch);
        if received == Received::Partial {
            self.alert();
        }
        received
    }

    /// Keeps the peer from reading `cells` from now on. What was sent from them still arrives.
    pub fn withdraw(&mut self, cells: &[AtomicU8]) {
        if self.sender.has_lent([&self.ours, &self.theirs], cells) {
            self.recall();
        }
    }

    pub fn pulls(&self) -> Pulls {
        Pulls { by_peer: self.sender.lends(&self.theirs), from_peer: self.receiver.pulls() }
    }

    /// Copies the lent payloads to the outbox, and tells the peer to read them there.
    #[cold]
    fn recall(&mut self) {
        if self.sender.has_loans([&self.ours, &self.theirs]) {
            let lives = || !socket::has_hung_up(self.dialled.as_fd());
            self.sender.recall([&self.ours, &self.theirs], lives);
            self.alert();
        }
    }

    #[inline(always)]
    fn is_closed_by_peer(&self) -> bool {
        self.theirs.closed.0.load(Relaxed) != 0
    }

    /// Takes wake-ups and replies from the socket, and notices if the peer is gone. The rail must
    /// no longer be armed, since the peer sends only one wake-up for each sleep.
    pub fn service(&mut self, imports: &mut Imports) {
        self.read_accepted(imports);
        self.send_requests(imports);
    }

    /// Requests the file of a new import, as soon as the peer has answered the earlier requests.
    pub fn import(&mut self, imports: &mut Imports) {
        self.regions.reserve(imports.len());
        self.catch_up(imports);
        self.send_requests(imports);
    }

    /// Reads the accepted socket, even while the rail is armed. If that takes a wake-up, the rail's
    /// descriptor is made readable in its place.
    fn catch_up(&mut self, imports: &mut Imports) {
        if self.read_accepted(imports) {
            self.sockets.raise();
        }
    }

    /// Maps the regions whose files have arrived, and unmaps those that were withdrawn. Returns
    /// whether it has taken a wake-up from the socket.
    fn read_accepted(&mut self, imports: &mut Imports) -> bool {
        let (mut buffer, mut is_woken) = ([0; FILES_MAX * FileReply::BYTES], false);
        for _ in 0..PACKETS_PER_TURN {
            match socket::receive(self.accepted.as_fd(), &mut buffer) {
                Ok(Some((WAKE_UP, _))) => is_woken = true,
                Ok(Some((replies, files))) => self.take_answer(Reader(replies), files, imports),
                Ok(None) => break,
                Err(HungUp) => {
                    self.hang_up();
                    break;
                }
            }
        }
        self.sweep(imports);
        is_woken
    }

    fn take_answer(&mut self, mut replies: Reader, files: socket::Files, imports: &mut Imports) {
        let mut files = files.into_iter();
        for request in std::mem::take(&mut self.requested) {
            let Some(reply) =
                FileReply::decode(&mut replies).filter(|reply| reply.key == request.key)
            else {
                imports.remove(request);
                continue;
            };
            let file = files.next();
            if file.is_none() {
                tracing::warn!(
                    "the file of a peer's region was dropped on arrival, as happens at this \
                     process's limit of file descriptors: raise `ulimit -n`"
                );
            }
            let file = file.filter(|_| self.failure.is_none());
            let mapped =
                file.and_then(|file| self.regions.insert(&reply, file.as_fd(), &self.directory));
            if mapped.is_none() && self.awaited == AwaitedRegion::Requested(request.key) {
                self.awaited = AwaitedRegion::Unmappable(request.key);
            }
        }
        if let AwaitedRegion::Requested(_) = self.awaited {
            self.awaited = AwaitedRegion::None;
        }
    }

    /// Sends the next packet of requests, unless one is unanswered.
    ///
    /// Unread replies count against the files that the user may have in flight. So a packet has
    /// more than one request only while work waits for it, when the reply will soon be read.
    fn send_requests(&mut self, imports: &mut Imports) {
        if !self.requested.is_empty() || self.check().is_err() {
            return;
        }
        if let AwaitedRegion::Unrequested(key) = self.awaited {
            if self.regions.is_missing(key, &self.directory) {
                self.requested.extend(imports.with_key(key).take(FILES_MAX));
            }
            self.awaited = if self.requested.is_empty() {
                AwaitedRegion::None
            } else {
                AwaitedRegion::Requested(key)
            };
        }
        let count = if self.requested.is_empty() { 1 } else { FILES_MAX };
        while self.requested.len() < count.min(self.mappings_max.saturating_sub(Mapping::count()))
            && let Some(request) = imports.take_unrequested()
        {
            if !self.regions.is_listed(request.key, &self.directory) {
                imports.remove(request);
            } else if self.regions.is_missing(request.key, &self.directory)
                && !self.requested.contains(&request)
            {
                self.requested.extend([request]);
            }
        }
        let packet: heapless::Vec<u8, { FILES_MAX * FileRequest::BYTES }> =
            self.requested.iter().flat_map(FileRequest::encode).collect();
        // If sending fails, work that needs one of these regions requests it again, or finds that
        // the peer is gone.
        if !packet.is_empty() && socket::send(self.accepted.as_fd(), &packet, &[]).is_err() {
            (self.requested, self.awaited) = (FileRequests::new(), AwaitedRegion::None);
        }
    }

    /// Unmaps the regions that the peer has withdrawn, and forgets their secrets.
    fn sweep(&mut self, imports: &mut Imports) {
        let withdrawals = acquire(&self.directory.withdrawals.0);
        let seen = std::mem::replace(&mut self.seen_withdrawals, withdrawals);
        if seen == withdrawals {
            return;
        }
        for key in self.directory.withdrawn(seen..withdrawals) {
            if !self.regions.is_listed(key, &self.directory) {
                self.regions.remove(key);
                imports.remove_key(key);
            }
        }
        if !self.directory.remembers(seen) {
            self.regions.sweep(&self.directory);
            imports.retain_keys(|key| self.regions.is_listed(key, &self.directory));
        }
    }

    /// As on a NIC, a peer's orderly close is no event until work is posted. Its death is one.
    fn hang_up(&mut self) {
        if self.is_closed_by_peer() {
            self.regions.clear();
        } else {
            self.fail(Cause::Stopped);
        }
    }
}

impl Drop for ConnectedLane {
    fn drop(&mut self) {
        self.fail(Cause::Stopped);
    }
}
