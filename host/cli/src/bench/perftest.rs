//! perftest's flags that change nothing here, or that cannot apply.

use clap::{Arg, ArgAction, ArgMatches, Command};

/// A short flag, its long form, and why it cannot be used.
const REFUSED: [(Option<char>, &str, &str); 20] = [
    (Some('R'), "rdma_cm", RDMA_CM),
    (Some('z'), "comm_rdma_cm", RDMA_CM),
    (Some('T'), "tos", "that is rdma_cm's way to set the traffic class, so use --tclass"),
    (Some('I'), "inline_size", "the driver chooses what goes inline"),
    (Some('l'), "post_list", "work is always posted in lists, of a third of --depth"),
    (Some('Q'), "cq-mod", "the driver chooses which work is signalled"),
    (Some('o'), "outs", "a lane takes as many reads as both devices allow, so limit them with -t"),
    (Some('r'), "rx-depth", "one-sided work takes no receive buffers"),
    (Some('e'), "events", "the benchmark always polls"),
    (Some('O'), "dualport", "every port is used, unless -d names some"),
    (Some('A'), "atomic_type", "use --op fadd or --op cswap"),
    (Some('f'), "margin", "use --warmup for time that is not measured"),
    (Some('w'), "limit_bw", "use --min-gbps"),
    (Some('W'), "report-counters", "the NIC's counters are always read"),
    (Some('H'), "report-histogram", "--json gives percentiles, and --plot draws them"),
    (None, "run_infinitely", "give a long --duration, and --interval"),
    (None, "rate_limit", "use --rate, as in --rate 10Gbps"),
    (None, "use_cuda", "use --gpu"),
    (None, "perform_warm_up", "there is a warm-up by default, which --warmup changes"),
    (None, "out_json", "use --json"),
];
const RDMA_CM: &str = "lanes are set up over TCP, and never through rdma_cm";

/// A short flag, its long form, and why it is not needed.
const NEEDLESS: [(Option<char>, &str, &str); 3] = [
    (Some('F'), "CPU-freq", "times come from the system's clock, not from the CPU's frequency"),
    (None, "report_gbits", "rates are always given in Gbit/s too"),
    (Some('N'), "noPeak", "no peak rate is computed"),
];

/// A note for each needless flag that was given.
pub struct NeedlessFlags(pub Vec<String>);

impl clap::Args for NeedlessFlags {
    fn augment_args(command: Command) -> Command {
        let refused = REFUSED.map(|(short, long, why)| {
            let refuse =
                move |_: &str| Err::<(), _>(format!("this flag of perftest cannot apply: {why}"));
            let flag = Arg::new(long).short(short).long(long).hide(true);
            flag.num_args(0..=1).default_missing_value("").value_parser(refuse)
        });
        let needless = NEEDLESS.map(|(short, long, why)| {
            let flag = Arg::new(long).short(short).long(long).action(ArgAction::SetTrue);
            flag.help(format!("Taken as in perftest, and changes nothing: {why}"))
        });
        let only_rc = |text: &str| match text.trim().eq_ignore_ascii_case("rc") {
            true => Ok(()),
            false => Err("Tidewire has only RC queue pairs"),
        };
        let connection = Arg::new("connection").short('c').long("connection").hide(true);
        command.args(refused).args(needless).arg(connection.value_parser(only_rc))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for NeedlessFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = NEEDLESS.into_iter().filter(|(_, long, _)| matches.get_flag(long));
        let notes = given.map(|(short, long, why)| {
            let flag = short.map_or(format!("--{long}"), |letter| format!("-{letter}"));
            format!("{flag} changes nothing: {why}")
        });
        Ok(Self(notes.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|needless| *self = needless)
    }
}
