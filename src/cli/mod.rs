//! Arguments in, text out. Each command has a file of its own.

mod acl;
mod address;
mod api;
mod client;
mod completions;
mod config;
mod data;
mod doctor;
mod explain;
mod group;
mod https;
mod log_line;
mod logging;
mod login;
mod mqtt;
mod publish;
mod queue;
mod read;
mod serve;
mod status;
mod stream;
mod subscribe;
mod systemd;
mod terminal;
mod tls_files;
mod user;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

type Failure = Box<dyn std::error::Error>;

/// One message broker for MQTT, Kafka and AMQP 1.0. With no command, it serves.
#[derive(Parser)]
#[command(name = "tercet", version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Serve,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::Serve),
    /// Publish a message over MQTT
    Pub(publish::Publish),
    /// Print the messages that match MQTT topic filters
    Sub(subscribe::Subscribe),
    /// Manage streams: the partitioned logs that Kafka clients see as topics
    #[command(subcommand)]
    Stream(stream::Stream),
    /// Manage queues: each keeps a message until one consumer accepts it
    #[command(subcommand)]
    Queue(queue::Queue),
    /// Manage consumer groups and their offsets
    #[command(subcommand)]
    Group(group::Group),
    /// List the connected clients, or close their connections
    #[command(subcommand)]
    Client(client::Client),
    /// Manage the users, who are the same for every protocol
    #[command(subcommand)]
    User(user::User),
    /// Manage the access list: what each user may publish, subscribe to and administer
    #[command(subcommand)]
    Acl(acl::Acl),
    /// Show where a message would go and what its consumers would see, without sending it
    Explain(Box<explain::Explain>),
    /// Show what a running broker is doing
    Status(status::Status),
    /// Check a configuration
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Check the kernel, the limits and the disk, and say how to fix what is amiss
    Doctor(doctor::Doctor),
    /// Check or repair the data directory of a broker that is stopped
    #[command(subcommand)]
    Data(data::Data),
    /// Print the completions for a shell
    Completions(completions::Completions),
}

pub fn run() -> ExitCode {
    let arguments = Arguments::parse();
    let result = match arguments.command.unwrap_or(Command::Serve(arguments.serve)) {
        Command::Serve(serve) => serve.run(),
        Command::Pub(publish) => publish.run(),
        Command::Sub(subscribe) => subscribe.run(),
        Command::Stream(stream) => stream.run(),
        Command::Queue(queue) => queue.run(),
        Command::Group(group) => group.run(),
        Command::Client(client) => client.run(),
        Command::User(user) => user.run(),
        Command::Acl(acl) => acl.run(),
        Command::Explain(explain) => explain.run(),
        Command::Status(status) => status.run(),
        Command::Config(config) => config.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Data(data) => data.run(),
        Command::Completions(completions) => completions.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // As when the output goes to `head`.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("tercet: {error}");
            ExitCode::FAILURE
        }
    }
}
