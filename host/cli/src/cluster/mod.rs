//! `tidewire bench --all-pairs` and `--incast`, with one rank on each host.
//!
//! Rank 0 has the *coordinator*, which tells the ranks what to measure and reports the results. Every rank, rank 0
//! too, is a *member* that calls it. They form no [`tidewire::Group`], since that needs all of its ranks.

mod arguments;
mod blame;
mod channel;
mod coordinator;
mod matrix;
mod member;
mod messages;
mod plot;
mod report;
mod results;
mod schedule;
#[cfg(test)]
mod tests;
mod topology;

pub use arguments::Arguments;

use crate::bench::{self, Defaults};
use crate::flags::is_named;
use crate::status::{TooSlow, Usage};
use anyhow::{Context, Result, ensure};
use blame::FaultKind;
use channel::Channel;
use coordinator::Coordinator;
use matrix::Matrix;
use member::Member;
use report::Report;
use signal_hook::consts::{SIGINT, SIGTERM};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub fn run(arguments: &Arguments, bench: &bench::Arguments) -> Result<()> {
    let (plan, setup) = (bench.plan(Defaults::Single)?, bench.ends.setup()?);
    let job = arguments.job(bench, &plan).map_err(Usage::mark)?;
    // A launcher stops all ranks when one has died, and the results so far must outlast that.
    let is_stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_stopped))?;
        signal_hook::flag::register(signal, Arc::clone(&is_stopped))?;
    }
    let mut member = Member { job: job.clone(), plan: plan.clone(), setup, is_stopped };
    if job.rank > 0 {
        return member.run();
    }

    bench.check_plot_file()?;
    bench.notes(&plan).iter().for_each(|note| eprintln!("note: {note}"));
    let channel = Channel::open(&member.setup, Some(job.meeting), job.timeout)
        .context("rank 0 cannot hold the meeting, whose address must be one of its own host's")?;
    member.job.meeting = channel.address();
    for rank in 0..job.ranks_here {
        let mut member = member.clone();
        member.job.rank = rank;
        // The coordinator names a member that has failed.
        std::thread::spawn(move || member.run().inspect_err(|error| tracing::warn!("{error:#}")));
    }
    let report = Report { is_json: bench.json };
    let results = Coordinator::run(channel, &job, &plan, report, &member.is_stopped)?;

    let matrix = Matrix::new(&results);
    let findings = blame::findings(&results, &matrix);
    // A plot that cannot be saved must not cost the report, nor the other way round.
    let printed = report.conclude(&results, &matrix, &findings);
    bench.save_plot(|| plot::svg(&results, &matrix, &findings))?;
    printed?;
    let (slow, failed): (Vec<_>, Vec<_>) =
        findings.iter().partition(|it| it.fault == FaultKind::Slow);
    let subjects = |findings: Vec<&blame::Finding>| {
        Vec::from_iter(findings.into_iter().map(|finding| finding.subject.clone()))
    };
    ensure!(failed.is_empty(), "the cluster has failed at: {}", subjects(failed).join("; "));
    ensure!(results.is_complete, "a signal has stopped the run before all was measured");
    ensure!(!results.measurements.is_empty(), "no two hosts have a rail in common");
    for name in bench.ends.flags.named_devices() {
        let mut ports =
            results.rails.iter().flat_map(|rail| (0..job.size).filter_map(|rank| rail.port(rank)));
        ensure!(
            ports.any(|port| is_named(&port, &name)),
            "no host can use the device {name:?}: `tidewire devices` says why"
        );
    }
    ensure!(slow.is_empty(), TooSlow(subjects(slow)));
    Ok(())
}
