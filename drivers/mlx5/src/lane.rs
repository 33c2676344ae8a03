//! One lane: work becomes WQEs, and CQEs become events.

use crate::cqe::DecodedCqe;
use crate::wqe::{self, ControlFields, Fence, Opcode};
use crate::{Platform, ReceiveRing, SendRing};
use core::iter;
use tidewire_core::driver::{
    Abilities, Cause, Event, LaneId, Native, Payload, Refusal, Run, Span, Target, Transfer, Work,
    frame,
};
use tidewire_core::memory::Memory;
use tidewire_rc::{Account, LaneBuffer, LaneFailure, Ledger, Outgoing, ProbeWords, ReceivedFrame};

/// The stack that framing a message takes. Firmware has little, and on a host each read of a region
/// may be a call to a device.
const SCRATCH_BYTES: usize =
    if cfg!(target_os = "none") { LaneBuffer::SCRATCH_BYTES_MIN } else { frame::BYTES };

#[derive(Debug)]
pub struct Lane {
    pub account: Account,
    pub send: SendRing,
    /// The lane's receive ring. It has none if it takes no messages, or uses the rail's SRQ.
    receive: Option<ReceiveRing>,
    buffer: LaneBuffer,
    words: ProbeWords,
}

impl Lane {
    pub fn new(send: SendRing, receive: Option<ReceiveRing>, buffer: LaneBuffer) -> Self {
        Self { account: Account::default(), send, receive, buffer, words: ProbeWords::NONE }
    }

    pub fn connect(&mut self, words: ProbeWords) {
        self.words = words;
        self.account.connect();
    }

    /// Posts every receive buffer that is free.
    pub fn post_receives(&mut self, platform: &impl Platform) {
        let Some(ring) = &mut self.receive else { return };
        ring.post(iter::from_fn(|| self.buffer.next_receive()), platform);
    }

    /// Reserves room for work, and writes it.
    #[inline(always)]
    pub fn post<M: Memory>(
        &mut self,
        work: Work<'_, M>,
        fenced: bool,
        ledger: &mut Ledger,
        abilities: &Abilities,
    ) -> Result<(), Refusal> {
        ledger.charge(&mut self.account)?;
        let result = self.push(work, fenced, ledger, abilities);
        if result.is_err() {
            ledger.credit(&mut self.account, 1);
        }
        result
    }

    /// Writes the WQEs of the first units of an unfenced run, for as long as there is room and they
    /// are of one kind: inline words, or else transfers that are not inline. Returns how many it
    /// has written.
    #[inline(always)]
    pub fn post_uniform<M: Memory>(
        &mut self,
        run: &Run<'_, M>,
        ledger: &mut Ledger,
        abilities: &Abilities,
    ) -> usize {
        let Run { is_write, local, remote, inline, transfers } = *run;
        let transfers = transfers[..ledger.make_room(&mut self.account, transfers.len())].iter();
        let command = ControlFields {
            opcode: if is_write { Opcode::Write } else { Opcode::Read },
            fence: Fence::None,
        };
        let far = |transfer: &Transfer| {
            wqe::remote(Target {
                address: remote.address.wrapping_add(transfer.remote_offset),
                ..remote
            })
        };
        let count = match (inline, run.transfers.first()) {
            (Some((memory, 9..)), Some(Transfer { length: 8, .. })) if is_write => {
                let word = |transfer: &Transfer| {
                    (transfer.length == 8).then_some(())?;
                    let word = wqe::word(memory, transfer.local_offset).ok()?;
                    Some([far(transfer), word])
                };
                self.send.push_all(
                    ControlFields { opcode: Opcode::Write, ..command },
                    transfers.map_while(word),
                )
            }
            _ => {
                if !is_write {
                    self.send.expect_response();
                }
                let lengths = u64::from(inline.map_or(1, |(_, end)| end.max(1)))
                    ..=abilities.transfer_bytes_max.into();
                let span = |transfer: &Transfer| {
                    let (address, length) =
                        (local.address.wrapping_add(transfer.local_offset), transfer.length as u32);
                    let near = wqe::data(Span { address, length, key: local.key });
                    lengths.contains(&transfer.length).then(|| [far(transfer), near])
                };
                self.send.push_all(command, transfers.map_while(span))
            }
        };
        self.account.charge(count);
        count.into()
    }

    #[inline(always)]
    fn push<M: Memory>(
        &mut self,
        work: Work<'_, M>,
        fenced: bool,
        #[cfg_attr(not(feature = "dv"), expect(unused_variables))] ledger: &Ledger,
        abilities: &Abilities,
    ) -> Result<(), Refusal> {
        match work {
            Work::WriteInline { memory, offset, length, to } => {
                let command = self.outgoing(Opcode::Write, fenced)?;
                // This fits a block, which every ring allows for.
                if length == 8 {
                    self.send.push(command, [wqe::remote(to), wqe::word(memory, offset)?]);
                    return Ok(());
                } else if length > abilities.inline_bytes_max {
                    return Err(Refusal::Fault);
                }
                #[cfg(feature = "dv")]
                if wqe::blocks_for_inline(length) > 1 {
                    self.check_room(1 + wqe::inline_segments(length), ledger)?;
                }
                Ok(self.send.push_inline_write(command, to, memory, offset, length)?)
            }
            Work::Atomic { .. } if !abilities.native.contains(Native::ATOMICS) => {
                Err(Refusal::Fault)
            }
            Work::Atomic { at, atomic } => {
                let (opcode, operands) = wqe::atomic(atomic);
                let command = self.fetching(opcode, fenced);
                let result = wqe::data(self.buffer.next_result()?);
                self.send.push_holding(command, [wqe::remote(at), operands, result]);
                Ok(())
            }
            Work::Send { header, payload } => {
                let command = self.outgoing(Opcode::Send, fenced)?;
                #[cfg(feature = "dv")]
                {
                    let length = (1 + header.len()).saturating_add(payload.length());
                    if length <= abilities.inline_bytes_max as usize {
                        self.check_room(wqe::inline_segments(length as u32), ledger)?;
                    }
                }
                self.message(command, header, &payload, abilities.inline_bytes_max)
            }
            Work::Write { .. } | Work::Read { .. } | Work::Probe | Work::DeviceProbe(_) => {
                let (work, fenced) = match work {
                    Work::DeviceProbe(byte) => self.words.device_probe(byte, &self.buffer),
                    work => (work, fenced),
                };
                let (command, remote, local) = match work {
                    Work::Write { from, to } => (self.outgoing(Opcode::Write, fenced)?, to, from),
                    Work::Read { from, to } => (self.fetching(Opcode::Read, fenced), from, to),
                    // Nothing needs to wait for a probe's response.
                    _ => (
                        ControlFields::fetching(Opcode::Read, fenced),
                        self.words.source(),
                        self.buffer.probe_landing(),
                    ),
                };
                self.transfer(command, remote, local, abilities)
            }
        }
    }

    /// The command of a write or a message. A WQE has room for one kind of fence, so work that
    /// needs both is refused until the earlier reads have finished.
    #[inline(always)]
    fn outgoing(&mut self, opcode: Opcode, fenced: bool) -> Result<ControlFields, Refusal> {
        let fence =
            if fenced { self.send.fence_for_write().ok_or(Refusal::Full)? } else { Fence::None };
        Ok(ControlFields { opcode, fence })
    }

    /// The command of a read or an atomic.
    #[inline(always)]
    fn fetching(&mut self, opcode: Opcode, fenced: bool) -> ControlFields {
        self.send.expect_response();
        ControlFields::fetching(opcode, fenced)
    }

    /// Refuses long inline work unless it leaves a block for each unit that the lane could still be
    /// charged. A host's send ring does not hold a full depth of the longest WQEs, and with this
    /// check work of one block needs none.
    #[cfg(feature = "dv")]
    #[inline(never)]
    fn check_room(&self, segments: usize, ledger: &Ledger) -> Result<(), Refusal> {
        let units = ledger.lane_depth() - self.account.unfinished();
        self.send.has_room(segments, units).then_some(()).ok_or(Refusal::Full)
    }

    #[inline(always)]
    fn transfer(
        &mut self,
        command: ControlFields,
        remote: Target,
        local: Span,
        abilities: &Abilities,
    ) -> Result<(), Refusal> {
        match local.length {
            0 => self.send.push(command, [wqe::remote(remote)]),
            length if length > abilities.transfer_bytes_max => return Err(Refusal::Fault),
            _ => self.send.push(command, [wqe::remote(remote), wqe::data(local)]),
        }
        Ok(())
    }

    #[inline(never)]
    fn message<M: Memory>(
        &mut self,
        command: ControlFields,
        header: &[u8],
        payload: &Payload<'_, M>,
        inline_bytes_max: u32,
    ) -> Result<(), Refusal> {
        // The message is framed at the place where an inline message belongs in its WQE.
        let mut body = [[0; wqe::SEGMENT_BYTES]; wqe::inline_segments(SCRATCH_BYTES as u32)];
        let scratch =
            wqe::begin_inline(&mut body, SCRATCH_BYTES as u32).first_chunk_mut::<SCRATCH_BYTES>();
        match self.buffer.frame(
            header,
            payload,
            inline_bytes_max,
            scratch.ok_or(Refusal::Fault)?,
        )? {
            Outgoing::Inline(bytes) => {
                let length = bytes.len() as u32;
                wqe::begin_inline(&mut body, length);
                self.send.push_any(command, &body[..wqe::inline_segments(length)]);
            }
            Outgoing::Staged(span) => self.send.push_holding(command, [wqe::data(span)]),
        }
        Ok(())
    }

    /// Turns a CQE of this lane into an event. A lane that has failed raises none.
    pub fn complete<const MESSAGES: bool>(
        &mut self,
        lane: LaneId,
        report: DecodedCqe,
        ledger: &mut Ledger,
        received: &mut ReceivedFrame,
        platform: &impl Platform,
    ) -> Option<Event> {
        if self.account.has_failed() {
            return None;
        }
        match report {
            DecodedCqe::Sent { index } => {
                let Some(run) = self.send.run_to(index) else {
                    return self.fail(lane, index, Cause::Device.into(), ledger);
                };
                self.send.retire(&run);
                self.buffer.release_frames(run.frames);
                ledger.credit(&mut self.account, run.units);
                let value = if run.is_atomic { self.buffer.take_result() } else { 0 };
                Some(Event::Finished { lane, count: run.units, value })
            }
            DecodedCqe::Received { .. } if !MESSAGES => {
                ledger.receive_failed(lane, &mut self.account, Cause::Device.into())
            }
            DecodedCqe::Received { length } => {
                let event = self.buffer.deliver(lane, length, received);
                self.post_receives(platform);
                Some(event)
            }
            DecodedCqe::SendFailed { index, failure } => self.fail(lane, index, failure, ledger),
            DecodedCqe::ReceiveFailed(failure) => {
                ledger.receive_failed(lane, &mut self.account, failure)
            }
        }
    }

    #[cold]
    fn fail(
        &mut self,
        lane: LaneId,
        index: u16,
        mut failure: LaneFailure,
        ledger: &mut Ledger,
    ) -> Option<Event> {
        let earlier = self.send.run_to(index).map(|run| run.units - 1);
        if earlier.is_none() && failure.cause.blames_work() {
            // The CQE blames a WQE that is not in the ring.
            failure.cause = Cause::Device;
        }
        ledger.send_failed(lane, &mut self.account, earlier.unwrap_or(0), failure)
    }
}
