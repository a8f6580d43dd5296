//! FindCoordinator: this node for every group and every transactional id.

use bytes::Bytes;

use super::call::{Call, Exchange, Started};
use super::output::Response;
use super::{cluster, error};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::find_coordinator_response::Coordinator;
use crate::codec::kafka::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use crate::protocol::{Context, Hangup};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
/// The first version that asks for several keys at once.
const BATCHED_SINCE: i16 = 4;
const NO_PORT: i32 = -1;

struct FindCoordinator(FindCoordinatorRequest);

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    Ok(Box::new(FindCoordinator(exchange.decode(body)?)))
}

impl Call for FindCoordinator {
    fn is_ready(&self) -> bool {
        true
    }

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup> {
        let found = coordinator(self.0.key_type, response.cx);
        let message = if response.version >= BATCHED_SINCE {
            let keys = self.0.coordinator_keys.into_iter();
            FindCoordinatorResponse::default()
                .with_coordinators(keys.map(|key| found.clone().with_key(key)).collect())
        } else {
            FindCoordinatorResponse::default()
                .with_error_code(found.error_code)
                .with_error_message(found.error_message)
                .with_node_id(found.node_id)
                .with_host(found.host)
                .with_port(found.port)
        };
        response.send(&message)
    }
}

fn coordinator(key_type: i8, cx: &Context<'_>) -> Coordinator {
    if !matches!(key_type, GROUP | TRANSACTION) {
        let (code, message) =
            error::refuse((ResponseError::InvalidRequest, "the key type is unknown"));
        let missing = Coordinator::default().with_node_id(cluster::NO_NODE).with_port(NO_PORT);
        return missing.with_error_code(code).with_error_message(message);
    }
    let (host, port) = cluster::advertised(cx);
    let found = Coordinator::default().with_error_message(None);
    found.with_node_id(cluster::NODE).with_host(host).with_port(port)
}
