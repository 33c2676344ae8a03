//! The data path of one lane.

use crate::driver::cq_poller::WorkCompletion;
use crate::driver::wr_chain::{WrChain, WrOperation};
use crate::rail::Opened;
use std::io;
use tidewire_core::driver::{
    Abilities, Cause, Event, LaneId, Native, Payload, Refusal, Target, Work, frame,
};
use tidewire_core::memory::Memory;
use tidewire_rc::{Account, LaneBuffer, Ledger, Outgoing, ProbeWords, ReceivedFrame};

pub struct Lane {
    pub account: Account,
    chain: WrChain,
    buffer: LaneBuffer,
    words: ProbeWords,
    /// The number of the lane's QP.
    pub qpn: u32,
}

impl Lane {
    /// # Safety
    ///
    /// The rail must keep the lane open for as long as the result is used.
    pub unsafe fn new(opened: Opened, id: LaneId, generation: u16, inline: u32) -> Self {
        Self {
            account: Account::default(),
            // SAFETY: the caller's promise.
            chain: unsafe {
                WrChain::new(opened.queue_pair, id, generation, opened.send_requests, inline)
            },
            qpn: opened.number,
            buffer: opened.buffer,
            words: ProbeWords::NONE,
        }
    }

    pub fn connect(&mut self, words: ProbeWords) {
        self.words = words;
        self.account.connect();
    }

    /// Posts every free receive buffer of the lane's own.
    pub fn post_receives(&mut self) -> io::Result<()> {
        while let Some(span) = self.buffer.next_receive() {
            // SAFETY: the buffer lasts as long as the queue pair.
            unsafe { self.chain.post_receive(span) }?;
        }
        Ok(())
    }

    /// Reserves room for work, and adds it.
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
        ledger.charge_within(&mut self.account, |_| self.chain.depth())?;
        self.push(work, fenced, abilities).inspect_err(|_| ledger.credit(&mut self.account, 1))
    }

    #[inline(always)]
    fn push<M: Memory>(
        &mut self,
        work: Work<'_, M>,
        fenced: bool,
        abilities: &Abilities,
    ) -> Result<(), Refusal> {
        let (operation, span) = match work {
            Work::Write { from, to } => (WrOperation::Write(to), from),
            Work::Read { from, to } => (WrOperation::Read(from), to),
            Work::Probe | Work::DeviceProbe(_) => {
                (WrOperation::Read(self.words.source()), self.buffer.probe_landing())
            }
            Work::Atomic { at, atomic } if abilities.native.contains(Native::ATOMICS) => {
                (WrOperation::Atomic(at, atomic), self.buffer.next_result()?)
            }
            // With the length known, the commonest case needs no call to copy it.
            Work::WriteInline { memory, offset, length: 8, to }
                if abilities.inline_bytes_max >= 8 =>
            {
                return self.push_inline(memory, offset, 8, to, fenced);
            }
            Work::WriteInline { memory, offset, length, to }
                if length <= abilities.inline_bytes_max =>
            {
                return self.push_inline(memory, offset, length, to, fenced);
            }
            Work::Send { header, payload } => {
                return self.push_message(header, &payload, fenced, abilities.inline_bytes_max);
            }
            Work::Atomic { .. } | Work::WriteInline { .. } => return Err(Refusal::Fault),
        };
        // A port always takes the 8 bytes of a probe or an atomic, so this never leaks an atomic's
        // result word.
        if span.length > abilities.transfer_bytes_max {
            return Err(Refusal::Fault);
        }
        self.chain.push(operation, span, fenced);
        Ok(())
    }

    #[inline(always)]
    fn push_inline(
        &mut self,
        memory: &impl Memory,
        offset: u64,
        length: u32,
        to: Target,
        fenced: bool,
    ) -> Result<(), Refusal> {
        let bytes = self.chain.inline_room(length).ok_or(Refusal::Fault)?;
        memory.read(offset, bytes)?;
        self.chain.push_inline(WrOperation::Write(to), length, fenced);
        Ok(())
    }

    #[inline(never)]
    fn push_message<M: Memory>(
        &mut self,
        header: &[u8],
        payload: &Payload<'_, M>,
        fenced: bool,
        inline_bytes_max: u32,
    ) -> Result<(), Refusal> {
        match self.buffer.frame(header, payload, inline_bytes_max, &mut [0; frame::BYTES])? {
            Outgoing::Inline(bytes) => {
                self.chain
                    .inline_room(bytes.len() as u32)
                    .ok_or(Refusal::Fault)?
                    .copy_from_slice(bytes);
                self.chain.push_inline(WrOperation::Send, bytes.len() as u32, fenced);
                Ok(())
            }
            Outgoing::Staged(span) => {
                self.chain.push(WrOperation::StagedSend, span, fenced);
                Ok(())
            }
        }
    }

    #[inline(always)]
    pub fn ring(&mut self, ledger: &mut Ledger) {
        if self.chain.submit().is_err() {
            ledger.suspect(&mut self.account, Cause::Stopped.into());
        }
    }

    /// Turns a CQE into an event. One of an earlier generation, or of a failed lane, makes none.
    #[inline]
    pub fn complete(
        &mut self,
        WorkCompletion { wr_id, outcome }: WorkCompletion,
        ledger: &mut Ledger,
        received: &mut ReceivedFrame,
    ) -> Option<Event> {
        if wr_id.generation != self.chain.generation() || self.account.has_failed() {
            return None;
        }
        let lane = wr_id.lane;
        match (wr_id.units, outcome) {
            (0, Ok(length)) => {
                let event = self.buffer.deliver(lane, length, received);
                if self.post_receives().is_err() {
                    ledger.suspect(&mut self.account, Cause::Stopped.into());
                }
                Some(event)
            }
            (units, Ok(_)) if wr_id.is_rejected => {
                // An atomic is rejected for being misaligned, which a NIC leaves to the peer.
                let cause =
                    if wr_id.is_atomic { Cause::RemoteRequest } else { Cause::LocalOperation };
                ledger.send_failed(lane, &mut self.account, units - 1, cause.into())
            }
            (count, Ok(_)) => {
                ledger.credit(&mut self.account, count);
                self.buffer.release_frames(wr_id.frames);
                let value = if wr_id.is_atomic { self.buffer.take_result() } else { 0 };
                Some(Event::Finished { lane, count, value })
            }
            (0, Err(failure)) => ledger.receive_failed(lane, &mut self.account, failure),
            (units, Err(failure)) => {
                ledger.send_failed(lane, &mut self.account, units - 1, failure)
            }
        }
    }
}
