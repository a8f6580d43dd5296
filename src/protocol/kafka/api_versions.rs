//! ApiVersions: which versions of which APIs are served.

use bytes::Bytes;

use super::api::{APIS, Api};
use super::call::{Call, Exchange, Started};
use super::output::Response;
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::api_versions_response::ApiVersion;
use crate::codec::kafka::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use crate::protocol::Hangup;

enum ApiVersions {
    Supported,
    Unsupported,
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    exchange.decode::<ApiVersionsRequest>(body)?;
    Ok(Box::new(ApiVersions::Supported))
}

/// The answer to a version that is not served: version 0, which every client reads (KIP-511).
pub fn unsupported() -> Box<dyn Call> {
    Box::new(ApiVersions::Unsupported)
}

impl Call for ApiVersions {
    fn is_ready(&self) -> bool {
        true
    }

    fn respond(self: Box<Self>, mut response: Response<'_, '_>) -> Result<(), Hangup> {
        let mut message =
            ApiVersionsResponse::default().with_api_keys(APIS.iter().map(advertise).collect());
        if let Self::Unsupported = *self {
            message.error_code = ResponseError::UnsupportedVersion.code();
            response.version = 0;
        }
        response.send(&message)
    }
}

fn advertise(api: &Api) -> ApiVersion {
    // librdkafka stops compressing unless Produce 0 is listed, so Kafka too lists it unserved.
    let oldest = if api.key == ApiKey::Produce { 0 } else { *api.versions.start() };
    ApiVersion::default()
        .with_api_key(api.key as i16)
        .with_min_version(oldest)
        .with_max_version(*api.versions.end())
}
