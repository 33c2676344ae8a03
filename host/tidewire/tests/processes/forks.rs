//! Children that are forked without `exec`, and inherit workers and engines.

use crate::origin::Origin;
use crate::pair::PATIENCE;
use crate::process::{Other, drivers, is_alone, on, other_plays};
use crate::target::{KINDS, REGION_BYTES, region};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use tidewire::{Address, Error, Reason, Refusal, Rights};

/// Lets a child play `part` with its copy of a value, and gives the parent's back with the child's id.
fn fork<T>(value: T, part: impl FnOnce(T)) -> (T, libc::pid_t) {
    // SAFETY: no other test runs in this process, and the C library's own locks survive a fork.
    match unsafe { libc::fork() } {
        0 => {
            let has_failed = catch_unwind(AssertUnwindSafe(|| part(value))).is_err();
            // SAFETY: this touches no memory.
            unsafe { libc::_exit(has_failed.into()) }
        }
        child => (value, child),
    }
}

fn in_child<T>(value: T, part: impl FnOnce(T)) -> T {
    let ((value, child), mut status) = (fork(value, part), 0);
    // SAFETY: the kernel writes only `status`.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    value
}

#[test]
fn a_child_that_drops_what_it_inherited_leaves_the_parent_connected() {
    if !is_alone(&[]) {
        return;
    }
    for driver in drivers() {
        let engine = on(driver).build_engine(2).unwrap();
        let target = region(&engine, KINDS[0], REGION_BYTES);
        let origin = Origin::new(on(driver), engine.address(), KINDS[0]);
        let flush = engine.flush_all().unwrap();
        let (mut origin, flush, _target, _engine) = in_child((origin, flush, target, engine), drop);

        assert_eq!([origin.add(0, 1), origin.add(0, 1)], [Ok(0), Ok(1)], "on {driver}");
        origin.worker.ping(origin.endpoint, PATIENCE).unwrap();
        assert_eq!(origin.worker.counters().lanes_retired, 0, "on {driver}");
        drop(flush);
    }
}

#[test]
fn a_child_is_refused_what_it_inherited_and_reaches_its_parent_with_a_worker_of_its_own() {
    if !is_alone(&[]) {
        return;
    }
    for driver in drivers() {
        let engine = on(driver).build_engine(1).unwrap();
        let target = region(&engine, KINDS[0], 8);
        in_child(on(driver).build().unwrap(), |mut worker| {
            for error in [engine.allocate(1, Rights::READ).err(), engine.deregister(&target).err()]
            {
                let Some(Error::Refused(Refusal::Invalid(text))) = error else {
                    panic!("{error:?}")
                };
                assert!(text.contains("after a fork"));
            }
            assert!(catch_unwind(AssertUnwindSafe(|| worker.sleep(PATIENCE))).is_err());
            assert_eq!(Origin::new(on(driver), engine.address(), KINDS[0]).add(0, 7), Ok(0));
        });
        assert_eq!(target.to_vec().unwrap(), 7_u64.to_ne_bytes());
    }
}

#[test]
fn a_child_that_outlives_its_parent_hides_no_death_and_holds_no_port() {
    other_plays(|driver, line| {
        // No other test takes a port of this address meanwhile.
        let engine = on(driver).listen(([127, 0, 0, 78], 0)).build_engine(1).unwrap();
        let _target = region(&engine, KINDS[0], REGION_BYTES);
        line.say(engine.address());
        line.pause();
        fork(line, |line| {
            line.say("forked");
            line.pause();
            line.say("alive");
        });
        std::thread::sleep(PATIENCE);
    });
    for driver in drivers() {
        let mut parent = Other::start(driver);
        let address: Address = parent.line.hear();
        let mut origin = Origin::new(on(driver), address, KINDS[0]);
        parent.line.say("fork");
        assert_eq!(parent.line.hear::<String>(), "forked");
        parent.kill();

        assert_eq!(origin.ending(), Reason::ControlLost, "on {driver}");
        on(driver).listen(address.socket()).build().unwrap();
        parent.line.say("are you there?");
        assert_eq!(parent.line.hear::<String>(), "alive");
    }
}

#[test]
fn a_program_that_is_started_inherits_no_descriptor() {
    if !is_alone(&[]) {
        return;
    }
    let inherited = || Command::new("ls").arg("/proc/self/fd").output().unwrap().stdout;
    let before = inherited();
    for driver in drivers() {
        let engine = on(driver).build_engine(2).unwrap();
        let _target = region(&engine, KINDS[0], REGION_BYTES);
        let mut origin = Origin::new(on(driver), engine.address(), KINDS[0]);
        assert_eq!(origin.add(0, 1), Ok(0));
        assert_eq!(inherited(), before, "on {driver}");
    }
}
