//! The protocol between the model and a player, and the record of a run's calls.
//!
//! A call is a line with a verb and numbers. Its reply is a line with the name of an [`Outcome`], and perhaps numbers.
//! The model numbers the objects of each kind from 0, and a call that makes one is given its number first.
//!
//! | Call | Numbers in the reply |
//! | --- | --- |
//! | `engine ENGINE THREADS NAME=VALUE...`, with settings | |
//! | `allocate REGION ENGINE LENGTH RIGHTS KIND`, where kind 1 is revocable and 2 is never pinned | |
//! | `write REGION OFFSET LENGTH BYTE` | |
//! | `read REGION OFFSET LENGTH` | The distinct bytes |
//! | `word REGION`, which reads its first 8 bytes | The word |
//! | `connect PEER FAR_PEER ENGINE FAR_ENGINE`, which waits for both sides' events | |
//! | `import REMOTE PEER REGION`, `release REMOTE` | |
//! | `put`, `get`, `put_silent` or `get_silent`, and `WORK PEER REGION OFFSET REMOTE OFFSET LENGTH` | |
//! | `fetch_add WORK PEER REMOTE ADDEND`, `compare_swap WORK PEER REMOTE EXPECTED DESIRED` | |
//! | `notify WORK PEER BYTE LENGTH`, `flush WORK PEER` | |
//! | `batch WORK PEER PRIORITY BYTE LENGTH`, and for each task `IS_PUT REGION OFFSET REMOTE OFFSET LENGTH` | |
//! | `poll WORK`, `wait WORK` | The value, on success |
//! | `task WORK TASK` | The bytes that have arrived |
//! | `cancel WORK`, `cancel_task WORK TASK`, `drop WORK`, `detach WORK` | |
//! | `notification ENGINE BLOCKS` | The sender, the length and the distinct bytes |
//! | `fence`, `acknowledge`, `close`, `wait_closed`, `abort`, `revoke` or `replace_lane`, and `PEER` | |
//! | `deregister REGION`, `drop_region REGION`, `shutdown ENGINE` | |
//! | `reset`, which drops everything | |
//!
//! A notification repeats one byte, and a batch has none if its length is 0. Priorities are numbered as in C.

use crate::Checked;
use crate::outcome::{Outcome, Reply};
use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

pub trait Player {
    /// Makes a call, and returns its reply.
    fn call(&mut self, line: &str) -> String;

    /// Asserts that the player ends well.
    fn finish(&mut self) {}
}

/// A player in another process, which takes calls on its standard input.
pub struct Program {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Program {
    /// Runs a shell command.
    pub fn start(command: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = shell.spawn().unwrap();
        Self { replies: BufReader::new(child.stdout.take().unwrap()), child }
    }
}

impl Player for Program {
    fn call(&mut self, line: &str) -> String {
        let (mut reply, calls) = (String::new(), self.child.stdin.as_mut().unwrap());
        let sent = calls.write_all(format!("{line}\n").as_bytes());
        match sent.and_then(|()| self.replies.read_line(&mut reply)) {
            Ok(1..) => reply.trim_end().into(),
            _ => "the player has ended".into(),
        }
    }

    fn finish(&mut self) {
        let status = self.child.wait().unwrap();
        assert!(status.success(), "the player has ended with {status}");
    }
}

/// How often each verb has had each outcome.
#[derive(Default)]
pub struct Tally(BTreeMap<String, BTreeMap<&'static str, u64>>);

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(verb, counts)| writeln!(out, "  {verb} {counts:?}"))
    }
}

/// Makes one run's calls, and keeps them for its report.
pub struct Calls<'a> {
    player: &'a mut dyn Player,
    tally: &'a mut Tally,
    transcript: String,
}

impl<'a> Calls<'a> {
    pub fn new(player: &'a mut dyn Player, tally: &'a mut Tally) -> Self {
        Self { player, tally, transcript: String::new() }
    }

    pub fn transcript(&self) -> &str {
        &self.transcript
    }

    /// Makes a call whose outcome the caller checks.
    pub fn make(&mut self, line: String) -> Checked<Reply> {
        let text = self.player.call(&line);
        writeln!(self.transcript, "{line} -> {text}").unwrap();
        let reply = Reply::parse(&text).ok_or("the manual allows this reply to no call")?;
        let counts = self.tally.0.entry(line.split(' ').next().unwrap().into()).or_default();
        reply.outcome.iter_names().for_each(|(name, _)| *counts.entry(name).or_default() += 1);
        Ok(reply)
    }

    /// Makes a call that must have one of these outcomes.
    pub fn expect(&mut self, allowed: Outcome, line: String) -> Checked<Reply> {
        let reply = self.make(line)?;
        ensure!(allowed.contains(reply.outcome), "this call may give only {allowed:?}");
        Ok(reply)
    }

    /// As [`expect`](Self::expect), and returns whether the call has succeeded.
    pub fn succeeds(&mut self, allowed: Outcome, line: String) -> Checked<bool> {
        Ok(self.expect(allowed, line)?.outcome == Outcome::OK)
    }
}
