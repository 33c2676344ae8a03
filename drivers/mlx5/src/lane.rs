//! One lane: work becomes WQEs, and CQEs become events.

use crate::cqe::Report;
use crate::wqe::{self, BLOCKS_MAX, Command, Fence, Opcode, SEGMENTS_PER_BLOCK, Segment};
use crate::{Platform, ReceiveRing, SendRing};
use core::iter;
use tidewire_core::driver::{
    Abilities, Cause, Event, LaneId, Native, Payload, Refusal, Run, Span, Target, Transfer, Work,
    frame,
};
use tidewire_core::memory::Memory;
use tidewire_rc::{Account, Failure, Inbox, LaneBuffer, Ledger, Outgoing, ProbeWords};

/// The most segments after a control segment.
const BODY_SEGMENTS_MAX: usize = BLOCKS_MAX * SEGMENTS_PER_BLOCK - 1;
/// The longest inline write that fits one block.
const SHORT_BYTES_MAX: u32 = (2 * wqe::SEGMENT_BYTES - wqe::INLINE_HEADER_BYTES) as u32;
/// The stack that framing a message takes. Firmware has little, and on a host each read of a region
/// may be a call to a device.
const SCRATCH_BYTES: usize =
    if cfg!(target_os = "none") { LaneBuffer::SCRATCH_BYTES_MIN } else { frame::BYTES };

#[derive(Debug)]
pub struct Lane {
    pub account: Account,
    pub send: SendRing,
    receive: ReceiveRing,
    buffer: LaneBuffer,
    words: ProbeWords,
}

impl Lane {
    pub fn new(send: SendRing, receive: ReceiveRing, buffer: LaneBuffer) -> Self {
        Self { account: Account::default(), send, receive, buffer, words: ProbeWords::NONE }
    }

    pub fn connect(&mut self, words: ProbeWords) {
        self.words = words;
        self.account.connect();
    }

    /// Posts every receive buffer that is free.
    pub fn post_receives(&mut self, platform: &impl Platform) {
        self.receive.post(iter::from_fn(|| self.buffer.next_receive()), platform);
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
        let (work, fenced) = match work {
            Work::DeviceProbe(byte) => self.words.device_probe(byte, &self.buffer),
            work => (work, fenced),
        };
        ledger.charge(&mut self.account)?;
        let result = self.push(work, fenced, abilities);
        if result.is_err() {
            ledger.credit(&mut self.account, 1);
        }
        result
    }

    /// Writes the first units of an unfenced run, for as long as there is room and they are alike: inline
    /// words, or else transfers that are not inline. Returns how many those are.
    #[inline(always)]
    pub fn post_alike<M: Memory>(
        &mut self,
        run: &Run<'_, M>,
        ledger: &mut Ledger,
        abilities: &Abilities,
    ) -> usize {
        let Run { is_write, local, remote, inline, transfers } = *run;
        let transfers = transfers[..ledger.make_room(&mut self.account, transfers.len())].iter();
        let command = Command {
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
                    Command { opcode: Opcode::Write, ..command },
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
        abilities: &Abilities,
    ) -> Result<(), Refusal> {
        let fence = match work {
            Work::Read { .. } | Work::Atomic { .. } => {
                self.send.expect_response();
                if fenced { Fence::Reads } else { Fence::None }
            }
            Work::Probe if fenced => Fence::Reads,
            // It waits here if no one fence will do, which lasts until the reads have finished.
            _ if fenced => self.send.fence_for_write().ok_or(Refusal::Full)?,
            _ => Fence::None,
        };
        let command = |opcode| Command { opcode, fence };
        match work {
            // This fits a block, which every ring allows for.
            Work::WriteInline { memory, offset, length: 8, to } => {
                let word = wqe::word(memory, offset)?;
                self.send.push(command(Opcode::Write), [wqe::remote(to), word]);
                Ok(())
            }
            Work::WriteInline { length, .. } if length > abilities.inline_bytes_max => {
                Err(Refusal::Fault)
            }
            Work::WriteInline { memory, offset, length, to } => {
                self.write_any_inline(command(Opcode::Write), to, memory, offset, length)
            }
            Work::Write { from, to } => self.transfer(command(Opcode::Write), to, from, abilities),
            Work::Read { from, to } => self.transfer(command(Opcode::Read), from, to, abilities),
            Work::Probe | Work::DeviceProbe(_) => {
                let landing = self.buffer.probe_landing();
                self.transfer(command(Opcode::Read), self.words.source(), landing, abilities)
            }
            Work::Atomic { .. } if !abilities.native.contains(Native::ATOMICS) => {
                Err(Refusal::Fault)
            }
            Work::Atomic { at, atomic } => {
                let (opcode, operands) = wqe::atomic(atomic);
                let result = wqe::data(self.buffer.next_result()?);
                self.send.push_holding(command(opcode), [wqe::remote(at), operands, result]);
                Ok(())
            }
            Work::Send { header, payload } => {
                self.message(command(Opcode::Send), header, &payload, abilities.inline_bytes_max)
            }
        }
    }

    #[inline(always)]
    fn transfer(
        &mut self,
        command: Command,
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
    fn write_any_inline<M: Memory>(
        &mut self,
        command: Command,
        to: Target,
        memory: &M,
        offset: u64,
        length: u32,
    ) -> Result<(), Refusal> {
        if length <= SHORT_BYTES_MAX {
            self.write_inline::<M, 3>(command, to, memory, offset, length)
        } else {
            self.write_inline::<M, BODY_SEGMENTS_MAX>(command, to, memory, offset, length)
        }
    }

    /// `SEGMENTS` must hold the remote address and the data.
    #[inline(always)]
    fn write_inline<M: Memory, const SEGMENTS: usize>(
        &mut self,
        command: Command,
        to: Target,
        memory: &M,
        offset: u64,
        length: u32,
    ) -> Result<(), Refusal> {
        let mut body = [Segment::default(); SEGMENTS];
        body[0] = wqe::remote(to);
        memory.read(offset, wqe::inline(&mut body[1..], length))?;
        self.send.push_any(command, &body[..1 + wqe::inline_segments(length)]);
        Ok(())
    }

    #[inline(never)]
    fn message<M: Memory>(
        &mut self,
        command: Command,
        header: &[u8],
        payload: &Payload<'_, M>,
        inline_bytes_max: u32,
    ) -> Result<(), Refusal> {
        // The message is framed where an inline one belongs.
        let mut body = [[0; wqe::SEGMENT_BYTES]; wqe::inline_segments(SCRATCH_BYTES as u32)];
        let scratch =
            wqe::inline(&mut body, SCRATCH_BYTES as u32).first_chunk_mut::<SCRATCH_BYTES>();
        match self.buffer.frame(
            header,
            payload,
            inline_bytes_max,
            scratch.ok_or(Refusal::Fault)?,
        )? {
            Outgoing::Inline(bytes) => {
                let length = bytes.len() as u32;
                wqe::inline(&mut body, length);
                self.send.push_any(command, &body[..wqe::inline_segments(length)]);
            }
            Outgoing::Staged(span) => self.send.push_holding(command, [wqe::data(span)]),
        }
        Ok(())
    }

    /// What a CQE for this lane means, if anything.
    pub fn complete(
        &mut self,
        lane: LaneId,
        report: Report,
        ledger: &mut Ledger,
        inbox: &mut Inbox,
        platform: &impl Platform,
    ) -> Option<Event> {
        if self.account.has_failed() {
            return None;
        }
        match report {
            Report::Sent { index } => {
                let Some(run) = self.send.run_to(index) else {
                    return self.fail(lane, index, Cause::Device.into(), ledger);
                };
                self.send.retire(&run);
                self.buffer.release_frames(run.frames);
                ledger.credit(&mut self.account, run.units);
                let value = if run.is_atomic { self.buffer.take_result() } else { 0 };
                Some(Event::Finished { lane, count: run.units, value })
            }
            Report::Received { length } => {
                let event = self.buffer.deliver(lane, length, inbox);
                self.post_receives(platform);
                Some(event)
            }
            Report::SendFailed { index, failure } => self.fail(lane, index, failure, ledger),
            Report::ReceiveFailed(failure) => {
                ledger.receive_failed(lane, &mut self.account, failure)
            }
        }
    }

    #[cold]
    fn fail(
        &mut self,
        lane: LaneId,
        index: u16,
        mut failure: Failure,
        ledger: &mut Ledger,
    ) -> Option<Event> {
        let earlier = self.send.run_to(index).map(|run| run.units - 1);
        if earlier.is_none() && failure.cause.blames_work() {
            // It blames work that isn't there.
            failure.cause = Cause::Device;
        }
        ledger.send_failed(lane, &mut self.account, earlier.unwrap_or(0), failure)
    }
}
