//! Brings a broker's streams and queues into line with those that its configuration declares.
//!
//! Nothing here removes a message. A change that could is logged, and left to the operator.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Error, Fault};
use crate::config::{Config, ConfigError, DeclaredQueue, DeclaredStream};
use crate::engine::stream::{
    self, ConfigEdit, Definition, Edit, FILTERS_CONFIG, NewStream, Stream, StreamId, Topics,
};
use crate::engine::{Engine, QueueKind, QueueReply, QueueRequest, QueueSpec, Reply, Request};
use crate::mesh::Core;
use crate::runtime::Control;
use crate::shard::Command;

/// Checks all that can be without a broker.
pub(super) fn check(config: &Config) -> Result<(), ConfigError> {
    let fault = |what, name: &str, error: &dyn std::fmt::Display| {
        ConfigError::new(format!("the declared {what} {name:?} is not valid: {error}"))
    };
    for declared in &config.streams {
        define(declared).map_err(|error| fault("stream", &declared.name, &error))?;
    }
    for queue in &config.queues {
        Engine::check_queue(&queue.name, &spec(queue))
            .map_err(|error| fault("queue", &queue.name, &error))?;
    }
    let partitions = config.streams.iter().map(|it| u64::from(it.partitions.unwrap_or(1)));
    if partitions.sum::<u64>() > config.max_partitions.into() {
        Err(ConfigError::new("the declared streams have more partitions than max_partitions"))
    } else if config.queues.len() > config.max_queues {
        Err(ConfigError::new("more queues are declared than max_queues"))
    } else {
        Ok(())
    }
}

/// The configuration has been checked.
pub(super) fn apply(config: &Config, control: &Control) -> Result<(), Error> {
    let existing = control.ask(Core(0), Command::ListStreams).ok_or(Fault::Stopped)?;
    let existing: BTreeMap<_, _> = existing.iter().map(|stream| (stream.name(), stream)).collect();
    for declared in &config.streams {
        match existing.get(&*declared.name) {
            Some(stream) => adjust(stream, declared, control)?,
            None => create(declared, control)?,
        }
    }
    config.queues.iter().try_for_each(|queue| ensure(queue, control))
}

fn define(declared: &DeclaredStream) -> Result<Definition, String> {
    let mut configs = declared.configs.clone();
    let filters = match declared.filters.as_deref() {
        Some(filters) if filters.iter().any(String::is_empty) => Err("a filter is empty")?,
        Some([]) => Some("none".into()),
        filters => filters.map(Topics::config_value),
    };
    if filters.is_some_and(|filters| configs.insert(FILTERS_CONFIG.into(), filters).is_some()) {
        return Err(format!("give filters or {FILTERS_CONFIG}, not both"));
    }
    let (name, partitions) = (declared.name.clone(), declared.partitions.unwrap_or(1));
    let stream = Stream::new(Definition { id: StreamId(0), uuid: 0, name, partitions, configs });
    stream.map(|stream| stream.definition).map_err(|error| error.to_string())
}

fn ask(control: &Control, request: Request) -> Result<Reply, Fault> {
    control.ask(Core(0), |answer| Command::Ask(request, answer)).ok_or(Fault::Stopped)
}

fn change(control: &Control, name: &str, request: Request) -> Result<Arc<Stream>, Fault> {
    match ask(control, request)? {
        Reply::Changed(changed) => changed.map_err(|error| undeclared("stream", name, error)),
        other => unreachable!("a change is not answered with {other:?}"),
    }
}

fn undeclared(what: &'static str, name: &str, error: impl ToString) -> Fault {
    Fault::Undeclared { what, name: name.into(), reason: error.to_string() }
}

fn create(declared: &DeclaredStream, control: &Control) -> Result<(), Error> {
    let Definition { name, partitions, configs, .. } = define(declared).expect("it was checked");
    let new = NewStream { name, partitions: Some(partitions), configs, ..NewStream::default() };
    change(control, &declared.name, Request::CreateStream(Box::new(new)))?;
    tracing::info!(stream = declared.name, "a declared stream is created");
    Ok(())
}

fn adjust(stream: &Stream, declared: &DeclaredStream, control: &Control) -> Result<(), Error> {
    let (name, present) = (stream.name(), &stream.definition);
    let mut edits = Vec::new();
    for (config, wanted) in define(declared).expect("it was checked").configs {
        let default = stream::Config::named(&config).ok().and_then(|config| config.default);
        let old = present.configs.get(&config).map(|old| old.trim()).or(default).unwrap_or("");
        if old == wanted.trim() {
            continue;
        } else if may_remove_records(&config, old, wanted.trim()) {
            tracing::warn!(
                stream = name,
                "{config} stays {old:?}, since the declared {wanted:?} could remove records; if that is meant, change it with a Kafka admin client"
            );
        } else {
            tracing::info!(stream = name, "{config} becomes {wanted:?}, as declared");
            edits.push((config, ConfigEdit::Set(wanted)));
        }
    }
    if !edits.is_empty() {
        let edit = Edit::Configure { from_defaults: false, edits };
        change(control, name, stream.change(edit, false))?;
    }
    match (declared.partitions, present.partitions) {
        (Some(wanted), present) if wanted > present => {
            change(control, name, stream.change(Edit::Grow(wanted), false))?;
            tracing::info!(stream = name, "it grows to {wanted} partitions, as declared");
        }
        (Some(wanted), present) if wanted < present => {
            tracing::warn!(
                stream = name,
                "it keeps its {present} partitions; {wanted} are declared"
            )
        }
        _ => {}
    }
    Ok(())
}

fn may_remove_records(config: &str, old: &str, new: &str) -> bool {
    // A limit below zero is none.
    let [old, new] = [old, new].map(|text| text.parse::<u64>().unwrap_or(u64::MAX));
    match config {
        "cleanup.policy" => true,
        "retention.ms" | "retention.bytes" | "delete.retention.ms" | "min.compaction.lag.ms" => {
            new < old
        }
        _ => false,
    }
}

fn spec(queue: &DeclaredQueue) -> QueueSpec {
    QueueSpec {
        kind: QueueKind::Plain,
        filters: queue.filters.clone(),
        max_bytes: queue.max_size,
        when_full: queue.when_full,
        max_age: queue.max_age,
        ack_timeout: queue.ack_timeout,
        delivery_limit: queue.delivery_limit,
        dead_letter: queue.dead_letter.clone(),
        owner: None,
    }
}

fn ensure(queue: &DeclaredQueue, control: &Control) -> Result<(), Error> {
    let (name, wanted) = (&queue.name, spec(queue));
    let request = Request::Queue(Box::new((name.clone(), QueueRequest::Ensure(wanted.clone()))));
    let Reply::Queue(reply) = ask(control, request)? else {
        unreachable!("a queue answers for itself");
    };
    let QueueReply::Listed(listing) = reply.map_err(|error| undeclared("queue", name, error))?
    else {
        unreachable!("a queue that is ensured is listed");
    };
    let present = &listing.spec;
    let differences = [
        ("filters", present.filters != wanted.filters),
        ("max_size", present.max_bytes() != wanted.max_bytes()),
        ("when_full", present.when_full() != wanted.when_full()),
        ("max_age", present.max_age != wanted.max_age),
        ("ack_timeout", present.ack_timeout != wanted.ack_timeout),
        ("delivery_limit", present.delivery_limit != wanted.delivery_limit),
        ("dead_letter", present.dead_letter != wanted.dead_letter),
    ];
    let keys: Vec<_> = differences.iter().filter(|it| it.1).map(|it| it.0).collect();
    if !keys.is_empty() {
        tracing::warn!(
            queue = name,
            "it stays as it is, and differs from its declaration in {}; to change it, empty it, delete it and reload",
            keys.join(", ")
        );
    }
    Ok(())
}
