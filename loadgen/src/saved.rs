//! A saved run: its reports in `PATH.json`, and their latencies in `PATH.hlog`.
//!
//! The log is HdrHistogram's interval log, in nanoseconds. If it holds several reports, each
//! interval is tagged with its report's place in the JSON array.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::interval_log::{
    IntervalLogIterator, IntervalLogWriterBuilder, LogEntry, Tag,
};
use hdrhistogram::serialization::{Deserializer, V2DeflateSerializer};
use serde::de::DeserializeOwned;

use crate::Result;
use crate::ledger::{INTERVAL, empty_histogram};
use crate::report::Report;

/// By custom, a log gives each interval's maximum in milliseconds.
const NANOSECONDS_IN_A_MILLISECOND: f64 = 1e6;
const LEGEND: &str =
    r#""StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram""#;

pub struct Saved {
    stem: PathBuf,
}

pub fn write_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, contents)
        .map_err(|error| format!("cannot write {}: {error}", path.display()).into())
}

pub fn create_directory(path: &Path) -> Result<()> {
    fs::create_dir_all(path)
        .map_err(|error| format!("cannot create {}: {error}", path.display()).into())
}

impl Saved {
    /// `path` may name either of the two files.
    pub fn at(path: &Path) -> Self {
        let is_file = path.extension().is_some_and(|end| end == "json" || end == "hlog");
        Self { stem: if is_file { path.with_extension("") } else { path.into() } }
    }

    pub fn name(&self) -> String {
        self.stem.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Finds out before a run, and not after it, that there is nowhere to save it.
    pub fn prepare(&self) -> Result<()> {
        self.stem.parent().map_or(Ok(()), create_directory)
    }

    pub fn write(&self, reports: &[Report]) -> Result<()> {
        write_file(&self.stem.with_added_extension("hlog"), log(reports)?)?;
        let json = serde_json::to_string_pretty(reports)? + "\n";
        write_file(&self.stem.with_added_extension("json"), json)
    }

    /// Each report, and all of its latencies.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Vec<(T, Histogram<u64>)>> {
        let reports: Vec<T> = self.parse("json", |json| Ok(serde_json::from_slice(json)?))?;
        let histograms = self.parse("hlog", |log| sum_by_tag(log, reports.len()))?;
        Ok(reports.into_iter().zip(histograms).collect())
    }

    fn parse<T>(&self, extension: &str, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let path = self.stem.with_added_extension(extension);
        let parsed = fs::read(&path).map_err(Into::into).and_then(|bytes| parse(&bytes));
        parsed.map_err(|error| format!("cannot read {}: {error}", path.display()).into())
    }
}

fn log(reports: &[Report]) -> Result<Vec<u8>> {
    let base = reports.iter().map(|report| report.started_at).reduce(f64::min).unwrap_or(0.0);
    let start = UNIX_EPOCH + Duration::from_secs_f64(base);
    let (mut head, mut body, mut serializer) = (Vec::new(), Vec::new(), V2DeflateSerializer::new());
    IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .add_comment("[Values are latencies in nanoseconds, from tercet-loadgen]")
        .with_start_time(start)
        .with_base_time(start)
        .begin_log_with(&mut head, &mut serializer)?;
    let mut writer = IntervalLogWriterBuilder::new()
        .with_max_value_divisor(NANOSECONDS_IN_A_MILLISECOND)
        .begin_log_with(&mut body, &mut serializer)?;
    let mut in_time: Vec<_> = reports.iter().enumerate().collect();
    in_time.sort_by(|(_, a), (_, b)| a.started_at.total_cmp(&b.started_at));
    for (place, report) in in_time {
        let (tag, offset) = (place.to_string(), Duration::from_secs_f64(report.started_at - base));
        for (from, histogram) in report.latencies.iter() {
            let left = Duration::from_secs_f64(report.seconds).saturating_sub(from);
            let length = left.clamp(Duration::from_millis(1), INTERVAL);
            let tag = Tag::new(&tag).filter(|_| reports.len() > 1);
            writer.write_histogram(&histogram, offset + from, length, tag)?;
        }
    }
    Ok([&head, LEGEND.as_bytes(), b"\n", &body].concat())
}

fn sum_by_tag(log: &[u8], reports: usize) -> Result<Vec<Histogram<u64>>> {
    let mut sums = vec![empty_histogram(); reports];
    for entry in IntervalLogIterator::new(log) {
        let entry = entry.map_err(|_| "it is not an HdrHistogram log")?;
        let LogEntry::Interval(interval) = entry else { continue };
        let place = interval.tag().map_or(Some(0), |tag| tag.parse::<usize>().ok());
        let sum = place.and_then(|place| sums.get_mut(place)).ok_or("it is another run's")?;
        let encoded = STANDARD.decode(interval.encoded_histogram())?;
        sum.add(Deserializer::new().deserialize::<u64, _>(&mut &encoded[..])?)?;
    }
    Ok(sums)
}
