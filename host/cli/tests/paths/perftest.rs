//! perftest's flags, as people type them.

use crate::program::{Background, rows, run};

#[test]
fn every_spelling_of_a_command_line_measures_the_same() {
    for flags in [
        "--op write --mode bw -s 65536 -n 7 -t 5",
        "--op WRITE --mode BW -s65536 -n7 -t5 -F --report_gbits -c RC",
        "--op=write --mode=bw --size=64k --iters=7 --tx-depth=5 --CPU-freq",
        "--op put --mode rate -Fs64K -n=7 --depth 5 -x 3 -m 4096 --tclass=106 --sl=3 -u 14",
    ] {
        let rows = rows(&format!("bench --driver shm {flags}"));
        let [row] = &rows[..] else { panic!("{flags}: {rows:?}") };
        assert!(row["op"] == "put" && row["mode"] == "rate" && row["size"] == 65_536, "{row}");
        assert!(row["iters"] == 7 && row["depth"] == 5, "{row}");
    }
}

#[test]
fn all_sizes_are_the_powers_of_two_up_to_8_mib() {
    let rows = rows("bench --driver shm --op read --mode lat -a -n 1 --warmup 0");
    let sizes = rows.iter().map(|row| row["size"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(sizes), Vec::from_iter((1..=23).map(|power| 1 << power)));
    assert!(rows.iter().all(|row| row["op"] == "get" && row["mode"] == "latency"));
}

#[test]
fn iterations_and_depth_count_for_each_queue_pair_but_not_for_each_lane() {
    for (flag, expected) in
        [("-q 3 -t 4", [3, 30, 12]), ("-q 3", [3, 30, 384]), ("--lanes 3 -t 4", [3, 10, 4])]
    {
        let row = &rows(&format!("bench --driver tcp --op write -b -s 8 -n 10 {flag}"))[0];
        assert_eq!(["lanes", "iters", "depth"].map(|field| row[field].as_u64().unwrap()), expected);
        assert_eq!(row["bidirectional"], true);
    }
}

#[test]
fn a_flag_that_changes_nothing_says_so() {
    let (status, _, errors) =
        run("bench --driver tcp --op read --mode lat -s 8 -n 1 -t 9 -F -x 3 --sl 2 --json");
    assert_eq!(status, Some(0), "{errors}");
    for note in
        ["-t changes", "-F changes", "--gid-index does not apply to tcp", "--service-level does"]
    {
        assert!(errors.contains(&format!("note: {note}")), "{note}: {errors}");
    }
}

#[test]
fn a_listener_that_is_kept_serves_clients_that_pass_and_that_fail() {
    let mut server = Background::start("bench --driver tcp --listen 127.0.0.1 -p 0 --keep");
    let address = server.line_after("listening at ");
    let (host, port) = address.split_once(':').unwrap();
    let client = format!("bench --driver tcp --op read --mode bw -s 8 -p {port}");
    assert_eq!(rows(&format!("{client} -n 5 {host}")).len(), 1);
    server.line_after("a client has finished");
    assert_eq!(run(&format!("{client} -n 5 --min-gbps 1000000 {host}")).0, Some(3));
    assert!(server.line_after("a client has failed: ").contains("too slow"));

    let mut killed = Background::start(&format!("{client} -D 600 --json {host}"));
    killed.line_after("peer: ");
    drop(killed);
    server.line_after("a client has failed: ");
    assert_eq!(rows(&format!("{client} -n 5 {host}")).len(), 1);
}

#[test]
fn flags_that_cannot_apply_or_do_not_fit_exit_with_2() {
    for (flags, cause) in [
        ("-R", "never through rdma_cm"),
        ("-I 64", "goes inline"),
        ("--run_infinitely", "--interval"),
        ("--use_cuda=0", "use --gpu"),
        ("-c UD", "only RC"),
        ("-a -s 8", "cannot be used with"),
        ("-q 2 --lanes 2", "cannot be used with"),
        ("-q 65", "1..=64"),
        ("-m 9000", "2048 or 4096"),
        ("--sl 16", "0 to 15"),
        ("--tclass 256", "0 to 255"),
        ("-i 0", "--ib-port"),
        ("-i 200", "active port 200"),
        ("-d mlx5_0:1 -i 2", "plain names"),
        ("-p 18515", "add --listen"),
        ("-p 70000 127.0.0.1", "--port"),
        ("-p 9 127.0.0.1:8", "another port"),
        ("127.0.0.1 127.0.0.2", "unexpected argument"),
        ("-b --mode lat", "measures rates"),
        ("--keep", "--listen"),
        ("--interval 1", "longer --duration"),
        ("--rate 10G", "10Gbps"),
        ("--rate 0.01", "between 0.1"),
        ("--rate 5 -b", "cannot be used with"),
        ("--all-pairs", "mpiexec, srun or torchrun"),
        ("--all-pairs --incast", "cannot be used with"),
        ("--all-pairs --local-ranks 2 -a", "one case"),
        ("--all-pairs --local-ranks 2 --hosts a", "there are 2 ranks"),
        ("--all-pairs --local-ranks 2 --hosts n[1-2]", "write out each name"),
        ("--all-pairs --local-ranks 2 --slow-below 0.7", "such as 70%"),
        ("--incast --local-ranks 2 --target 2", "0 to 1"),
        ("--incast --local-ranks 2 -b", "one direction"),
        ("--target 1", "--incast"),
    ] {
        let (status, out, errors) = run(&format!("bench {flags}"));
        assert!(status == Some(2) && out.is_empty() && errors.contains(cause), "{flags}: {errors}");
    }
}
