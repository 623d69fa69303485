//! Black-box tests with real PyTorch and JAX. Those that are ignored belong to the long suite.

mod launches;
mod verdicts;
