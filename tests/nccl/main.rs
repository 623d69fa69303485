//! Black-box tests with real NCCL, on stand-in GPUs.

mod events;
mod rig;
mod verdicts;
