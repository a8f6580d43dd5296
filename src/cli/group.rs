//! `tercet group`: lists, describes, resets and deletes consumer groups.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::Failure;
use super::api::{Api, escaped};
use super::terminal::{write_escaped, write_json};

#[derive(clap::Subcommand)]
pub enum Group {
    /// List the groups, with their lag
    List(Api),
    /// Show a group's members, and its offset and lag in each partition
    Describe {
        name: String,
        #[command(flatten)]
        api: Api,
    },
    /// Move the offsets of a group that has no members
    Reset {
        name: String,
        /// earliest, latest, an offset, an age such as 10m, or an RFC 3339 time
        #[arg(long, value_name = "PLACE")]
        to: String,
        /// Only in this stream [default: each one in which the group has an offset]
        #[arg(long, value_name = "NAME")]
        stream: Option<String>,
        /// Only in this partition of it
        #[arg(long, value_name = "N", requires = "stream")]
        partition: Option<u32>,
        /// Show the new offsets, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        api: Api,
    },
    /// Delete a group that has no members, with its offsets
    Delete {
        name: String,
        #[command(flatten)]
        api: Api,
    },
}

impl Group {
    pub fn run(self) -> Result<(), Failure> {
        let path = |name: &str| format!("/v1/groups/{}", escaped(name));
        let (api, answer) = match &self {
            Group::List(api) => (api, api.get("/v1/groups")?),
            Group::Describe { name, api } => (api, about(name, "describe", api.get(&path(name)))?),
            Group::Reset { name, to, stream, partition, dry_run, api } => {
                let body = json!({ "to": to, "stream": stream, "partition": partition, "dry_run": dry_run });
                (api, about(name, "reset", api.post(&format!("{}/reset", path(name)), &body))?)
            }
            Group::Delete { name, api } => (api, about(name, "delete", api.delete(&path(name)))?),
        };
        let out = &mut io::stdout().lock();
        if api.json {
            write_json(&answer, out)?;
            return Ok(writeln!(out)?);
        }
        Ok(self.print(&answer, out)?)
    }

    fn print(&self, answer: &Value, out: &mut impl Write) -> io::Result<()> {
        match self {
            Group::List(_) => {
                table(&answer["groups"], &["name", "protocol", "state", "member_count", "lag"], out)
            }
            Group::Describe { .. } => {
                let columns = ["name", "protocol", "state", "epoch", "assignor", "lag"];
                table(&json!([answer]), &columns, out)?;
                for (rows, columns) in [
                    ("offsets", &["stream", "partition", "offset", "end", "lag", "member"][..]),
                    ("members", &["id", "client", "host", "instance", "partitions"]),
                ] {
                    if !answer[rows][0].is_null() {
                        writeln!(out)?;
                        table(&answer[rows], columns, out)?;
                    }
                }
                Ok(())
            }
            Group::Reset { dry_run, .. } => {
                table(&answer["offsets"], &["stream", "partition", "previous", "offset"], out)?;
                if *dry_run { writeln!(out, "nothing was changed") } else { Ok(()) }
            }
            Group::Delete { .. } => writeln!(out, "deleted {}", cell(&answer["name"])?),
        }
    }
}

fn about(name: &str, verb: &str, answer: Result<Value, Failure>) -> Result<Value, String> {
    answer.map_err(|error| format!("cannot {verb} {name:?}: {error}"))
}

fn cell(value: &Value) -> io::Result<String> {
    let mut text = Vec::new();
    match value {
        Value::String(string) if !string.is_empty() => write_escaped(string.as_bytes(), &mut text)?,
        Value::String(_) | Value::Null => text.push(b'-'),
        other => write!(text, "{other}")?,
    }
    Ok(String::from_utf8_lossy(&text).into())
}

fn table(rows: &Value, columns: &[&str], out: &mut impl Write) -> io::Result<()> {
    /// One long name does not widen every row.
    const WIDEST: usize = 80;
    let mut lines = vec![columns.iter().map(|name| name.to_uppercase()).collect::<Vec<_>>()];
    for row in rows.as_array().into_iter().flatten() {
        lines.push(columns.iter().map(|name| cell(&row[name])).collect::<Result<_, _>>()?);
    }
    let width = |at: usize| lines.iter().map(|line| line[at].chars().count().min(WIDEST)).max();
    let widths: Vec<_> = (0..columns.len()).filter_map(width).collect();
    lines.iter().try_for_each(|line| {
        let cells = line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{}", cells.collect::<String>().trim_end())
    })
}
