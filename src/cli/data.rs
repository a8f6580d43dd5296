//! `tercet data`: checks and repairs a data directory while no broker uses it.

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;
use tercet::data::Report;

use super::Failure;
use super::terminal::write_json_line;

#[derive(clap::Subcommand)]
pub enum Data {
    /// Verify every checksum, and change nothing; fails if anything is damaged
    Check(Target),
    /// Set damaged files aside under DIR/damaged, keep all that is sound, and say what is gone
    Repair(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// The data directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

impl Data {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Data::Check(target) => {
                let report = tercet::data::check(&target.directory)?;
                let printed = target.print(&report);
                // Damage decides the exit status even if no one reads the report.
                if !report.is_sound() {
                    let advice = "restore a backup, or run `tercet data repair` on it";
                    return Err(format!("{:?} is damaged; {advice}", target.directory).into());
                }
                Ok(printed?)
            }
            Data::Repair(target) => Ok(target.print(&tercet::data::repair(&target.directory)?)?),
        }
    }
}

impl Target {
    fn print(&self, report: &Report) -> io::Result<()> {
        if !self.json {
            return write!(io::stdout(), "{report}");
        }
        let text = report.to_string();
        let mut lines = text.lines().filter_map(|line| line.split_once(": "));
        let (outcome, summary) = lines.next_back().unzip();
        let findings = lines.map(|(kind, detail)| json!({ "kind": kind, "detail": detail }));
        let findings = Vec::from_iter(findings);
        let answer = json!({ "outcome": outcome, "summary": summary, "findings": findings });
        write_json_line(&answer, &mut io::stdout().lock())
    }
}
