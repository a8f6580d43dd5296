//! DescribeCluster: the one broker, which is also the controller.

use bytes::Bytes;

use super::call::{Exchange, Started, answer};
use super::{cluster, error};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::describe_cluster_response::DescribeClusterBroker;
use crate::codec::kafka::messages::{DescribeClusterRequest, DescribeClusterResponse};

mod endpoints {
    pub const BROKERS: i8 = 1;
    pub const CONTROLLERS: i8 = 2;
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: DescribeClusterRequest = exchange.decode(body)?;
    let mut response = DescribeClusterResponse::default();
    (response.error_code, response.error_message) = match request.endpoint_type {
        endpoints::BROKERS => {
            let (host, port) = cluster::advertised(exchange.cx);
            let broker = DescribeClusterBroker::default().with_broker_id(cluster::NODE);
            response.brokers.push(broker.with_host(host).with_port(port));
            return answer(
                response
                    .with_cluster_id(cluster::id(exchange.cx))
                    .with_controller_id(cluster::NODE),
            );
        }
        endpoints::CONTROLLERS => {
            error::refuse((ResponseError::MismatchedEndpointType, "this is a broker's endpoint"))
        }
        _ => {
            error::refuse((ResponseError::UnsupportedEndpointType, "the endpoint type is unknown"))
        }
    };
    answer(response)
}
