//! Checks and repairs a data directory while no broker uses it.
//!
//! Both take the directory's lock, and refuse a format newer than this Tercet's.
//!
//! ```no_run
//! let report = tercet::data::check("tercet-data")?;
//! if !report.is_sound() {
//!     print!("{}", tercet::data::repair("tercet-data")?);
//! }
//! # Ok::<(), tercet::data::Error>(())
//! ```

mod files;
mod journal;
mod plan;
mod rebuild;
mod report;
mod salvage;
mod segment;
mod survey;

use std::io;
use std::path::{Path, PathBuf};

pub use report::Report;

use self::files::Files;
use self::survey::Survey;
use crate::log::StorageError;

/// Why a directory could not be checked or repaired. Damage is not an error: a [`Report`] has it.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the data directory {path:?}: {cause}")]
pub struct Error {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("another process is using it; stop the broker first")]
    Locked,
    #[error("it holds no manifest, journal or segment")]
    Empty,
    #[error("its files use the last generation number there is")]
    NoGenerationLeft,
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
}

/// Verifies every checksum that the directory's state depends on, and changes nothing.
///
/// It holds the journals in memory, as a start does, and one extent of one segment at a time.
pub fn check(directory: impl AsRef<Path>) -> Result<Report, Error> {
    with_survey(directory.as_ref(), |_, survey| Ok(survey.report))
}

/// Makes a damaged directory sound, and leaves a sound one as it is.
///
/// All that is sound is kept, at the offsets that it had. Nothing is deleted: each file that goes
/// out of use is moved under `damaged/`. A repair that is interrupted can be run again.
pub fn repair(directory: impl AsRef<Path>) -> Result<Report, Error> {
    with_survey(directory.as_ref(), |files, survey| match survey.report.is_sound() {
        true => Ok(survey.report),
        false => rebuild::rebuild(files, survey),
    })
}

fn with_survey(
    path: &Path,
    finish: impl FnOnce(&Files, Survey) -> Result<Report, Cause>,
) -> Result<Report, Error> {
    let report = Files::open(path).and_then(|files| finish(&files, Survey::of(&files)?));
    report.map_err(|cause| Error { path: path.to_owned(), cause })
}
