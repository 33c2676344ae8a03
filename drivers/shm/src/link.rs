//! A lane whose two ends have each other's files. Its work is done while it is posted.

use crate::asks::{Ask, Asks, Offer};
use crate::bell::Bell;
use crate::copy::{self, TRANSFER_BYTES_MAX, WORD_BYTES};
use crate::door::Guest;
use crate::exports::{Directory, Exports};
use crate::imports::Imports;
use crate::mailbox::{Garbage, Mailbox, Outbox};
use crate::mapping::{Mapped, Mapping, acquire};
use crate::responder::Outlet;
use crate::socket::{self, FILES_MAX, HungUp, NUDGE, Socket, Watch};
use crate::windows::Windows;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::fence;
use tidewire_core::driver::{Cause, LaneId, Payload, Refusal, Run, Target, Work};
use tidewire_core::memory::{Memory, Rights};

/// More than a socket holds, so that only a peer that floods one is cut short.
const PACKETS_PER_TURN: usize = 64;

/// Why a unit of work was not done.
#[derive(Clone, Copy)]
pub(crate) enum Setback {
    Refused(Refusal),
    /// The lane has taken it, and fails before it finishes.
    Broken(Cause),
    /// The lane has not taken it, and fails, because the peer has closed its end.
    Closed,
}

const FULL: Setback = Setback::Refused(Refusal::Full);
const FAULT: Setback = Setback::Refused(Refusal::Fault);

/// This side's half of a link, which it makes without the peer.
pub(crate) struct Half {
    pub outlet: Outlet,
    pub outbox: Mapped<Outbox>,
    pub windows: Windows,
    pub watch: Arc<Watch>,
    pub peer_lane: LaneId,
    pub mappings_max: usize,
}

pub(crate) struct Link {
    pub mailbox: Mailbox,
    windows: Windows,
    directory: Mapped<Directory>,
    pub bell: Mapped<Bell>,
    /// Wake-ups and the responder's answers go out on it, and the peer's asks come in.
    pub outlet: Outlet,
    /// The other end of the peer's outlet.
    pub inlet: Socket,
    watch: Arc<Watch>,
    peer_lane: LaneId,
    mappings_max: usize,
    /// Whether a store may be on its way that a later load could pass.
    has_written: bool,
    failure: Option<Cause>,
    /// The peer's sleep from which it was last woken.
    woken_nap: u64,
    seen_withdrawals: u64,
    /// The asks that the peer has yet to answer.
    asked: Asks,
    need: Need,
}

/// Where work stands that needs a region which is not mapped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    None,
    /// The next packet asks for this key first, whatever the limit on mappings.
    Unasked(u32),
    Asked(u32),
    /// The peer took the secret, but the file did not arrive or could not be mapped.
    Unmet(u32),
}

impl Link {
    /// Fails unless the guest has brought its bell, its directory and its outbox.
    pub fn join(half: Half, (inlet, files): Guest, imports: &mut Imports) -> Option<Self> {
        let Half { outlet, outbox, windows, watch, peer_lane, mappings_max } = half;
        let [bell, directory, theirs] = files.into_array().ok()?;
        let mut link = Self {
            mailbox: Mailbox::new(outbox, Mapped::adopt(theirs).ok()?),
            windows,
            directory: Mapped::adopt(directory).ok()?,
            bell: Mapped::adopt(bell).ok()?,
            outlet,
            inlet,
            watch,
            peer_lane,
            mappings_max,
            has_written: false,
            failure: None,
            woken_nap: 0,
            seen_withdrawals: 0,
            asked: Asks::new(),
            need: Need::None,
        };
        imports.rewind();
        link.ask(imports);
        Some(link)
    }

    /// Does one unit of work, and returns what an atomic found. Only a region that is not mapped
    /// needs `imports`.
    #[inline(always)]
    pub fn perform<'a, M: Memory>(
        &mut self,
        work: Work<'_, M>,
        exports: &Exports,
        imports: impl FnOnce() -> &'a mut Imports,
    ) -> Result<Option<u64>, Setback> {
        let local = |span| exports.find(span).ok_or(Setback::Broken(Cause::LocalAccess));
        match work {
            Work::Write { from: span, .. } | Work::Read { to: span, .. }
                if span.length > TRANSFER_BYTES_MAX =>
            {
                return Err(FAULT);
            }
            Work::WriteInline { length, .. } if length as usize > WORD_BYTES => return Err(FAULT),
            Work::WriteInline { memory, offset, length, to } => {
                let to = self.reach(to, length, Rights::WRITE, imports)?;
                // SAFETY: `reach` found that many bytes that are mapped for writing.
                unsafe { copy::store_from(memory, offset, length, to) }.or(Err(FAULT))?;
            }
            Work::Write { from, to } => {
                let to = self.reach(to, from.length, Rights::WRITE, imports)?;
                // SAFETY: both ranges are checked, and the local one is valid while it is registered.
                unsafe { copy::copy(local(from)?, to, from.length as usize) };
            }
            Work::Read { from, to } => {
                let from = self.reach(from, to.length, Rights::READ, imports)?;
                self.settle();
                // SAFETY: as for a write.
                unsafe { copy::copy(from, local(to)?, to.length as usize) };
                return Ok(None);
            }
            Work::Atomic { at, atomic } => {
                let word = self.reach(at, WORD_BYTES as u32, Rights::ATOMIC, imports)?;
                if !copy::is_aligned(word) {
                    return Err(Setback::Broken(Cause::RemoteRequest));
                }
                // An x86 atomic is a full barrier. Elsewhere a swap that fails is only a load.
                if !cfg!(target_arch = "x86_64") {
                    self.settle();
                    self.has_written = true;
                }
                // SAFETY: the word is aligned, and this right has it mapped for writing.
                return Ok(Some(unsafe { copy::apply(atomic, word) }));
            }
            Work::Probe | Work::DeviceProbe(_) => {
                self.settle();
                return self.check().map(|()| None);
            }
            Work::Send { header, payload } => return self.send(header, &payload).map(|()| None),
        }
        self.has_written = true;
        Ok(None)
    }

    /// Copies the bytes of the first `count_max` of a run, for as long as nothing is amiss. Returns how many
    /// those are. They count as under way from the start, so a withdrawal of the region is not looked for again.
    #[inline(always)]
    pub fn copy_run<M>(&mut self, run: &Run<'_, M>, exports: &Exports, count_max: usize) -> usize {
        let right = if run.is_write { Rights::WRITE } else { Rights::READ };
        let view = self.windows.find(run.remote.key, &self.directory);
        let far = view.and_then(|view| view.reach_rest(run.remote, right));
        let (Some(near), Some(far), false) =
            (exports.find_rest(run.local), far, self.mailbox.is_closed_by_peer())
        else {
            return 0;
        };
        let transfers = run.transfers[..count_max.min(run.transfers.len())].iter();
        if run.is_write {
            self.has_written = true;
            // SAFETY: the window is mapped for writing, and the local region is valid while it is registered.
            unsafe {
                copy::copy_all(
                    near,
                    far,
                    transfers.map(|it| (it.local_offset, it.remote_offset, it.length)),
                )
            }
        } else {
            self.settle();
            // SAFETY: as for a write.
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
    fn settle(&mut self) {
        if self.has_written {
            fence(SeqCst);
            self.has_written = false;
        }
    }

    #[inline(always)]
    fn check(&self) -> Result<(), Setback> {
        match self.failure {
            Some(_) => Err(FULL),
            None if self.mailbox.is_closed_by_peer() => Err(Setback::Closed),
            None => Ok(()),
        }
    }

    /// Where a place in the peer's memory is mapped. A link that has failed has no windows.
    #[inline(always)]
    fn reach<'a>(
        &mut self,
        target: Target,
        length: u32,
        right: Rights,
        imports: impl FnOnce() -> &'a mut Imports,
    ) -> Result<*mut u8, Setback> {
        let view = self.windows.find(target.key, &self.directory);
        match view.and_then(|view| view.reach(target, length, right)) {
            Some(place) if !self.mailbox.is_closed_by_peer() => Ok(place),
            _ => self.reach_slowly(target, length, right, imports()),
        }
    }

    #[cold]
    #[inline(never)]
    fn reach_slowly(
        &mut self,
        target: Target,
        length: u32,
        right: Rights,
        imports: &mut Imports,
    ) -> Result<*mut u8, Setback> {
        const DENIED: Setback = Setback::Broken(Cause::RemoteAccess);
        let key = target.key;
        self.check()?;
        self.catch_up(imports);
        self.check()?;
        let place = match self.windows.find(key, &self.directory).copied() {
            Some(view) => view.reach(target, length, right).ok_or(DENIED),
            None if !self.windows.is_listed(key, &self.directory) => Err(DENIED),
            None if imports.with_key(key).next().is_none() => Err(DENIED),
            None if self.need == Need::Unmet(key) => Err(Setback::Broken(Cause::RemoteOperation)),
            None if matches!(self.need, Need::Asked(_)) => Err(FULL),
            None => {
                self.need = Need::Unasked(key);
                Err(FULL)
            }
        };
        self.ask(imports);
        place
    }

    #[inline(never)]
    fn send<M: Memory>(&mut self, header: &[u8], payload: &Payload<M>) -> Result<(), Setback> {
        self.check()?;
        self.mailbox.send(header, payload).map_err(Setback::Refused)?;
        self.alert();
        // A peer that fails says so before it looks for messages a last time.
        self.check().or(Err(Setback::Broken(Cause::Stopped)))
    }

    /// Has the peer look at this lane. Only the first time in each of its sleeps takes a system call.
    fn alert(&mut self) {
        self.bell.ring(self.peer_lane);
        // Pairs with the fences in `arm` and `fail`: the peer sees the news, or we see its state.
        fence(SeqCst);
        self.has_written = false;
        let nap = self.directory.nap.0.load(Relaxed);
        if nap % 2 == 1 && nap != self.woken_nap {
            self.woken_nap = nap;
            socket::nudge(self.outlet.as_fd());
        }
    }

    /// Stops all work. The messages that the peer counts as delivered can still be read.
    pub fn fail(&mut self, cause: Cause) {
        self.failure.get_or_insert(cause);
        self.windows.clear();
        self.mailbox.ours.closed.0.store(1, Release);
        fence(SeqCst);
    }

    /// Whether a message waits, or else why the link has failed, if it has.
    pub fn look(&mut self, imports: &mut Imports) -> Result<bool, Cause> {
        self.sweep(imports);
        match self.mailbox.peek() {
            Ok(true) => Ok(true),
            Ok(false) => self.failure.map_or(Ok(false), Err),
            Err(Garbage) => Err(Cause::BadResponse),
        }
    }

    /// Takes wake-ups and answers, and notices if the peer is gone. The rail's nap must have ended,
    /// since the peer sends only one wake-up in each.
    pub fn attend(&mut self, imports: &mut Imports) {
        self.read_inlet(imports);
        self.ask(imports);
    }

    /// Asks for what has been imported, as soon as the peer has answered the asks before.
    pub fn import(&mut self, imports: &mut Imports) {
        self.catch_up(imports);
        self.ask(imports);
    }

    /// Reads the inlet at any time. A wake-up that it takes still ends the rail's sleep.
    fn catch_up(&mut self, imports: &mut Imports) {
        if self.read_inlet(imports) {
            self.watch.raise();
        }
    }

    /// Maps the regions that have come, and unmaps those that have gone. Returns whether it has taken
    /// a wake-up.
    fn read_inlet(&mut self, imports: &mut Imports) -> bool {
        let (mut buffer, mut is_woken) = ([0; FILES_MAX * Offer::BYTES], false);
        for _ in 0..PACKETS_PER_TURN {
            match socket::receive(self.inlet.as_fd(), &mut buffer) {
                Ok(Some((NUDGE, _))) => is_woken = true,
                Ok(Some((offers, files))) => self.take_answer(offers, files, imports),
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

    fn take_answer(&mut self, mut offers: &[u8], files: socket::Files, imports: &mut Imports) {
        let mut files = files.into_iter();
        for ask in std::mem::take(&mut self.asked) {
            let Some(offer) = Offer::decode(&mut offers).filter(|offer| offer.key == ask.key)
            else {
                imports.remove(ask);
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
                file.and_then(|file| self.windows.insert(&offer, file.as_fd(), &self.directory));
            if mapped.is_none() && self.need == Need::Asked(ask.key) {
                self.need = Need::Unmet(ask.key);
            }
        }
        if let Need::Asked(_) = self.need {
            self.need = Need::None;
        }
    }

    /// Sends the next packet of asks, unless one is unanswered.
    ///
    /// Unread answers count against the files that the user may have in flight. So a packet has more
    /// than one ask only while work waits for it, and the answer will soon be read.
    fn ask(&mut self, imports: &mut Imports) {
        if !self.asked.is_empty() || self.check().is_err() {
            return;
        }
        if let Need::Unasked(key) = self.need {
            if self.windows.is_missing(key, &self.directory) {
                self.asked.extend(imports.with_key(key).take(FILES_MAX));
            }
            self.need = if self.asked.is_empty() { Need::None } else { Need::Asked(key) };
        }
        let count = if self.asked.is_empty() { 1 } else { FILES_MAX };
        while self.asked.len() < count.min(self.mappings_max.saturating_sub(Mapping::count()))
            && let Some(ask) = imports.take_unasked()
        {
            if !self.windows.is_listed(ask.key, &self.directory) {
                imports.remove(ask);
            } else if self.windows.is_missing(ask.key, &self.directory)
                && !self.asked.contains(&ask)
            {
                self.asked.extend([ask]);
            }
        }
        let packet: heapless::Vec<u8, { FILES_MAX * Ask::BYTES }> =
            self.asked.iter().flat_map(Ask::encode).collect();
        // Work that needs one of these regions asks for it again, or finds that the peer is gone.
        if !packet.is_empty() && socket::send(self.inlet.as_fd(), &packet, &[]).is_err() {
            (self.asked, self.need) = (Asks::new(), Need::None);
        }
    }

    /// Unmaps the regions that the peer has withdrawn, and forgets their secrets.
    fn sweep(&mut self, imports: &mut Imports) {
        let withdrawals = acquire(&self.directory.withdrawals.0);
        if std::mem::replace(&mut self.seen_withdrawals, withdrawals) != withdrawals {
            self.windows.sweep(&self.directory);
            imports.retain_keys(|key| self.windows.is_listed(key, &self.directory));
        }
    }

    /// As on a NIC, a peer's orderly close is no event until work is posted. Its death is one.
    fn hang_up(&mut self) {
        if self.mailbox.is_closed_by_peer() {
            self.windows.clear();
        } else {
            self.fail(Cause::Stopped);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.fail(Cause::Stopped);
    }
}
