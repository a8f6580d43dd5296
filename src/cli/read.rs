//! `tercet stream read`: prints a stream's committed records, a page of each partition at a time.

use std::io::Write;
use std::time::Duration;

use serde_json::Value;

use super::Failure;
use super::api::{Api, escaped};
use super::terminal::{quoted, write_json_line};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Read {
    /// The stream
    name: String,
    /// Read only this partition
    #[arg(long, value_name = "N")]
    partition: Option<u64>,
    /// Where to start in each: first, last, next, an offset, an age such as 10m, or an RFC 3339 time
    #[arg(long, value_name = "START", default_value = "first")]
    from: String,
    /// Stop after this many records
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<usize>,
    /// Wait for more at the end
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    api: Api,
}

impl Read {
    pub fn run(self, out: &mut impl Write) -> Result<(), Failure> {
        let path = format!("/v1/streams/{}", escaped(&self.name));
        let partitions = match self.partition {
            Some(only) => only..only.saturating_add(1),
            None => 0..self.api.get(&path)?["partitions"].as_u64().unwrap_or(0),
        };
        let mut cursors: Vec<_> =
            partitions.map(|index| (index, escaped(&self.from), false)).collect();
        let mut left = self.count.unwrap_or(usize::MAX);
        while !cursors.is_empty() {
            for (index, from, is_at_end) in &mut cursors {
                if left == 0 {
                    return Ok(());
                }
                let page = self
                    .api
                    .get(&format!("{path}/partitions/{index}/records?from={from}&limit={left}"))?;
                for record in page["records"].as_array().into_iter().flatten() {
                    self.print(record, out)?;
                    left -= 1;
                }
                (*from, *is_at_end) =
                    (page["next"].to_string(), page["next"].as_i64() >= page["end"].as_i64());
            }
            out.flush()?;
            cursors.retain(|(.., is_at_end)| self.follow || !is_at_end);
            if left > 0 && self.follow && cursors.iter().all(|(.., is_at_end)| *is_at_end) {
                std::thread::sleep(LOOK_AGAIN_AFTER);
            }
        }
        Ok(())
    }

    /// Keys and values are users' text, so they are printed quoted and escaped.
    fn print(&self, record: &Value, out: &mut impl Write) -> std::io::Result<()> {
        if self.api.json {
            return write_json_line(record, out);
        }
        let [topic, key, value] = ["topic", "key", "value"].map(|field| quoted(&record[field]));
        writeln!(out, "{}@{} {topic} {key} {value}", record["partition"], record["offset"])
    }
}
