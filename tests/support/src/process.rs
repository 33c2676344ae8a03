//! Starting a test's other processes, talking to them, and looking at what a process holds.

use crate::PATIENCE;
use std::fmt::{Debug, Display};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};
use tidewire::Driver;

const ROLE: &str = "TIDEWIRE_TEST_ROLE";
const ALONE: &str = "alone";

/// `prefix` is for `env`: variables, or a program that runs the rest.
fn this_test_as(role: &str, prefix: &[&str]) -> Command {
    let mut command = Command::new("env");
    command.args(prefix).arg(env::current_exe().unwrap()).env(ROLE, role);
    command.args(["--exact", thread::current().name().unwrap()]);
    command.args(["--nocapture", "--include-ignored"]);
    command
}

/// Returns `true` in a process where no other test opens, inherits or maps anything. Elsewhere it
/// runs the test in such a process.
pub fn is_alone(prefix: &[&str]) -> bool {
    if env::var_os(ROLE).is_some() {
        return true;
    }
    let output = this_test_as(ALONE, prefix).stderr(Stdio::inherit()).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
    false
}

/// In a process that [`Other::start`] has made, runs `part` and exits. Elsewhere it does nothing.
pub fn other_plays(part: impl FnOnce(Driver, &mut Line)) {
    let Some(role) = env::var(ROLE).ok().filter(|role| role != ALONE) else { return };
    let stream = io::stdin().as_fd().try_clone_to_owned().unwrap();
    part(role.parse().unwrap(), &mut Line(BufReader::new(stream.into())));
    std::process::exit(0);
}

/// Carries lines of text between two processes of a test.
pub struct Line(BufReader<UnixStream>);

impl Line {
    pub fn say(&mut self, what: impl Display) {
        self.0.get_mut().write_all(format!("{what}\n").as_bytes()).unwrap();
    }

    pub fn hear<T: FromStr<Err: Debug>>(&mut self) -> T {
        let mut text = String::new();
        assert!(self.0.read_line(&mut text).unwrap() > 0, "the other process has ended");
        text.trim_end().parse().unwrap()
    }

    /// Returns when the other side says anything, or ends.
    pub fn pause(&mut self) {
        _ = self.0.read_line(&mut String::new());
    }
}

/// Another process of this test. It is killed when this is dropped.
pub struct Other {
    child: Child,
    pub line: Line,
}

impl Other {
    pub fn start(driver: Driver) -> Self {
        Self::under(&[], driver)
    }

    pub fn under(prefix: &[&str], driver: Driver) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut command = this_test_as(driver.name(), prefix);
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn().unwrap();
        Self { child, line: Line(BufReader::new(ours)) }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns once all of its threads have stopped.
    pub fn freeze(&self) {
        self.signal(libc::SIGSTOP);
        let mut status = 0;
        // SAFETY: the kernel writes only `status`.
        unsafe { libc::waitpid(self.id() as i32, &mut status, libc::WUNTRACED) };
        assert!(libc::WIFSTOPPED(status));
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    pub fn thaw(&self) {
        self.signal(libc::SIGCONT);
    }

    fn signal(&self, signal: i32) {
        // SAFETY: it touches no memory. The id is that of a child that has not been reaped.
        assert_eq!(unsafe { libc::kill(self.id() as i32, signal) }, 0);
    }
}

impl Drop for Other {
    fn drop(&mut self) {
        self.kill();
    }
}

#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "it never happens");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A number in this process's status, such as `Threads:`. Sizes are in KiB.
pub fn status_field(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}

/// What this process's file descriptors lead to.
pub fn open_files() -> Vec<String> {
    let entries = fs::read_dir("/proc/self/fd").unwrap();
    let links = entries.filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
    links.map(|link| link.display().to_string()).collect()
}

/// How many of this process's mappings have `name` in their own.
pub fn mappings(name: &str) -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains(name)).count()
}

/// Sets a soft limit of this process, as far as the hard one allows, and returns the old one.
pub fn set_limit(resource: libc::__rlimit_resource_t, value: u64) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel writes only `limit`.
    assert_eq!(unsafe { libc::getrlimit(resource, &mut limit) }, 0);
    let old = std::mem::replace(&mut limit.rlim_cur, value.min(limit.rlim_max));
    // SAFETY: the kernel only reads `limit`.
    assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
    old
}
