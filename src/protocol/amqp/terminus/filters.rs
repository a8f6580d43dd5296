//! The filters of a source (section 3.5.8) that the broker honours.

use std::sync::Arc;

use crate::batch::Offset;
use crate::codec::amqp::{Data, Filter, Source, Value};
use crate::message::Selector;
use crate::protocol::amqp::fault::Fault;
use crate::protocol::reader::Start;
use crate::time::Timestamp;

const FROM: &str = "mq:from";
const RABBITMQ_FROM: &str = "rabbitmq:stream-offset-spec";

#[derive(Debug, Default)]
pub struct Filters {
    pub selector: Option<Arc<Selector>>,
    pub no_local: bool,
    pub start: Option<Start>,
}

impl Filters {
    pub fn read(source: &Source<'_>, now: Timestamp) -> Result<Self, Fault> {
        let mut filters = Self::default();
        for filter in source.filters() {
            let is_repeated = if filter.is_selector() {
                filters.selector.replace(selector(filter.value)?).is_some()
            } else if filter.is_no_local() {
                std::mem::replace(&mut filters.no_local, true)
            } else if is_start(&filter) {
                filters.start.replace(start(filter.value, now)?).is_some()
            } else {
                let known = "a source's filters can be a JMS selector, no-local, and mq:from";
                return Err(Fault::unsupported(known));
            };
            if is_repeated {
                return Err(Fault::invalid("the source has two filters of one kind"));
            }
        }
        Ok(filters)
    }
}

fn selector(value: Value<'_>) -> Result<Arc<Selector>, Fault> {
    let text = value.as_str().ok_or_else(|| Fault::invalid("a selector must be a string"))?;
    Ok(Arc::new(Selector::parse(text)?))
}

/// Not every client can describe a value, so the filter's key will do.
fn is_start(filter: &Filter<'_>) -> bool {
    let name = filter.descriptor.map_or(Some(filter.name), Value::as_str);
    matches!(name, Some(FROM | RABBITMQ_FROM))
}

fn start(value: Value<'_>, now: Timestamp) -> Result<Start, Fault> {
    let text = match (value.data(), value.as_i64()) {
        (Data::Timestamp(time), _) => return Ok(Start::Time(Timestamp(time.0.max(0)))),
        (_, Some(offset @ 0..)) => return Ok(Start::Offset(Offset(offset))),
        _ => value.as_str().unwrap_or_default(),
    };
    // RabbitMQ writes days and years in capitals.
    let parsed = if text.ends_with(['D', 'Y']) {
        Start::parse(&text.to_ascii_lowercase(), now)
    } else {
        Start::parse(text, now)
    };
    parsed.map_err(|error| Fault::invalid(format!("the start of a stream: {error}")))
}
