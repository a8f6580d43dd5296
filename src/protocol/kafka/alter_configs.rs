//! AlterConfigs, which replaces all of a topic's configs, and IncrementalAlterConfigs, which edits them.

use std::collections::HashSet;

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather, once_each};
use super::describe_configs::resource;
use super::error::{self, Refusal};
use crate::codec::kafka::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use crate::codec::kafka::{ResponseError, StrBytes};
use crate::engine::stream::{Catalog, ConfigEdit, Edit};
use crate::engine::{Reply, Request};

mod operation {
    pub const SET: i8 = 0;
    pub const DELETE: i8 = 1;
    pub const APPEND: i8 = 2;
    pub const SUBTRACT: i8 = 3;
}

/// A config's name, the operation, and its value.
type Operation<'a> = (&'a StrBytes, i8, &'a Option<StrBytes>);

fn request_for<'a>(
    (kind, name): (i8, &str),
    operations: impl Iterator<Item = Operation<'a>>,
    (from_defaults, validate_only): (bool, bool),
    catalog: &Catalog,
) -> Result<Request, Refusal> {
    let invalid = |reason| (ResponseError::InvalidRequest, reason);
    let stream = match kind {
        resource::TOPIC => catalog.by_name(name).ok_or(error::NO_SUCH_TOPIC)?,
        resource::BROKER => {
            return Err(invalid("the broker's configs cannot be changed while it runs"));
        }
        _ => return Err(invalid("only topics have configs that can be changed")),
    };
    let mut seen = HashSet::new();
    let edits = operations.map(|(name, operation, value)| {
        let value =
            || value.as_deref().map(str::to_owned).ok_or(invalid("a config's value is null"));
        let edit = match operation {
            _ if !seen.insert(name) => return Err(invalid("the request names a config twice")),
            operation::SET => ConfigEdit::Set(value()?),
            operation::DELETE => ConfigEdit::Reset,
            operation::APPEND => ConfigEdit::Append(value()?),
            operation::SUBTRACT => ConfigEdit::Subtract(value()?),
            _ => return Err(invalid("the operation is unknown")),
        };
        Ok((name.to_string(), edit))
    });
    let edits = edits.collect::<Result<_, _>>()?;
    Ok(stream.change(Edit::Configure { from_defaults, edits }, validate_only))
}

/// The two APIs have the same fields in types of their own.
macro_rules! handler {
    ($name:ident, $request:ty, $response:ty, $module:ident, $from_defaults:literal, $operation:expr) => {
        pub fn $name(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
            let request: $request = exchange.decode(body)?;
            let (mut response, mut awaited) = (<$response>::default(), Awaited::default());
            let resources =
                once_each(&request.resources, |each| (each.resource_type, &each.resource_name));
            for (each, is_single) in resources {
                let mut result = $module::AlterConfigsResourceResponse::default()
                    .with_error_message(None)
                    .with_resource_type(each.resource_type)
                    .with_resource_name(each.resource_name.clone());
                let asked = is_single.and_then(|()| {
                    let (named, how) = (
                        (each.resource_type, &*each.resource_name),
                        ($from_defaults, request.validate_only),
                    );
                    request_for(
                        named,
                        each.configs.iter().map($operation),
                        how,
                        exchange.cx.catalog,
                    )
                });
                match asked {
                    Ok(asked) => exchange.ask(awaited.add(response.responses.len(), 0), asked),
                    Err(refusal) => {
                        (result.error_code, result.error_message) = error::refuse(refusal)
                    }
                }
                response.responses.push(result);
            }
            gather(response, awaited, |response, (at, _), reply, _| {
                if let Reply::Changed(Err(error)) = reply {
                    let result = &mut response.responses[at];
                    (result.error_code, result.error_message) = error::explain(&error);
                }
            })
        }
    };
}

handler!(
    start,
    AlterConfigsRequest,
    AlterConfigsResponse,
    alter_configs_response,
    true,
    |config| { (&config.name, operation::SET, &config.value) }
);

handler!(
    start_incremental,
    IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
    incremental_alter_configs_response,
    false,
    |config| (&config.name, config.config_operation, &config.value)
);
