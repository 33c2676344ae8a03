//! The player for the Rust API.

use crate::player::Player;
use std::collections::{BTreeSet, HashMap};
use tidewire::{
    Batch, BatchOptions, Descriptor, EndpointId, Engine, Error, Event, Failure, Local, Operation,
    Peer, Pinning, Priority, Refusal, Region, RegionOptions, Remote, RemoteId, Request, Result,
    Rights, Task,
};
use tidewire_test_support::PATIENCE;

enum Handle {
    Request(Request),
    Batch(Batch),
}

#[derive(Default)]
pub struct RustPlayer {
    engines: HashMap<u64, Engine>,
    /// Each with the number of its engine.
    regions: HashMap<u64, (u64, Region)>,
    descriptors: HashMap<u64, Descriptor>,
    peers: HashMap<u64, Peer>,
    /// Each with the number of its peer.
    remotes: HashMap<u64, (u64, RemoteId)>,
    work: HashMap<u64, Handle>,
}

impl Player for RustPlayer {
    fn call(&mut self, line: &str) -> String {
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        let numbers = Vec::from_iter(rest.split(' ').map_while(|word| word.parse().ok()));
        let reply = match verb {
            "engine" => self.start_engine(numbers[0], numbers[1], rest),
            "poll" | "wait" | "task" | "notification" | "read" | "word" => self.ask(verb, &numbers),
            _ => self.act(verb, &numbers).map(|()| ok([])),
        };
        reply.unwrap_or_else(|error| name(&error))
    }
}

impl RustPlayer {
    fn start_engine(&mut self, id: u64, threads: u64, words: &str) -> Result<String> {
        let mut settings = words.split(' ').filter_map(|word| word.split_once('='));
        let builder = settings
            .try_fold(Engine::builder(), |builder, (name, value)| builder.set(name, value))?;
        self.engines.insert(id, builder.build_engine(threads as usize)?);
        Ok(ok([]))
    }

    fn region(&self, id: u64) -> &Region {
        &self.regions[&id].1
    }

    fn peer(&self, id: u64) -> &Peer {
        &self.peers[&id]
    }

    fn batch(&self, id: u64) -> &Batch {
        let Handle::Batch(batch) = &self.work[&id] else { panic!("work {id} is no batch") };
        batch
    }

    fn ranges(&self, numbers: &[u64]) -> (Local, Remote) {
        let &[region, offset, remote, remote_offset, length] = numbers else {
            panic!("{numbers:?}")
        };
        (self.region(region).slice(offset, length), self.remotes[&remote].1.at(remote_offset))
    }

    /// Makes a call whose reply has values.
    fn ask(&self, verb: &str, numbers: &[u64]) -> Result<String> {
        let reply = match (verb, numbers) {
            ("read", &[region, offset, length]) => {
                let mut bytes = vec![0; length as usize];
                self.region(region).read(offset, &mut bytes)?;
                Some(ok(distinct(&bytes)))
            }
            ("word", &[region]) => {
                let mut word = [0; 8];
                self.region(region).read(0, &mut word)?;
                Some(ok([u64::from_ne_bytes(word)]))
            }
            ("poll" | "wait", [id]) => {
                let result = match (&self.work[id], verb) {
                    (Handle::Request(request), "wait") => Some(request.wait(PATIENCE)),
                    (Handle::Request(request), _) => request.result(),
                    (Handle::Batch(batch), "wait") => Some(batch.wait(PATIENCE)),
                    (Handle::Batch(batch), _) => {
                        let status = batch.status()?;
                        status.result.map(|result| Ok(result.map(|()| status.bytes)?))
                    }
                };
                result.transpose()?.map(|value| ok([value]))
            }
            ("task", &[id, task]) => {
                let status = self.batch(id).task_status(task as usize)?;
                let outcome = status
                    .result
                    .map(|result| result.map_or_else(|failure| name(&failure.into()), |()| ok([])));
                outcome.map(|outcome| format!("{outcome} {}", status.bytes))
            }
            ("notification", &[id, blocks]) => {
                let engine = &self.engines[&id];
                let taken = if blocks == 1 {
                    Some(engine.wait_notification(PATIENCE)?)
                } else {
                    engine.notification()
                };
                taken.map(|taken| {
                    let sender = self.peers.iter().find(|&(_, peer)| peer == taken.peer());
                    let start =
                        [sender.map_or(u64::MAX, |(&peer, _)| peer), taken.bytes().len() as u64];
                    ok(start.into_iter().chain(distinct(taken.bytes())))
                })
            }
            _ => panic!("{verb} {numbers:?}"),
        };
        Ok(reply.unwrap_or("PENDING".into()))
    }

    /// Makes a call that gives a handle of work.
    fn start(&self, verb: &str, peer: &Peer, numbers: &[u64]) -> Result<Handle> {
        let word = |remote| self.remotes[remote].1.at(0);
        Ok(Handle::Request(match (verb, numbers) {
            ("put" | "get", _) => {
                let (local, remote) = self.ranges(numbers);
                if verb == "put" { peer.put(local, remote)? } else { peer.get(local, remote)? }
            }
            ("fetch_add", [remote, addend]) => peer.fetch_add(word(remote), *addend)?,
            ("compare_swap", [remote, expected, desired]) => {
                peer.compare_swap(word(remote), *expected, *desired)?
            }
            ("notify", &[byte, length]) => peer.notify(&vec![byte as u8; length as usize])?,
            ("flush", []) => peer.flush()?,
            ("batch", &[priority, byte, length, ref tasks @ ..]) => {
                let tasks = Vec::from_iter(tasks.chunks(6).map(|task| {
                    let (local, remote) = self.ranges(&task[1..]);
                    if task[0] == 1 { Task::Put(local, remote) } else { Task::Get(local, remote) }
                }));
                let bytes = vec![byte as u8; length as usize];
                let options = BatchOptions::new()
                    .priority([Priority::Normal, Priority::High, Priority::Low][priority as usize]);
                let options = if length > 0 { options.notification(&bytes) } else { options };
                return peer.submit_batch(&tasks, &options).map(Handle::Batch);
            }
            _ => panic!("{verb} {numbers:?}"),
        }))
    }

    /// Makes a call whose reply is only its outcome.
    fn act(&mut self, verb: &str, numbers: &[u64]) -> Result<()> {
        match (verb, numbers) {
            ("allocate", &[id, engine, length, rights, kind]) => {
                let granted = [Rights::READ, Rights::WRITE, Rights::ATOMIC].into_iter().enumerate();
                let plain = RegionOptions::new(
                    granted
                        .filter(|(bit, _)| rights >> bit & 1 == 1)
                        .map(|(_, right)| right)
                        .collect(),
                );
                let options =
                    [plain, plain.revocable(), plain.pinning(Pinning::Never)][kind as usize];
                let region = self.engines[&engine].allocate(length as usize, options)?;
                self.descriptors.insert(id, region.descriptor().clone());
                self.regions.insert(id, (engine, region));
            }
            ("write", &[region, offset, length, byte]) => {
                self.region(region).write(offset, &vec![byte as u8; length as usize])?
            }
            ("connect", &[id, far_id, near, far]) => {
                self.engines[&near]
                    .connect(self.engines[&far].address())?
                    .wait_connected(PATIENCE)?;
                for (id, engine) in [(id, near), (far_id, far)] {
                    let endpoint = next_connection(&self.engines[&engine])?;
                    self.peers.insert(id, self.engines[&engine].peer(endpoint)?);
                }
            }
            ("import", &[id, peer, region]) => {
                let remote = self.peer(peer).import(&self.descriptors[&region])?;
                self.remotes.insert(id, (peer, remote));
            }
            ("release", [id]) => self.peer(self.remotes[id].0).release(self.remotes[id].1)?,
            ("put_silent" | "get_silent", &[_, peer, ref ranges @ ..]) => {
                let (local, remote) = self.ranges(ranges);
                let operation = if verb == "put_silent" { Operation::Put } else { Operation::Get };
                self.peer(peer).submit_silent(operation(local, remote))?;
            }
            ("cancel", [id]) => match &self.work[id] {
                Handle::Request(request) => request.cancel()?,
                Handle::Batch(batch) => batch.cancel()?,
            },
            ("cancel_task", &[id, task]) => self.batch(id).cancel_task(task as usize)?,
            ("drop", [id]) => drop(self.work.remove(id)),
            ("detach", [id]) => match self.work.remove(id).unwrap() {
                Handle::Request(request) => request.detach(),
                Handle::Batch(batch) => batch.detach(),
            },
            ("fence", &[peer]) => self.peer(peer).fence()?,
            ("acknowledge", &[peer]) => self.peer(peer).acknowledge()?,
            ("close", &[peer]) => self.peer(peer).close()?,
            ("wait_closed", &[peer]) => self.peer(peer).wait_closed(PATIENCE)?,
            ("abort", &[peer]) => self.peer(peer).abort()?,
            ("revoke", &[peer]) => self.peer(peer).revoke()?,
            ("replace_lane", &[peer]) => self.peer(peer).replace_lane(0)?,
            ("deregister", &[id]) => {
                self.engines[&self.regions[&id].0].deregister(self.region(id))?
            }
            ("drop_region", [id]) => drop(self.regions.remove(id)),
            ("shutdown", [id]) => self.engines[id].shutdown(),
            ("reset", []) => *self = Self::default(),
            (_, &[id, peer, ref rest @ ..]) => {
                let handle = self.start(verb, self.peer(peer), rest)?;
                self.work.insert(id, handle);
            }
            _ => panic!("{verb} {numbers:?}"),
        }
        Ok(())
    }
}

fn next_connection(engine: &Engine) -> Result<EndpointId> {
    loop {
        if let Event::Connected { endpoint, .. } = engine.wait_event(PATIENCE)? {
            return Ok(endpoint);
        }
    }
}

fn ok(values: impl IntoIterator<Item = u64>) -> String {
    values.into_iter().fold("OK".into(), |reply, value| format!("{reply} {value}"))
}

fn distinct(bytes: &[u8]) -> BTreeSet<u64> {
    // Comparing slices is quick also without optimisation, and most chunks repeat one byte.
    let chunks = bytes
        .chunks(4096)
        .map(|chunk| if chunk[1..] == chunk[..chunk.len() - 1] { &chunk[..1] } else { chunk });
    chunks.flatten().map(|&byte| byte.into()).collect()
}

/// The name of an error's outcome, or else its text.
fn name(error: &Error) -> String {
    match error {
        Error::Refused(Refusal::Full { .. }) => "FULL",
        Error::Refused(Refusal::Stale { .. }) => "STALE",
        Error::Refused(Refusal::Busy { .. }) => "BUSY",
        Error::Refused(Refusal::NotConnected) => "NOT_CONNECTED",
        Error::Refused(Refusal::OutOfBounds { .. }) => "OUT_OF_BOUNDS",
        Error::Refused(Refusal::MissingRight { .. }) => "MISSING_RIGHT",
        Error::Refused(Refusal::ForeignDescriptor) => "FOREIGN_DESCRIPTOR",
        Error::ShutDown => "SHUT_DOWN",
        Error::StillMapped { .. } => "STILL_MAPPED",
        Error::Disconnected { .. } => "DISCONNECTED",
        Error::Failed(failure) | Error::Incomplete { failure, .. } => match failure {
            Failure::Cancelled => "CANCELLED",
            Failure::WrongKey => "WRONG_KEY",
            Failure::FenceBroken => "FENCE_BROKEN",
            Failure::Indeterminate => "INDETERMINATE",
            Failure::Disconnected => "DISCONNECTED",
            Failure::Revoked => "REVOKED",
            Failure::Device(_) => "DEVICE",
            _ => return error.to_string(),
        },
        _ => return error.to_string(),
    }
    .into()
}
