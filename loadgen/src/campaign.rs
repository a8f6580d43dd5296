//! Runs the loads that the command line asks for, and prints and saves their reports.

use std::io::{self, Write};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::args::Args;
use crate::load::Load;
use crate::own_broker::OwnBroker;
use crate::process::Process;
use crate::report::Report;
use crate::run::{self, Watch};
use crate::saved::Saved;
use crate::sweep::{self, Search};
use crate::units::{grouped, printable, time};
use crate::{Result, table};

struct Campaign<'a> {
    args: &'a Args,
    watch: Watch,
    reports: Vec<Report>,
    failures: Vec<String>,
}

/// Returns what went wrong in each load that failed its check.
pub fn run_all(args: &Args) -> Result<Vec<String>> {
    // Each connection takes a descriptor. If this fails, the one too many says so.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let mut broker = OwnBroker::default();
    let loads = args.loads(&mut broker)?;
    let saved = args.save.as_deref().map(Saved::at);
    saved.iter().try_for_each(Saved::prepare)?;
    let process = args.broker_pid.map(Process::find).transpose()?;
    let watch = Watch { broker: process, shows_progress: !args.quiet };
    let mut campaign = Campaign { args, watch, reports: Vec::new(), failures: Vec::new() };
    if let Some(load) = loads.first() {
        campaign.print(&table::heading(load, args.sweep_p99.is_some()))?;
    }
    for load in loads {
        match args.sweep_p99 {
            Some(limit) => campaign.sweep(&load, limit)?,
            None => campaign.keep(campaign.run(load)?)?,
        }
    }
    saved.iter().try_for_each(|saved| saved.write(&campaign.reports))?;
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&campaign.reports)?)?;
    }
    broker.stop()?;
    Ok(campaign.failures)
}

impl Campaign<'_> {
    fn print(&self, text: &str) -> Result<()> {
        if self.args.json { Ok(()) } else { Ok(writeln!(io::stdout(), "{text}")?) }
    }

    fn run(&self, load: Load) -> Result<Report> {
        let outcome =
            run::run(&load, &self.watch).map_err(|why| format!("{}: {why}", load.route()))?;
        Ok(Report::new(load, self.args.label.clone(), outcome))
    }

    fn keep(&mut self, report: Report) -> Result<()> {
        self.print(&table::rows(&report))?;
        if report.is_failure() {
            self.failures.push(format!("{}: {}", report.load.route(), report.faults));
        }
        self.reports.push(report);
        Ok(())
    }

    fn sweep(&mut self, load: &Load, limit: Duration) -> Result<()> {
        let mut search = match load.rate {
            Some(rate) => Search::from(rate),
            None => Search::below(&self.run(load.clone())?),
        };
        while let Some(rate) = search.next_rate() {
            // A new name, unless one is given, keeps what a step left behind out of the next.
            let step = Load { rate: Some(rate), name: self.args.topic_name(), ..load.clone() };
            match self.run(step) {
                Ok(mut report) => {
                    let step = *report.sweep.insert(sweep::judge(&report, rate, limit));
                    search.record(rate, step.is_within);
                    self.keep(report)?;
                }
                // Some brokers shed a load that is too much for them by closing connections.
                Err(error) if search.best().is_some() => {
                    let why = printable(&error.to_string());
                    writeln!(io::stderr(), "at {} a second, {why}", grouped(rate.into()))?;
                    search.record(rate, false);
                }
                Err(error) => return Err(error),
            }
        }
        self.reports.sort_by_key(|report| report.load.rate);
        for Report { sweep, load, .. } in &mut self.reports {
            sweep.iter_mut().for_each(|step| step.is_best = load.rate == search.best());
        }
        let limit = time(limit.as_secs_f64() * 1e6);
        let Some(best) = search.best() else {
            self.failures.push(format!("no rate that was tried kept p99 within {limit}"));
            return Ok(());
        };
        self.print(&format!(
            "\nThe highest rate with p99 within {limit} is {}.",
            table::pace(Some(best))
        ))
    }
}
