//! The handoff between callers and one progress thread: who sleeps, who wakes whom, and the end.
//!
//! One lock guards a machine and all who wait for it. It is never held while sleeping, nor while a
//! waker runs or is dropped, since that may drop a handle. Starting work takes it once. A wait takes it
//! only to drive the machine, since [`Tickets`] tells of a success without it. `tests/loom` compiles this
//! very file against loom's lock, so it names nothing else of this crate.

use super::sync::{Mutex, MutexGuard, yield_now};
use super::tickets::{Stock, Ticket, Tickets};
use std::mem::take;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

/// What a station drives.
pub trait Machine {
    /// Names a piece of work.
    type Key: Copy;
    /// What its starter says of it.
    type Tag: Copy;
    type Failure: Copy;
    type Litter;

    /// How many slots it has for work.
    fn slots(&self) -> usize;
    /// The slot that a piece of work has to itself, from its start until it is taken as ended.
    fn slot(&self, key: Self::Key) -> usize;
    /// Does a bounded amount of work, and returns whether there was any.
    fn progress(&mut self) -> bool;
    /// Takes a request that has ended. One that has succeeded holds nothing more.
    fn ended_request(&mut self) -> Option<(Self::Key, Outcome<Self>)>;
    /// Takes other work that has ended, which must be [freed](Self::free) however it has.
    fn ended_batch(&mut self) -> Option<(Self::Key, Outcome<Self>)>;
    /// Is told of work that has failed, with its tag.
    fn note_failure(&mut self, _key: Self::Key, _tag: Self::Tag, _failure: Self::Failure) {}
    /// Which of the `wanted` bits may have news.
    fn news(&mut self, wanted: u8) -> u8;
    /// Frees what ended work still holds.
    fn free(&mut self, key: Self::Key);
    /// Has its next event end a [`Bell::wait`], and says how long that may last. Any other call may
    /// undo this. Returns `None` if there was work after all.
    fn arm(&mut self) -> Option<Duration>;
    fn has_litter(&self) -> bool;
    /// Takes what must not be dropped under the lock.
    fn litter(&mut self) -> Self::Litter;
    /// Ends all work.
    fn stop(&mut self);
    /// It has panicked, perhaps in a copy hook, and is never driven again.
    fn wreck(&mut self) {}
}

pub type Outcome<M> = Result<u64, <M as Machine>::Failure>;

/// How the progress thread sleeps. A ring that comes early ends the next sleep.
pub trait Bell {
    fn ring(&self);
    /// Sleeps until it is rung, or the armed machine has an event.
    fn wait(&self, timeout: Duration);
    /// Sleeps for a moment, unless it is rung.
    fn doze(&self);
    /// Whether this is a forked child, which lacks the thread, and may find the lock held for ever.
    fn is_inherited(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    Stopped,
    /// It is the parent process's.
    Inherited,
    /// Every ticket is out.
    Full,
}

/// Who is to be woken. Each `u64` tells one waiter from all others, until [`Station::forget`].
#[derive(Clone, Copy)]
pub enum Waiter<'a> {
    Nobody,
    /// Nobody, and the caller will ask again at once, so it drives the machine meanwhile.
    Spinning,
    /// The one future of a piece of work.
    Owner(&'a Waker),
    Other(u64, &'a Waker),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Topic {
    Work(Ticket),
    News(u8),
}

/// One of the machine's slots.
struct Slot<M: Machine> {
    ticket: Ticket,
    stage: Stage,
    /// The work that had the slot last.
    work: Option<(M::Key, M::Tag)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Vacant,
    /// Its work is under way, and nobody sleeps until it ends.
    Pending,
    /// The work's owner or a watcher may.
    Awaited,
    /// The work's handle is gone, and it is freed when it ends.
    Abandoned,
}

/// The part of a ticket that is under the lock. A success that nobody sleeps for never touches it.
struct Record<M: Machine> {
    /// Its work and how that has ended, unless [`Tickets`] tells.
    ended: Option<(M::Key, Outcome<M>)>,
    /// The waker of its one future, while it is awaited.
    owner: Option<Waker>,
}

/// The progress thread, as callers must treat it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    /// It will look at the machine again before it sleeps.
    Awake,
    /// It leaves the machine to callers who drive it, but will look again soon.
    Dozing,
    Asleep(Duration),
}

struct State<M: Machine> {
    machine: M,
    slots: Box<[Slot<M>]>,
    records: Box<[Record<M>]>,
    stock: Stock,
    watchers: Vec<(u64, Topic, Waker)>,
    /// To be woken once the lock is free.
    due: Vec<Waker>,
    rest: Rest,
    owes_ring: bool,
    /// Whether there may be a ring or a waker that waits until the lock is free.
    has_deferred: bool,
    /// Whether a caller has given the machine work since the progress thread's last turn,
    is_fed: bool,
    /// and whether one is driving it.
    is_driven: bool,
    is_stopped: bool,
}

pub struct Station<M: Machine, B: Bell> {
    state: Mutex<State<M>>,
    tickets: Tickets,
    bell: B,
}

/// The most that are ever visited together.
pub const STATIONS_MAX: usize = 16;
/// Room for this many waiters besides the tickets' owners is made at the start.
const WATCHERS: usize = 64;
const WAKERS_PER_UNLOCK: usize = 16;
const INHERITED: &str = "the engine is the parent process's: make a new one after a fork";

impl<M: Machine, B: Bell> Station<M, B> {
    pub fn new(machine: M, bell: B, tickets_max: usize) -> Self {
        let state = State {
            slots: (0..machine.slots())
                .map(|_| Slot { ticket: Ticket::NONE, stage: Stage::Vacant, work: None })
                .collect(),
            records: (0..tickets_max).map(|_| Record { ended: None, owner: None }).collect(),
            machine,
            stock: Stock::EMPTY,
            watchers: Vec::with_capacity(WATCHERS),
            due: Vec::with_capacity(tickets_max + WATCHERS),
            rest: Rest::Awake,
            owes_ring: false,
            has_deferred: false,
            is_fed: false,
            is_driven: false,
            is_stopped: false,
        };
        Self { state: Mutex::new(state), tickets: Tickets::new(tickets_max), bell }
    }

    /// Is the progress thread, until [`stop`](Self::stop). `lingers` is told whether a turn found
    /// work, and says whether to stay awake.
    pub fn serve(&self, mut lingers: impl FnMut(bool) -> bool) {
        loop {
            let turn = self.visit_with(self.state.lock_last(), |state| {
                if state.is_stopped {
                    return None;
                }
                let (rest, moved) = state.take_turn(&self.tickets, &mut lingers);
                state.rest = rest;
                Some((rest, moved))
            });
            match turn {
                None => return,
                Some((Rest::Awake, true)) => {}
                Some((Rest::Awake, false)) => yield_now(),
                Some((Rest::Dozing, _)) => self.bell.doze(),
                Some((Rest::Asleep(timeout), _)) => self.bell.wait(timeout),
            }
        }
    }

    /// Ends all work and wakes all waiters, before it returns. From then on no work is taken.
    pub fn stop(&self) {
        self.visit_if_ours(|state| {
            if !state.is_stopped {
                state.machine.stop();
                state.collect(&self.tickets);
                state.give_up();
            }
        });
    }

    /// In a forked child, calls that can fail do so, those that only let go do nothing, and the
    /// others panic.
    #[inline]
    pub fn check_process(&self) -> Result<(), Closed> {
        if self.bell.is_inherited() { Err(Closed::Inherited) } else { Ok(()) }
    }

    /// Looks at the machine, without giving it anything to do.
    pub fn inspect<T>(&self, look: impl FnOnce(&mut M) -> T) -> T {
        let found = self.visit_if_ours(|state| look(&mut state.machine));
        found.expect(INHERITED)
    }

    /// Like [`inspect`](Self::inspect), for all of them at one moment.
    pub fn inspect_all<T>(stations: &[Arc<Self>], look: impl FnOnce(Vec<&mut M>) -> T) -> T {
        Self::visit_all(stations, |states| {
            look(states.iter_mut().flatten().map(|state| &mut state.machine).collect())
        })
    }

    /// Takes what the machine has to report, so that it is [told](Machine::note_failure) of all work
    /// that has failed.
    pub fn collect(&self) {
        self.visit_if_ours(|state| state.collect(&self.tickets));
    }

    /// Gives the machine something to do.
    #[inline]
    pub fn feed<T>(&self, act: impl FnOnce(&mut M) -> T) -> Result<T, Closed> {
        self.try_visit(|state| state.feed().map(act))
    }

    /// Starts work, whose ticket lasts until [`release`](Self::release).
    pub fn start<E: From<Closed>>(
        &self,
        tag: M::Tag,
        submit: impl FnOnce(&mut M) -> Result<M::Key, E>,
    ) -> Result<Ticket, E> {
        self.try_visit(|state| state.start(&self.tickets, tag, submit))
    }

    /// Like [`start`](Self::start), for work that may succeed as it is submitted. Such work must leave the
    /// machine armed, and the progress thread sleeps on.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn perform<E: From<Closed>>(
        &self,
        tag: M::Tag,
        submit: impl FnOnce(&mut M) -> Result<M::Key, E>,
    ) -> Result<Ticket, E> {
        self.check_process()?;
        // Each way out lets go of the lock for itself, so a success is not stored as if it were an error.
        let mut visit = Visit { station: self, state: Some(self.state.lock()) };
        let (state, tickets) = (visit.state(), &self.tickets);
        if let Err(closed) = state.check_room(tickets) {
            return Err(visit.refuse(closed).into());
        }
        let ticket = match submit(&mut state.machine) {
            Ok(key) => state.issue(tickets, key, tag),
            Err(error) => return Err(visit.refuse(error)),
        };
        match state.machine.ended_request() {
            Some((key, outcome)) => state.end_at_once(tickets, ticket, key, outcome),
            None => state.note_fed(),
        }
        visit.leave();
        Ok(ticket)
    }

    /// Starts work on each of them, or on none unless each passes `check`.
    pub fn start_all<E: From<Closed>>(
        stations: &[Arc<Self>],
        tag: M::Tag,
        check: impl Fn(&M) -> Result<(), E>,
        submit: impl Fn(&mut M) -> Result<M::Key, E>,
    ) -> Result<[Option<Ticket>; STATIONS_MAX], E> {
        stations.iter().try_for_each(|station| station.check_process())?;
        Self::visit_all(stations, |states| {
            for (station, state) in stations.iter().zip(states.iter_mut().flatten()) {
                state.check_room(&station.tickets)?;
                check(&state.machine)?;
            }
            let mut tickets = [None; STATIONS_MAX];
            for (at, state) in states.iter_mut().flatten().enumerate() {
                tickets[at] = Some(state.start(&stations[at].tickets, tag, &submit)?);
            }
            Ok(tickets)
        })
    }

    /// Like [`inspect`](Self::inspect), with the key of a ticket's work, unless that is a request that
    /// has succeeded.
    pub fn inspect_work<T>(&self, ticket: Ticket, look: impl FnOnce(&mut M, M::Key) -> T) -> T {
        let found = self.visit_if_ours(|state| {
            let key = state.key(&self.tickets, ticket);
            look(&mut state.machine, key)
        });
        found.expect(INHERITED)
    }

    /// Calls `act` if the work is still under way.
    pub fn if_pending<T>(
        &self,
        ticket: Ticket,
        act: impl FnOnce(&mut M, M::Key) -> T,
    ) -> Option<T> {
        self.visit_if_ours(|state| {
            let is_pending = state.outcome(&self.tickets, ticket).is_none();
            let key = is_pending.then(|| state.key(&self.tickets, ticket))?;
            state.feed().ok().map(|machine| act(machine, key))
        })?
    }

    /// Gives a ticket back without the lock, if its request has succeeded. Returns whether it did.
    #[inline(always)]
    pub fn try_release(&self, ticket: Ticket) -> bool {
        self.tickets.give_back_if_succeeded(ticket)
    }

    /// Gives a ticket back. If its work is still under way, `abandon` is called, and the work is
    /// freed when it has ended.
    pub fn release(&self, ticket: Ticket, abandon: impl FnOnce(&mut M, M::Key)) {
        let _dropped_unlocked = self.visit_if_ours(|state| {
            if state.outcome(&self.tickets, ticket).is_some() {
                state.free(&self.tickets, ticket);
                return None;
            }
            let key = state.key(&self.tickets, ticket);
            _ = state.feed().map(|machine| abandon(machine, key));
            state.slot(key).stage = Stage::Abandoned;
            state.records[ticket.index()].owner.take()
        });
    }

    /// What a piece of work gave, if it is known to have succeeded. This takes no lock.
    #[inline]
    pub fn success(&self, ticket: Ticket) -> Option<u64> {
        self.check_process().ok().and_then(|()| self.tickets.success(ticket))
    }

    /// Like [`success`](Self::success), for a caller that will wait. If there is none yet, it drives the
    /// machine once and looks again.
    #[inline(always)]
    pub fn drive_to_success(&self, ticket: Ticket) -> Option<u64> {
        self.check_process().ok()?;
        if let Some(value) = self.tickets.success(ticket) {
            return Some(value);
        }
        self.drive();
        self.tickets.success(ticket)
    }

    /// It is long, so it is inlined only where it has one caller.
    #[inline]
    fn drive(&self) {
        self.visit_with(
            self.state.lock(),
            #[inline(always)]
            |state| {
                if !state.is_stopped {
                    state.is_driven = true;
                    state.disturb();
                    state.drive(&self.tickets);
                }
            },
        );
    }

    /// How a piece of work has ended. If it has not, the waiter is woken when it does.
    pub fn outcome(&self, ticket: Ticket, waiter: Waiter) -> Result<Option<Outcome<M>>, Closed> {
        self.watch(
            waiter,
            |state| state.outcome(&self.tickets, ticket),
            |state| state.await_work(&self.tickets, ticket, waiter),
        )
    }

    /// What `check` finds. If that is nothing, the waiter is woken when there is `news`.
    pub fn find<T>(
        &self,
        news: u8,
        waiter: Waiter,
        mut check: impl FnMut(&mut M) -> Option<T>,
    ) -> Result<Option<T>, Closed> {
        self.watch(
            waiter,
            // Taking something may leave work, such as returning credit.
            |state| check(&mut state.machine).inspect(|_| state.disturb()),
            |state| state.add_watcher(Topic::News(news), waiter),
        )
    }

    /// Like [`find`](Self::find), for a step that gives the machine work, and so is not taken after a stop.
    pub fn offer<T>(
        &self,
        news: u8,
        waiter: Waiter,
        mut step: impl FnMut(&mut M) -> Option<T>,
    ) -> Result<Option<T>, Closed> {
        self.watch(
            waiter,
            |state| {
                state.disturb();
                (!state.is_stopped).then(|| step(&mut state.machine))?
            },
            |state| state.add_watcher(Topic::News(news), waiter),
        )
    }

    pub fn forget(&self, waiter: u64) {
        let _dropped_unlocked = self.visit_if_ours(|state| state.remove_watcher(waiter));
    }

    /// Drives the machine once, unless `check` finds something first. If it still finds nothing, a waiter
    /// that will sleep is left to `enlist`, which returns the waker that this one replaces.
    fn watch<T>(
        &self,
        waiter: Waiter,
        mut check: impl FnMut(&mut State<M>) -> Option<T>,
        enlist: impl FnOnce(&mut State<M>) -> Option<Waker>,
    ) -> Result<Option<T>, Closed> {
        let mut _dropped_unlocked = None;
        self.try_visit(|state| {
            if let Some(found) = check(state) {
                return Ok(Some(found));
            }
            if state.is_stopped {
                return Err(Closed::Stopped);
            }
            state.disturb();
            state.drive_out_of_line(&self.tickets);
            let found = check(state);
            match waiter {
                Waiter::Spinning => state.is_driven = true,
                Waiter::Owner(_) | Waiter::Other(..) if found.is_none() => {
                    _dropped_unlocked = enlist(state);
                    state.is_driven = false;
                    state.rouse();
                }
                _ => {}
            }
            Ok(found)
        })
    }

    #[inline(always)]
    fn try_visit<T, E: From<Closed>>(
        &self,
        act: impl FnOnce(&mut State<M>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.check_process()?;
        self.visit_with(self.state.lock(), act)
    }

    fn visit_if_ours<T>(&self, act: impl FnOnce(&mut State<M>) -> T) -> Option<T> {
        self.check_process().ok().map(|()| self.visit_with(self.state.lock(), act))
    }

    /// Nobody else holds two locks, and these are taken in one order.
    fn visit_all<T>(
        stations: &[Arc<Self>],
        act: impl FnOnce(&mut [Option<MutexGuard<State<M>>>]) -> T,
    ) -> T {
        let lock = |at| stations.get(at).map(|station: &Arc<Self>| station.state.lock());
        let result = act(&mut std::array::from_fn::<_, STATIONS_MAX, _>(lock));
        // Whatever that has left to be rung, woken or dropped waits until no lock is held.
        stations.iter().for_each(|station| station.inspect(|_| ()));
        result
    }

    #[inline(always)]
    fn visit_with<T>(
        &self,
        state: MutexGuard<State<M>>,
        act: impl FnOnce(&mut State<M>) -> T,
    ) -> T {
        let mut visit = Visit { station: self, state: Some(state) };
        let result = act(visit.state());
        visit.leave();
        result
    }

    /// Rings, wakes and drops what had to wait until the lock is free.
    #[cold]
    #[inline(never)]
    fn unlock_and_do_deferred<'a>(&'a self, mut state: MutexGuard<'a, State<M>>) {
        loop {
            let owes_ring = take(&mut state.owes_ring);
            let wakers = [(); WAKERS_PER_UNLOCK].map(|()| state.due.pop());
            let (litter, is_more_due) = (state.machine.litter(), !state.due.is_empty());
            state.has_deferred = is_more_due;
            drop(state);
            if owes_ring {
                self.bell.ring();
            }
            wakers.into_iter().flatten().for_each(Waker::wake);
            drop(litter);
            if !is_more_due {
                return;
            }
            state = self.state.lock();
        }
    }

    #[cold]
    #[inline(never)]
    fn wreck<'a>(&'a self, mut state: MutexGuard<'a, State<M>>) {
        state.machine.wreck();
        state.give_up();
        self.unlock_and_do_deferred(state);
    }
}

/// Holds the lock during a call. If it still does when it is dropped, the call has panicked.
struct Visit<'a, M: Machine, B: Bell> {
    station: &'a Station<M, B>,
    state: Option<MutexGuard<'a, State<M>>>,
}

impl<M: Machine, B: Bell> Visit<'_, M, B> {
    #[inline(always)]
    fn state(&mut self) -> &mut State<M> {
        self.state.as_mut().expect("it is there until the visit ends")
    }

    #[inline(always)]
    fn leave(mut self) {
        match self.state.take() {
            Some(state) if state.has_deferred || state.machine.has_litter() => {
                self.station.unlock_and_do_deferred(state);
            }
            _ => {}
        }
    }

    /// Leaves after a submit has failed. That may be for lack of room, which progress makes.
    #[cold]
    #[inline(never)]
    fn refuse<E>(mut self, error: E) -> E {
        self.state().note_fed();
        self.leave();
        error
    }
}

impl<M: Machine, B: Bell> Drop for Visit<'_, M, B> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(state) = self.state.take() {
            self.station.wreck(state);
        }
    }
}

impl<M: Machine> State<M> {
    /// Returns what the progress thread does next, and whether it found work.
    fn take_turn(
        &mut self,
        tickets: &Tickets,
        mut lingers: impl FnMut(bool) -> bool,
    ) -> (Rest, bool) {
        let moved = self.drive_out_of_line(tickets);
        let mut rest = Rest::Awake;
        if take(&mut self.is_driven) && !moved {
            rest = Rest::Dozing;
        } else if !lingers(moved | take(&mut self.is_fed)) {
            match self.machine.arm() {
                Some(timeout) => rest = Rest::Asleep(timeout),
                None => self.is_fed = true,
            }
            self.collect(tickets);
        }
        (rest, moved)
    }

    /// Makes progress, and returns whether there was any.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn drive(&mut self, tickets: &Tickets) -> bool {
        let moved = self.machine.progress();
        self.collect(tickets);
        moved
    }

    /// The machine's progress is long, so all callers but [`Station::drive`] share this copy.
    #[inline(never)]
    fn drive_out_of_line(&mut self, tickets: &Tickets) -> bool {
        self.drive(tickets)
    }

    #[inline(always)]
    fn feed(&mut self) -> Result<&mut M, Closed> {
        if self.is_stopped {
            return Err(Closed::Stopped);
        }
        self.note_fed();
        Ok(&mut self.machine)
    }

    #[inline(always)]
    fn note_fed(&mut self) {
        self.is_fed = true;
        self.disturb();
    }

    fn start<E: From<Closed>>(
        &mut self,
        tickets: &Tickets,
        tag: M::Tag,
        submit: impl FnOnce(&mut M) -> Result<M::Key, E>,
    ) -> Result<Ticket, E> {
        self.check_room(tickets)?;
        let key = submit(self.feed()?)?;
        Ok(self.issue(tickets, key, tag))
    }

    /// Gives a ticket to work that has just been submitted, after [`check_room`](Self::check_room).
    #[inline(always)]
    fn issue(&mut self, tickets: &Tickets, key: M::Key, tag: M::Tag) -> Ticket {
        let index = self.machine.slot(key);
        let ticket = tickets.take(&mut self.stock, index);
        let slot = &mut self.slots[index];
        debug_assert!(slot.stage == Stage::Vacant, "two pieces of work have one slot");
        *slot = Slot { ticket, stage: Stage::Pending, work: Some((key, tag)) };
        ticket
    }

    /// Some work had ended when that of `ticket` was submitted. Most likely it is that very work.
    #[inline(never)]
    fn end_at_once(&mut self, tickets: &Tickets, ticket: Ticket, key: M::Key, outcome: Outcome<M>) {
        self.end_request(tickets, key, outcome);
        if tickets.success(ticket).is_none() {
            self.note_fed();
        }
    }

    #[inline(always)]
    fn check_room(&mut self, tickets: &Tickets) -> Result<(), Closed> {
        match self.is_stopped {
            true => Err(Closed::Stopped),
            false if !tickets.has_free(&mut self.stock) => Err(Closed::Full),
            false => Ok(()),
        }
    }

    #[inline(always)]
    fn slot(&mut self, key: M::Key) -> &mut Slot<M> {
        &mut self.slots[self.machine.slot(key)]
    }

    /// The key of work that is under way, or that has left something to free.
    fn key(&self, tickets: &Tickets, ticket: Ticket) -> M::Key {
        match self.records[ticket.index()].ended {
            Some((key, _)) => key,
            None => self.slots[tickets.slot(ticket)].work.expect("the ticket has been issued").0,
        }
    }

    #[inline(always)]
    fn outcome(&self, tickets: &Tickets, ticket: Ticket) -> Option<Outcome<M>> {
        tickets.success(ticket).map(Ok).or_else(|| Some(self.records[ticket.index()].ended?.1))
    }

    /// Frees work that has ended, and its ticket.
    fn free(&mut self, tickets: &Tickets, ticket: Ticket) {
        if let Some((key, _)) = self.records[ticket.index()].ended.take() {
            self.machine.free(key);
        }
        tickets.give_back(ticket);
    }

    /// A caller touches the machine, which may then not be armed any more.
    #[inline(always)]
    fn disturb(&mut self) {
        if let Rest::Asleep(_) = self.rest {
            self.rouse();
        }
    }

    #[inline]
    fn rouse(&mut self) {
        self.owes_ring |= self.rest != Rest::Awake;
        self.has_deferred |= self.owes_ring;
        self.rest = Rest::Awake;
    }

    /// Has the waiter woken when work that is under way ends. Returns the waker that this one replaces.
    fn await_work(&mut self, tickets: &Tickets, ticket: Ticket, waiter: Waiter) -> Option<Waker> {
        self.slots[tickets.slot(ticket)].stage = Stage::Awaited;
        match waiter {
            Waiter::Owner(waker) => self.records[ticket.index()].owner.replace(waker.clone()),
            _ => self.add_watcher(Topic::Work(ticket), waiter),
        }
    }

    /// Returns the waker that this one replaces.
    fn add_watcher(&mut self, topic: Topic, waiter: Waiter) -> Option<Waker> {
        let Waiter::Other(id, waker) = waiter else { return None };
        let replaced = self.remove_watcher(id);
        self.watchers.push((id, topic, waker.clone()));
        replaced
    }

    fn remove_watcher(&mut self, id: u64) -> Option<Waker> {
        let index = self.watchers.iter().position(|(other, ..)| *other == id)?;
        Some(self.watchers.swap_remove(index).2)
    }

    /// Takes what the machine has to report, and finds who waits for it.
    #[inline(always)]
    fn collect(&mut self, tickets: &Tickets) {
        while let Some((key, outcome)) = self.machine.ended_request() {
            self.end_request(tickets, key, outcome);
        }
        while let Some((key, outcome)) = self.machine.ended_batch() {
            self.end(tickets, key, outcome);
        }
        if !self.watchers.is_empty() {
            self.spread_news();
        }
    }

    #[inline(always)]
    fn end_request(&mut self, tickets: &Tickets, key: M::Key, outcome: Outcome<M>) {
        let slot = self.slot(key);
        match outcome {
            Ok(value) if slot.stage == Stage::Pending => {
                slot.stage = Stage::Vacant;
                tickets.publish_success(slot.ticket, value);
            }
            Ok(value) => self.end_watched(tickets, key, value),
            Err(failure) => self.end_failed(tickets, key, failure),
        }
    }

    /// Ends a request that has succeeded, and was awaited or abandoned.
    #[inline(never)]
    fn end_watched(&mut self, tickets: &Tickets, key: M::Key, value: u64) {
        let Slot { ticket, stage: stage @ Stage::Awaited, .. } = self.slot(key) else {
            return self.end(tickets, key, Ok(value));
        };
        *stage = Stage::Vacant;
        let ticket = *ticket;
        tickets.publish_success(ticket, value);
        self.call_waiters(ticket);
    }

    #[cold]
    #[inline(never)]
    fn end_failed(&mut self, tickets: &Tickets, key: M::Key, failure: M::Failure) {
        self.end(tickets, key, Err(failure));
    }

    /// Ends work that leaves something to free.
    #[inline(never)]
    fn end(&mut self, tickets: &Tickets, key: M::Key, outcome: Outcome<M>) {
        let slot = self.slot(key);
        let (ticket, stage) = (slot.ticket, take(&mut slot.stage));
        assert!(stage != Stage::Vacant, "work has ended that the station did not start");
        if let (Err(failure), Some((_, tag))) = (outcome, slot.work) {
            self.machine.note_failure(key, tag, failure);
        }
        self.records[ticket.index()].ended = Some((key, outcome));
        match stage {
            Stage::Abandoned => self.free(tickets, ticket),
            _ => self.call_waiters(ticket),
        }
    }

    #[inline(never)]
    fn call_waiters(&mut self, ticket: Ticket) {
        self.due.extend(self.records[ticket.index()].owner.take());
        self.call_watchers(|topic| topic == Topic::Work(ticket));
    }

    #[inline(never)]
    fn spread_news(&mut self) {
        let bits = |topic| if let Topic::News(bits) = topic { bits } else { 0 };
        let wanted = self.watchers.iter().fold(0, |wanted, (_, topic, _)| wanted | bits(*topic));
        if wanted != 0 {
            let news = self.machine.news(wanted);
            self.call_watchers(|topic| bits(topic) & news != 0);
        }
    }

    /// Adds some watchers to those who are due, and has all of them woken.
    fn call_watchers(&mut self, is_due: impl Fn(Topic) -> bool) {
        let called = self.watchers.extract_if(.., |(_, topic, _)| is_due(*topic));
        self.due.extend(called.map(|(.., waker)| waker));
        self.has_deferred |= !self.due.is_empty();
    }

    fn give_up(&mut self) {
        self.is_stopped = true;
        self.rouse();
        self.due.extend(self.records.iter_mut().filter_map(|record| record.owner.take()));
        self.call_watchers(|_| true);
    }
}
