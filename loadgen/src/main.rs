//! A load generator for MQTT, Kafka and AMQP 1.0 brokers, with any of them at either end.
//!
//! `run` drives the connections, `protocol` speaks for them, and `ledger` accounts for every
//! message. `compare` reads the runs that were saved.

mod agenda;
mod args;
mod campaign;
mod compare;
mod endpoint;
mod hop;
mod ledger;
mod load;
mod machine;
mod net;
mod own_broker;
mod process;
mod protocol;
mod report;
mod run;
mod saved;
mod schedule;
mod sweep;
mod table;
mod units;

use std::process::ExitCode;

use clap::Parser;

use crate::args::{Args, Command};

/// Every error ends the program with its text, so none needs a type of its own.
type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;

const CHECK_FAILED: u8 = 1;
/// The status that clap gives to bad arguments too.
const COULD_NOT_RUN: u8 = 2;

fn main() -> ExitCode {
    let args = Args::parse();
    let failures = match &args.command {
        Some(Command::Compare(compare)) => compare.run(),
        None => campaign::run_all(&args),
    };
    let (status, reason) = match failures {
        Ok(failures) if failures.is_empty() => return ExitCode::SUCCESS,
        Ok(failures) => (CHECK_FAILED, failures.join("; ")),
        Err(error) => (COULD_NOT_RUN, error.to_string()),
    };
    eprintln!("tercet-loadgen: {}", units::printable(&reason));
    ExitCode::from(status)
}
