//! `tercet doctor`: says whether this host suits a broker with these settings, and what would help.

mod disk;
mod host;

use std::io::{self, Write};

use serde::Serialize;
use tercet::{Broker, Config};

use super::Failure;
use super::config::Sources;

#[derive(clap::Args)]
pub struct Doctor {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// The broker runs, but not as well as it could.
    Warning,
    /// It does not start, or cannot store.
    Failure,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    found: String,
    fix: Option<String>,
}

impl Finding {
    fn new(check: &'static str, found: impl ToString) -> Self {
        Self { check, verdict: Verdict::Ok, found: found.to_string(), fix: None }
    }

    fn warn_if(self, is_so: bool, fix: impl ToString) -> Self {
        self.judge(is_so, Verdict::Warning, fix)
    }

    fn fail_if(self, is_so: bool, fix: impl ToString) -> Self {
        self.judge(is_so, Verdict::Failure, fix)
    }

    /// The first verdict stands.
    fn judge(self, is_so: bool, verdict: Verdict, fix: impl ToString) -> Self {
        match is_so && self.verdict == Verdict::Ok {
            true => Self { verdict, fix: Some(fix.to_string()), ..self },
            false => self,
        }
    }
}

impl Doctor {
    pub fn run(self) -> Result<(), Failure> {
        super::serve::raise_soft_limits();
        let (config, settings) = self.check_settings();
        let findings: Vec<_> =
            [vec![settings], host::check(&config), disk::check(&config.data_dir)]
                .into_iter()
                .flatten()
                .collect();
        let failures = findings.iter().filter(|it| it.verdict == Verdict::Failure).count();
        let out = &mut io::stdout().lock();
        let printed = match self.json {
            true => writeln!(out, "{:#}", serde_json::json!({ "findings": findings })),
            false => findings.iter().try_for_each(|finding| print(finding, out)),
        };
        // A failure decides the exit status even if no one reads the findings.
        match failures {
            0 => Ok(printed?),
            _ => Err(format!("{failures} check(s) failed").into()),
        }
    }

    /// The host is checked for the defaults if the settings cannot be read.
    fn check_settings(&self) -> (Config, Finding) {
        let mut warnings = Vec::new();
        let (config, error) = match self.sources.load(|warning| warnings.push(warning)) {
            Ok(config) => {
                let error = Broker::check(&config).err().map(|error| error.to_string());
                (config, error)
            }
            Err(error) => (Config::default(), Some(error.to_string())),
        };
        let finding = match error {
            Some(error) => Finding::new("settings", "not valid").fail_if(true, error),
            None => {
                Finding::new("settings", "valid").warn_if(!warnings.is_empty(), warnings.join("; "))
            }
        };
        (config, finding)
    }
}

fn print(Finding { check, verdict, found, fix }: &Finding, out: &mut impl Write) -> io::Result<()> {
    let verdict = match verdict {
        Verdict::Ok => "ok",
        Verdict::Warning => "warning",
        Verdict::Failure => "FAILURE",
    };
    writeln!(out, "{verdict:<8} {check:<15} {found}")?;
    fix.iter().try_for_each(|fix| writeln!(out, "{:<24} fix: {fix}", ""))
}
