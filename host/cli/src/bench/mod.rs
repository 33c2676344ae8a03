//! `tidewire bench`. A client measures, and a server offers memory and checks what arrives in it.

mod arguments;
mod case;
mod client;
mod counters;
#[cfg(test)]
mod damage;
mod end;
mod layout;
mod measure;
mod perftest;
mod plan;
mod plot;
mod rails;
mod report;
mod row;
#[cfg(test)]
mod tests;

pub use arguments::{Arguments, Defaults};
pub use case::{Case, Mode};
pub use client::Update;
pub use counters::{Change, Whose};
pub use plan::{Plan, Thresholds};
pub use row::Row;

use crate::ends::{FirstRail, Link, Service};
use crate::status::TooSlow;
use anyhow::{Context, Result, ensure};
use rails::Rails;
use report::Report;

pub const SERVICE: Service = Service { name: "bench", serve: end::serve };

pub fn run(arguments: &Arguments) -> Result<()> {
    let plan = arguments.plan(Defaults::Table)?;
    arguments.ends.run(SERVICE, |link, path| lead(arguments, &plan, link, path))
}

fn lead(arguments: &Arguments, plan: &Plan, link: &mut Link, path: &FirstRail) -> Result<()> {
    arguments.check_plot_file()?;
    arguments.notes(plan).iter().for_each(|note| eprintln!("note: {note}"));
    let mut rails = Rails::survey(link)?;
    let each = plan.cases_for_each_rail().count();
    let several = if arguments.together || each == 0 { Vec::new() } else { rails.several(link) };
    let mut report =
        Report::begin(path, plan, plan.cases.len() + each * several.len(), arguments.json)?;
    if !several.is_empty() {
        for rail in several {
            rails.measure_alone(link, rail, plan, &mut report)?;
        }
        report.heading("all rails together")?;
    }
    let mut rows = Vec::new();
    for &case in &plan.cases {
        let show = |progress: Update| report.show(path, false, case, progress);
        let row = plan.client(link, case).measure(case, show);
        let row = row.with_context(|| format!("cannot measure {case}"))?;
        let row = rails.complete(rows.len(), row, plan.thresholds);
        report.print(path, &row)?;
        rows.push(row);
    }
    drop(report);

    arguments.save_plot(|| plot::svg(path, &rows))?;
    report::idle_ports(&rows).iter().for_each(|note| eprintln!("note: {note}"));
    let wrong = cases_that(&rows, |row| !row.verified);
    ensure!(
        wrong.is_empty(),
        "the bytes that arrived are not those that were sent: {}",
        wrong.join(", ")
    );
    let failed = Vec::from_iter(rails.failures());
    ensure!(
        failed.is_empty(),
        "these rails have failed: {}. To leave a port out, add --device ^NAME",
        failed.join(", ")
    );
    report::caveats(&rows).for_each(|caveat| eprintln!("note: {caveat}"));
    let slow = Vec::from_iter(rows.iter().filter_map(report::shortfall));
    ensure!(slow.is_empty(), TooSlow(slow));
    Ok(())
}

/// The cases that are so on all rails together, or on one alone.
fn cases_that(rows: &[Row], are: fn(&Row) -> bool) -> Vec<String> {
    let mut cases = Vec::new();
    for row in rows {
        cases.extend(are(row).then(|| row.case.to_string()));
        let rails = row.rails.iter().filter(|rail| rail.alone.as_deref().is_some_and(are));
        cases.extend(rails.map(|rail| format!("{} on {}", row.case, rail.device)));
    }
    cases
}
