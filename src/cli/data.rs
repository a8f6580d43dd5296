//! `tercet data`: checks and repairs a data directory while no broker uses it.

use std::io::{self, Write};
use std::path::PathBuf;

use super::Failure;

#[derive(clap::Subcommand)]
pub enum Data {
    /// Verify every checksum, and change nothing; fails if anything is damaged
    Check {
        /// The data directory
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Set damaged files aside under DIR/damaged, keep all that is sound, and say what is gone
    Repair {
        /// The data directory
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

impl Data {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Data::Check { directory } => {
                let report = tercet::data::check(&directory)?;
                let printed = write!(io::stdout(), "{report}");
                // Damage decides the exit status even if no one reads the report.
                if !report.is_sound() {
                    let advice = "restore a backup, or run `tercet data repair` on it";
                    return Err(format!("{directory:?} is damaged; {advice}").into());
                }
                Ok(printed?)
            }
            Data::Repair { directory } => {
                Ok(write!(io::stdout(), "{}", tercet::data::repair(directory)?)?)
            }
        }
    }
}
