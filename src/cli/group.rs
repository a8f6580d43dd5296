//! `tercet group`: lists, describes, resets and deletes consumer groups.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::Failure;
use super::api::{Api, escaped};
use super::terminal::{cell, write_json_line, write_table};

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
            return Ok(write_json_line(&answer, out)?);
        }
        Ok(self.print(&answer, out)?)
    }

    fn print(&self, answer: &Value, out: &mut impl Write) -> io::Result<()> {
        match self {
            Group::List(_) => write_table(
                &answer["groups"],
                &["name", "protocol", "state", "member_count", "lag"],
                out,
            ),
            Group::Describe { .. } => {
                let columns = ["name", "protocol", "state", "epoch", "assignor", "lag"];
                write_table(&json!([answer]), &columns, out)?;
                for (rows, columns) in [
                    ("offsets", &["stream", "partition", "offset", "end", "lag", "member"][..]),
                    ("members", &["id", "client", "host", "instance", "partitions"]),
                ] {
                    if !answer[rows][0].is_null() {
                        writeln!(out)?;
                        write_table(&answer[rows], columns, out)?;
                    }
                }
                Ok(())
            }
            Group::Reset { dry_run, .. } => {
                write_table(
                    &answer["offsets"],
                    &["stream", "partition", "previous", "offset"],
                    out,
                )?;
                if *dry_run { writeln!(out, "nothing was changed") } else { Ok(()) }
            }
            Group::Delete { .. } => writeln!(out, "deleted {}", cell(&answer["name"])?),
        }
    }
}

fn about(name: &str, verb: &str, answer: Result<Value, Failure>) -> Result<Value, String> {
    answer.map_err(|error| format!("cannot {verb} {name:?}: {error}"))
}
