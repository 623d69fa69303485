//! Rules on ports, classes and addresses. No value is right at every site, so they compare hosts.

pub mod addressing;
pub mod host_qos_drift;
pub mod idle_links;
pub mod links;
mod missing_rails;
pub mod packet_loss;
pub mod port_congested;
mod tolerance;
pub mod traffic_class_drift;

use super::prelude::*;

const SHARED_COUNTERS: &str = "port counters include other jobs' traffic";
/// One script sets all these, so a host that lacks one tends to lack the rest.
const QOS: [Subject; 4] = [Subject::Class, Subject::Trust, Subject::Pfc, Subject::Mtu];
