//! Where the settings come from, and `tercet config`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::json;
use tercet::{Broker, Config, Setting};

use super::Failure;
use super::mqtt::note;

#[derive(clap::Subcommand)]
pub enum ConfigCommand {
    /// Check the file, variables, flags and TLS files as a start would, and start nothing
    Check {
        /// The same as --config
        #[arg(value_name = "FILE", conflicts_with = "config")]
        file: Option<PathBuf>,
        /// Print the verdict as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        sources: Sources,
    },
}

impl ConfigCommand {
    pub fn run(self) -> Result<(), Failure> {
        let Self::Check { file, json, mut sources } = self;
        sources.file = file.or(sources.file);
        let _logging = super::logging::start(&Config::default())?;
        let mut warnings = Vec::new();
        let checked = sources.load(|warning| warnings.push(warning));
        let checked = checked.and_then(|config| Ok(Broker::check(&config).map(|()| config)?));
        let out = &mut io::stdout().lock();
        if json {
            let error = checked.as_ref().err().map(ToString::to_string);
            let verdict = json!({ "valid": error.is_none(), "error": error, "warnings": warnings });
            writeln!(out, "{verdict}")?;
            return checked.map(drop);
        }
        warnings.iter().for_each(|warning| note(warning));
        checked?;
        Ok(writeln!(out, "the configuration is valid")?)
    }
}

/// `--config`, and a flag for each setting.
pub struct Sources {
    file: Option<PathBuf>,
    flags: Vec<(String, String)>,
}

impl Sources {
    /// The defaults, under the file as it is now, under the variables, under the flags.
    pub fn load(&self, warn: impl FnMut(String)) -> Result<Config, Failure> {
        let mut config = Config::default();
        let named = || std::env::var_os("TERCET_CONFIG").filter(|it| !it.is_empty());
        if let Some(file) = self.file.clone().or_else(|| named().map(PathBuf::from)) {
            let bytes = std::fs::read(&file)
                .map_err(|error| format!("cannot read the configuration file {file:?}: {error}"))?;
            config.read_toml(&bytes, &file)?;
        }
        config.read_variables(std::env::vars_os())?.into_iter().for_each(warn);
        for (flag, value) in &self.flags {
            config.set(flag, value).map_err(|error| format!("--{error}"))?;
        }
        Ok(config)
    }
}

fn flag_name(setting: &Setting) -> String {
    setting.name.replace('_', "-")
}

fn flag(setting: &Setting) -> Arg {
    let repeatable = if setting.is_list() { "; may be repeated" } else { "" };
    let help = setting.help.trim_end_matches('.');
    let flag = Arg::new(setting.name)
        .long(flag_name(setting))
        .help(format!("{help}{repeatable} [default: {}]", setting.default))
        .help_heading("Settings, which override TERCET_* variables and the file")
        .action(if setting.is_list() { ArgAction::Append } else { ArgAction::Set });
    match setting.placeholder() {
        Some(placeholder) => flag.value_name(placeholder),
        None => flag
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
    }
}

impl clap::Args for Sources {
    fn augment_args(command: Command) -> Command {
        let file = Arg::new("config")
            .long("config")
            .value_name("FILE")
            .value_parser(clap::value_parser!(PathBuf))
            .help("A TOML file of settings, streams and queues [default: TERCET_CONFIG]");
        command.arg(file).args(Config::settings().iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Sources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |setting: &Setting| {
            let values: Vec<_> = matches.get_many::<String>(setting.name)?.cloned().collect();
            Some((flag_name(setting), values.join(",")))
        };
        let flags = Config::settings().iter().filter_map(given).collect();
        Ok(Self { file: matches.get_one("config").cloned(), flags })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
