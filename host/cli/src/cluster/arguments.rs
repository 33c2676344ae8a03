//! The flags of a cluster's run, and the job that they and the launcher describe.

use super::results::TrafficPattern;
use crate::bench::{self, Plan};
use crate::{quantities, settings};
use anyhow::{Context, Result, anyhow, ensure};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;
use tidewire::{Driver, GroupBuilder};

const HEADING: &str = "A whole cluster, with one rank on each host";
/// The coordinator has an endpoint for each rank, within a worker's default limit.
const RANKS_MAX: usize = 4000;
const MEETING_TIMEOUT: Duration = Duration::from_secs(60);
/// A link that has trained to half of its width or speed must be well below this.
const SLOW_BELOW: f64 = 0.7;

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("cluster").conflicts_with_all(
    ["listen", "connect", "threads", "peer_gpu", "cpus", "keep", "interval", "together"]
))]
pub struct Arguments {
    /// Under mpiexec, srun or torchrun, measure every pair of hosts on every rail, in both directions
    #[arg(long, group = "cluster", help_heading = HEADING)]
    all_pairs: bool,
    /// Likewise send from all hosts to one, on each rail
    #[arg(long, group = "cluster", help_heading = HEADING)]
    incast: bool,
    /// The rank that --incast sends to [default: 0]
    #[arg(long, value_name = "RANK", requires = "cluster", conflicts_with = "all_pairs", help_heading = HEADING)]
    target: Option<usize>,
    /// A pair is slow below this share of what is typical. With 0, only thresholds judge [default: 70%]
    #[arg(long, value_name = "PERCENT", value_parser = share, requires = "cluster", help_heading = HEADING)]
    slow_below: Option<f64>,
    /// Test these network interfaces as the rails, over tcp
    #[arg(long, value_name = "NAME,...", value_parser = names, requires = "cluster", conflicts_with = "devices", help_heading = HEADING)]
    interfaces: Option<HostNames>,
    /// The hosts in the order of their ranks, so that one which never comes has a name. The first is the default HOST
    #[arg(long, value_name = "NAME,...", value_parser = names, requires = "cluster", help_heading = HEADING)]
    hosts: Option<HostNames>,
    /// How long to wait for all ranks, before going on without the missing [default: 1min]
    #[arg(long, value_name = "TIME", value_parser = quantities::duration, requires = "cluster", help_heading = HEADING)]
    meeting_timeout: Option<Duration>,
    /// Without a launcher, run so many ranks as threads of this process
    #[arg(long, value_name = "N", value_parser = quantities::count::<64>, requires = "cluster", conflicts_with = "host", help_heading = HEADING)]
    local_ranks: Option<u64>,
}

#[derive(Clone)]
struct HostNames(Vec<String>);

/// What every rank knows before the meeting.
#[derive(Clone)]
pub struct Job {
    pub rank: usize,
    pub size: usize,
    /// How many ranks the process of rank 0 has.
    pub ranks_here: usize,
    pub meeting: SocketAddr,
    pub meeting_timeout: Duration,
    /// How long a rank may be silent.
    pub timeout: Duration,
    pub pattern: TrafficPattern,
    pub slow_below: f64,
    pub interfaces: Vec<String>,
    pub hosts: Vec<String>,
}

impl Arguments {
    pub const fn is_given(&self) -> bool {
        self.all_pairs || self.incast
    }

    pub(super) fn job(&self, bench: &bench::Arguments, plan: &Plan) -> Result<Job> {
        ensure!(
            plan.cases.len() == 1,
            "a cluster's run measures one case, so give one --op, one --mode and one --size"
        );
        ensure!(
            !self.incast || !plan.cases[0].bidirectional,
            "--incast sends in one direction, so leave out --bidirectional"
        );
        ensure!(
            self.interfaces.is_none() || bench.ends.flags.driver.is_none_or(|it| it == Driver::Tcp),
            "--interfaces tests the driver tcp, so leave out --driver"
        );
        let (rank, size) = match self.local_ranks {
            Some(size) => (0, size as usize),
            None => GroupBuilder::launcher_place()?,
        };
        ensure!(
            (2..=RANKS_MAX).contains(&size),
            "a cluster has 2 to {RANKS_MAX} ranks, not {size}: start one on each host with mpiexec, srun or \
             torchrun, or try --local-ranks 4"
        );
        ensure!(rank < size, "the launcher gives this process rank {rank} of only {size}");
        let target = self.target.unwrap_or(0);
        ensure!(target < size, "--target is {target}, but the ranks are 0 to {}", size - 1);
        let [interfaces, hosts] = [&self.interfaces, &self.hosts]
            .map(|names| names.clone().map_or(Vec::new(), |it| it.0));
        ensure!(
            hosts.is_empty() || hosts.len() == size,
            "--hosts has {} names, but there are {size} ranks",
            hosts.len()
        );
        let timeout =
            bench.ends.flags.chosen("timeout").and_then(|text| tidewire::parse_time(&text));
        Ok(Job {
            rank,
            size,
            ranks_here: self.local_ranks.map_or(1, |_| size),
            meeting: self.meeting(bench, hosts.first())?,
            meeting_timeout: self.meeting_timeout.unwrap_or(MEETING_TIMEOUT),
            timeout: timeout
                .context("TIDEWIRE_TIMEOUT must be a time with its unit, such as 10s")?,
            pattern: if self.incast {
                TrafficPattern::Incast { target }
            } else {
                TrafficPattern::AllPairs
            },
            slow_below: self.slow_below.unwrap_or(SLOW_BELOW),
            interfaces,
            hosts,
        })
    }

    fn meeting(&self, bench: &bench::Arguments, first_host: Option<&String>) -> Result<SocketAddr> {
        if self.local_ranks.is_some() {
            return Ok((Ipv4Addr::LOCALHOST, 0).into());
        }
        let address = match bench.ends.server()? {
            Some(address) => address.socket(),
            None => {
                let text = GroupBuilder::launcher_meeting().or_else(|error| {
                    first_host
                        .cloned()
                        .context(error)
                        .context("give the host of rank 0 as the last argument")
                })?;
                let address = settings::socket(&text);
                bench.ends.with_port(
                    address.map_err(|cause| anyhow!("cannot meet at {text:?}: {cause}"))?,
                )?
            }
        };
        ensure!(
            address.port() != 0 && !address.ip().is_unspecified(),
            "the ranks cannot find each other at {address}: name the host of rank 0, and a port other than 0"
        );
        Ok(address)
    }
}

/// A percentage, as a number from 0 to 1. In `0.7` the user may mean 70%, so a fraction needs its sign.
fn share(text: &str) -> Result<f64, String> {
    let text = settings::plain(text);
    let percent = text.trim_end_matches('%').trim_end().parse::<f64>().ok();
    let is_clear = |percent: &f64| text.ends_with('%') || percent.fract() == 0.0;
    let percent = percent.filter(|percent| (0.0..100.0).contains(percent)).filter(is_clear);
    percent
        .map(|percent| percent / 100.0)
        .ok_or_else(|| "give a percentage from 0 to 99, such as 70%".into())
}

fn names(text: &str) -> Result<HostNames, String> {
    if text.contains('[') {
        return Err("write out each name, as `scontrol show hostnames` does".into());
    }
    let names = text.split(|next: char| next.is_whitespace() || ",;\"'".contains(next));
    let names = Vec::from_iter(names.filter(|name| !name.is_empty()).map(String::from));
    if names.is_empty() {
        Err("give one or more names, with commas".into())
    } else {
        Ok(HostNames(names))
    }
}
