//! `tidewire check`. A client tries each guarantee against a server, which only does as it is asked.

mod moving;
mod server;
mod stopping;
#[cfg(test)]
mod tests;
mod trial;

use crate::ends::{Ends, FirstRail, Link, Service};
use crate::printable;
use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use server::RegionKind;
use std::io::{self, Write};
use trial::{Trial, Violation};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object for each check
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    ends: Ends,
}

/// A name, the kind of region that it takes, and what it does.
struct Check(&'static str, RegionKind, fn(&mut Trial) -> Result<String>);

const CHECKS: [Check; 8] = [
    Check("integrity", RegionKind::Direct, moving::integrity),
    Check("atomics", RegionKind::Direct, moving::atomics),
    Check("fence-order", RegionKind::Direct, moving::fence_order),
    Check("rendezvous", RegionKind::Unpinned, moving::rendezvous),
    Check("cancellation", RegionKind::Direct, stopping::cancellation),
    Check("notifications", RegionKind::Direct, moving::notifications),
    Check("block-list", RegionKind::Direct, moving::block_list),
    Check("revocation", RegionKind::Revocable, stopping::revocation),
];

impl Check {
    fn run(&self, link: &mut Link) -> Result<String> {
        let outcome = Trial::begin(link, self.1).and_then(|mut trial| self.2(&mut trial));
        if link.is_up() { outcome } else { outcome.context("the connection has ended") }
    }
}

#[derive(Serialize)]
struct Row<'a> {
    check: &'a str,
    #[serde(flatten)]
    path: &'a FirstRail,
    ok: bool,
    retries: u64,
    detail: &'a str,
}

impl Row<'_> {
    fn print(&self, is_json: bool) -> io::Result<()> {
        let Self { check, retries, detail, .. } = *self;
        let verdict = if self.ok { "ok" } else { "FAILED" };
        if is_json {
            writeln!(io::stdout(), "{}", serde_json::to_string(self)?)
        } else {
            writeln!(
                io::stdout(),
                "{check:<14} {verdict:<6} {retries} retries  {}",
                printable(detail)
            )
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let service = Service { name: "check", serve: server::serve };
    arguments.ends.run(service, |link, path| lead(link, path, arguments.json))
}

fn lead(link: &mut Link, path: &FirstRail, is_json: bool) -> Result<()> {
    // A run whose reader has gone has not passed, so this is no ordinary broken pipe.
    let unprinted = |error| anyhow!("cannot print the results: {error}");
    path.announce(is_json).map_err(unprinted)?;
    let retries = |link: &Link| {
        link.worker.endpoint_counters(link.endpoint).map_or(0, |counters| counters.traffic.retries)
    };
    let (mut failed, mut breaker) = (Vec::new(), None);
    for check @ Check(name, ..) in &CHECKS {
        let before = retries(link);
        let outcome = match breaker {
            Some(earlier) => Err(anyhow!("not run, since the path broke in {earlier}")),
            None => check.run(link),
        };
        if let Err(error) = &outcome {
            failed.push(*name);
            breaker = breaker.or((!error.is::<Violation>()).then_some(name));
        }
        let (ok, retries) = (outcome.is_ok(), retries(link).saturating_sub(before));
        let detail = &outcome.unwrap_or_else(|error| format!("{error:#}"));
        Row { check: name, path, ok, retries, detail }.print(is_json).map_err(unprinted)?;
    }
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    Ok(())
}
