//! Running the suite with the far rail in another process.
//!
//! That process has a rig of its own, and makes each call on its far rail when it is told to. It
//! also holds the far memory, so a case sees those bytes as the owner's CPU does.

mod proxy;
mod server;

use std::env;
use std::io::stdin;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio, exit};

use tidewire_core::driver::Driver;
use tidewire_core::memory::Rights;

use crate::rpc::RpcChannel;
use crate::{HeapMemory, Registration, Rig, Side};
use proxy::FarRail;

const IS_FAR: &str = "TIDEWIRE_TEST_IS_FAR";

/// A rig of two like rails, of which the far one is in another process.
pub struct Apart<R> {
    rig: R,
    far: FarRail,
    process: Child,
}

impl<R: Rig> Apart<R> {
    /// Runs the current test again as the other process, in which this call serves and never returns.
    pub fn new(mut rig: R) -> Self {
        if env::var_os(IS_FAR).is_some() {
            let stream = stdin().as_fd().try_clone_to_owned().expect("taking the channel");
            server::serve(rig, &RpcChannel::new(stream.into()));
            exit(0);
        }
        let (ours, theirs) = UnixStream::pair().expect("making the channel");
        let process = Command::new(env::current_exe().expect("finding the test's program"))
            .args(["--exact", std::thread::current().name().expect("a test's thread has its name")])
            .args(["--nocapture", "--include-ignored"])
            .env(IS_FAR, "1")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()
            .expect("starting the far process");
        Self { far: FarRail::new(RpcChannel::new(ours), rig.far().abilities()), rig, process }
    }
}

impl<R: Rig> Rig for Apart<R> {
    type Near = R::Near;
    type Far = FarRail;
    type Guard = Box<dyn std::any::Any>;

    fn near(&mut self) -> &mut R::Near {
        self.rig.near()
    }

    fn far(&mut self) -> &mut FarRail {
        &mut self.far
    }

    fn register(
        &mut self,
        side: Side,
        memory: &HeapMemory,
        rights: Rights,
    ) -> Registration<Self::Guard> {
        if side == Side::Far {
            return self.far.register(memory, rights);
        }
        let Registration { address, keys, guard } = self.rig.register(side, memory, rights);
        Registration { address, keys, guard: Box::new(guard) }
    }

    /// Each poll of the far rail is a round trip between the processes.
    fn long_run_units(&self) -> u32 {
        self.rig.long_run_units().min(3000)
    }
}

impl<R> Drop for Apart<R> {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
