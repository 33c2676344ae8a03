//! The ownership rules that the compiler enforces, as documentation tests.
//!
//! Stable Rust does not check why a test fails to compile. So each has a twin that compiles, and
//! differs from it in one line.

macro_rules! rules {
    ($($name:ident($code:literal): $before:literal, $allowed:literal | $refused:literal, $after:literal;)*) => {$(
        #[doc = rules!(@test "no_run", $before, $allowed, $after)]
        #[doc = rules!(@test concat!("compile_fail,", $code), $before, $refused, $after)]
        mod $name {}
    )*};
    (@test $kind:expr, $($line:literal),*) => {
        concat!(
            "```", $kind, "\n",
            "use tidewire::*;\n",
            "fn rule(mut worker: Worker, engine: Engine, region: Region) {\n",
            $($line, "\n",)*
            "}\n```",
        )
    };
}

rules! {
    a_worker_moves_between_threads_and_is_not_shared("E0277"):
        "std::thread::scope(|scope| {",
        "scope.spawn(move || worker.counters());" | "scope.spawn(|| worker.counters());",
        "});";
    a_notification_does_not_outlive_the_next_call("E0499"):
        "let bytes = worker.notification().unwrap().bytes;",
        "let bytes = bytes.to_vec();" | "",
        "worker.progress(); drop(bytes);";
    a_burst_ends_before_its_worker_makes_progress("E0499"):
        "let flow = worker.put_flow(&region, RemoteId::from_bits(0)).unwrap();
        let burst = worker.burst(&flow).unwrap();",
        "drop(burst);" | "",
        "worker.progress();";
    a_burst_ends_before_its_region_is_deregistered("E0499"):
        "let flow = worker.put_flow(&region, RemoteId::from_bits(0)).unwrap();
        let burst = worker.burst(&flow).unwrap();",
        "drop(burst);" | "",
        "worker.deregister(&region);";
    an_engines_burst_is_a_slice_so_no_iterator_runs_under_its_lock("E0308"):
        "let peer = engine.connect(engine.address()).unwrap();
        let flow = peer.put_flow(&region, RemoteId::from_bits(0)).unwrap();
        let transfers = (0..8).map(|length| Transfer { length, ..Transfer::default() });",
        "let transfers = Vec::from_iter(transfers);" | "",
        "flow.try_submit(&transfers);";
    a_region_is_no_slice("E0308"):
        "",
        "let _: &[u8] = &region.to_vec().unwrap();" | "let _: &[u8] = &region;",
        "";
    a_region_is_not_lent_as_one("E0277"):
        "fn lend(_: impl AsRef<[u8]>) {}",
        "lend(region.to_vec().unwrap());" | "lend(region);",
        "";
    a_worker_takes_the_callers_memory_only_on_a_promise("E0133"):
        "let memory = Vec::leak(vec![0_u8]).into();",
        "unsafe" | "",
        "{ worker.register(memory, (), Rights::READ) };";
    an_engine_takes_the_callers_memory_only_on_a_promise("E0133"):
        "let memory = Vec::leak(vec![0_u8]).into();",
        "unsafe" | "",
        "{ engine.register(memory, (), Rights::READ) };";
    a_device_pointer_takes_a_promise("E0133"):
        "",
        "unsafe" | "",
        "{ DeviceMemory::pointer(4096, 1) };";
    an_owner_borrows_nothing_since_a_region_can_be_forgotten("E0597"):
        "let mut bytes = vec![0_u8]; let memory = bytes.as_mut_slice().into();",
        "let owner = bytes;" | "let owner = &bytes;",
        "unsafe { worker.register(memory, owner, Rights::READ) };";
}
