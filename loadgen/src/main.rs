//! A load generator for MQTT, Kafka and AMQP 1.0 brokers, with any of them at either end.
//!
//! `run` drives every connection from one thread, `protocol` speaks for them, and `ledger` accounts
//! for every message.

mod args;
mod endpoint;
mod ledger;
mod load;
mod own_broker;
mod protocol;
mod report;
mod run;
mod schedule;
mod socket;
mod timer;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::args::Args;
use crate::own_broker::OwnBroker;

/// Every error ends the program with its text, so none needs a type of its own.
type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

const CHECK_FAILED: u8 = 1;
/// The status that clap gives to bad arguments too.
const COULD_NOT_RUN: u8 = 2;

fn main() -> ExitCode {
    let (status, reason) = match run_all(&Args::parse()) {
        Ok(faults) if faults.is_empty() => return ExitCode::SUCCESS,
        Ok(faults) => (CHECK_FAILED, faults.join("; ")),
        Err(error) => (COULD_NOT_RUN, error.to_string()),
    };
    eprintln!("tercet-loadgen: {reason}");
    ExitCode::from(status)
}

/// Runs and prints every load, and returns what went wrong in each that failed its check.
fn run_all(args: &Args) -> Result<Vec<String>> {
    let mut broker = OwnBroker::default();
    let loads = args.loads(&mut broker)?;
    let mut stdout = io::stdout();
    if let Some(load) = loads.first().filter(|_| !args.json) {
        writeln!(stdout, "{}", report::heading(load))?;
    }
    let mut reports = Vec::new();
    for load in loads {
        let route = load.route();
        let report = run::run(load).map_err(|error| format!("{route}: {error}"))?;
        if !args.json {
            writeln!(stdout, "{}", report.row())?;
        }
        reports.push(report);
    }
    if args.json {
        writeln!(stdout, "{}", serde_json::to_string_pretty(&reports)?)?;
    }
    broker.stop()?;
    let failed = reports.iter().filter(|report| !report.passed);
    Ok(failed.map(|report| format!("{}: {}", report.load.route(), report.faults)).collect())
}
