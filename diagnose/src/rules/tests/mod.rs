//! Each rule's faults and their healthy look-alikes, on simulated jobs.

mod addressing;
mod builds;
mod completion_errors;
mod connect_stuck;
mod diverged_ranks;
mod fallback;
mod idle_hang;
mod kernels;
mod limits;
mod links;
mod placement;
mod probe;
mod proof;
mod rank_died;
mod rank_stuck;
mod references;
mod resolver;
mod settings;
mod slow_pair;
mod slow_tcp;
mod stalled_pair;
mod stalled_tcp;
mod suspected_stall;
mod traffic_class_drift;
mod unobserved_transport;
mod wrong_interface;
