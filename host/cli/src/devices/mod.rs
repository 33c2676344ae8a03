//! `tidewire devices`: what a worker would use here, and why.

mod gpus;
mod json;
mod text;

use crate::flags::Flags;
use crate::printable;
use anyhow::{Context, Result};
use gpus::Gpus;
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// Diagnose a copy of another machine's sysfs (DIR/class/infiniband, DIR/class/net), opening no device
    #[arg(long, value_name = "DIR")]
    sysfs: Option<PathBuf>,
    /// Write such a copy, with this report, for a bug report. It holds device names and IP addresses
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (builder, is_live) = (arguments.flags.builder()?, arguments.sysfs.is_none());
    let diagnosis = match &arguments.sysfs {
        Some(directory) => builder.diagnose_copy(directory)?,
        None => builder.diagnose()?,
    };
    let gpus = is_live.then(|| Gpus::find(&diagnosis));
    let report =
        text::report(&diagnosis, is_live) + &gpus.as_ref().map(Gpus::text).unwrap_or_default();
    if let Some(directory) = &arguments.save {
        (diagnosis.snapshot.save(directory))
            .and_then(|()| std::fs::write(directory.join("tidewire_report.txt"), &report))
            .with_context(|| format!("cannot save to {}", directory.display()))?;
        eprintln!("saved to {}", directory.display());
    }
    if arguments.json {
        diagnosis.warnings.iter().for_each(|warning| tracing::warn!("{}", printable(warning)));
        let mut report = json::report(&diagnosis, is_live);
        gpus.inspect(|gpus| gpus.add_to(&mut report));
        writeln!(io::stdout(), "{report}")?;
    } else {
        write!(io::stdout(), "{report}")?;
    }
    diagnosis.rails.map(drop).map_err(|error| anyhow::anyhow!(printable(&error.to_string())))
}
