//! The default limits at their full size, and what they cost while they are not used.

use std::fs::File;
use std::io::Write;
use tidewire::{Address, BatchOptions, Driver, Engine, Limits, Rights, Task};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::dial;
use tidewire_test_support::process::{Other, is_alone, other_plays, set_limit, status_field};
use tidewire_test_support::settings::{drivers, on};
use tidewire_test_support::target::{region_of, serve};

/// A field of the process's status that is in KiB.
fn status_bytes(field: &str) -> u64 {
    (status_field(field) as u64) << 10
}

#[test]
fn an_idle_engine_is_small_whatever_its_limits() {
    if !is_alone(&[]) {
        return;
    }
    let limits = "requests=900000 endpoints=65535 lane_depth=512 notifications=1024 batches=65535";
    let before = status_bytes("RssAnon:");
    let _engine = Engine::builder().set("limits", limits).unwrap().build_engine(1).unwrap();
    let grown = status_bytes("RssAnon:") - before;
    assert!(grown < 12 << 20, "{grown} bytes");
}

#[test]
fn an_engine_takes_4096_peers_under_the_usual_limit_on_descriptors() {
    other_plays(|driver, line| {
        set_limit(libc::RLIMIT_NOFILE, 1024);
        serve(driver, line);
    });
    if !is_alone(&[]) {
        return;
    }
    set_limit(libc::RLIMIT_NOFILE, u64::MAX);
    let hard_limit = set_limit(libc::RLIMIT_NOFILE, 1024);
    if hard_limit < 16_384 {
        _ = writeln!(std::io::stderr(), "SKIPPED 4,096 peers: `ulimit -Hn` is {hard_limit}");
        return;
    }
    for driver in drivers() {
        let mut target = Other::start(driver);
        let (engine, address) =
            (on(driver).build_engine(1).unwrap(), target.line.hear::<Address>());
        let peers = Vec::from_iter((0..4096).map(|count| {
            let peer = engine.connect(address).unwrap();
            // All at once, they could time out in a debug build on a busy machine.
            if count % 256 == 0 {
                peer.wait_connected(PATIENCE).unwrap();
            }
            peer
        }));
        let refusal = engine.connect(address).unwrap_err().to_string();
        assert!(refusal.contains("the limit `endpoints`"), "{refusal}");
        for (count, peer) in (0..).zip(&peers) {
            let word = peer.import_published("own", PATIENCE).unwrap().at(0);
            assert_eq!(peer.fetch_add(word, 1).unwrap().wait(PATIENCE).unwrap(), count);
        }
        engine.close().unwrap();
    }
}

#[test]
fn an_engine_takes_65000_regions_and_imports_them_all() {
    for driver in drivers() {
        let [near, far] = [(); 2].map(|()| on(driver).build_engine(1).unwrap());
        let regions = Vec::from_iter((0..65_000).map(|_| region_of(&far, "own", 8)));
        let refusal = far.allocate(8, Rights::empty()).unwrap_err().to_string();
        assert!(refusal.contains("the limit `regions`"), "{refusal}");
        let (peer, last) = (near.connect(far.address()).unwrap(), regions.last().unwrap());
        peer.wait_connected(PATIENCE).unwrap();
        regions.iter().for_each(|region| _ = peer.import(region.descriptor()).unwrap());
        let word = peer.import(last.descriptor()).unwrap().at(0);
        peer.fetch_add(word, 7).unwrap().wait(PATIENCE).unwrap();
        assert_eq!(last.to_vec().unwrap(), 7_u64.to_ne_bytes());
    }
}

#[test]
fn allocated_regions_leave_the_program_its_descriptors_and_all_work() {
    if !is_alone(&["sh", "-c", r#"ulimit -n 1024 && exec "$@""#, "sh"]) {
        return;
    }
    let engine = on(Driver::Shm).build_engine(1).unwrap();
    let regions = Vec::from_iter((0..2000).map(|_| region_of(&engine, "allocated", 8)));
    let _files = Vec::from_iter((0..400).map(|_| File::open("/dev/null").unwrap()));
    let peer = dial(&engine, engine.address());
    for region in &regions {
        let word = peer.import(region.descriptor()).unwrap().at(0);
        peer.fetch_add(word, 7).unwrap().wait(PATIENCE).unwrap();
        assert_eq!(region.to_vec().unwrap(), 7_u64.to_ne_bytes());
    }
}

#[test]
fn under_a_cap_on_memory_a_batch_is_refused_and_changes_nothing() {
    if !is_alone(&["MALLOC_ARENA_MAX=1"]) {
        return;
    }
    let engine = on(Driver::Shm).build_engine(1).unwrap();
    let (region, peer) =
        (region_of(&engine, "allocated", 16), engine.connect(engine.address()).unwrap());
    peer.wait_connected(PATIENCE).unwrap();
    let remote = peer.import(region.descriptor()).unwrap();
    let tasks = vec![Task::Put(region.slice(0, 8), remote.at(8)); Limits::DEFAULT.tasks + 1];
    let submit = |count| {
        peer.with_room(PATIENCE, |peer| peer.submit_batch(&tasks[..count], &BatchOptions::new()))
    };
    region.write(0, b"the mark").unwrap();

    set_limit(libc::RLIMIT_AS, status_bytes("VmSize:") + (16 << 20));
    for (count, cause) in [(tasks.len(), "the limit `tasks`"), (tasks.len() - 1, "no memory left")]
    {
        let refusal = submit(count).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    peer.flush().unwrap().wait(PATIENCE).unwrap();
    assert_eq!(region.to_vec().unwrap()[8..], [0; 8]);
    assert_eq!(submit(1000).unwrap().wait(PATIENCE).unwrap(), 8000);
}
