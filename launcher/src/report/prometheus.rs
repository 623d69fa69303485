use fabwrap_diagnose::{Finding, Job};

pub fn report(_: &Job, _: &[Finding]) -> String {
    String::new()
}
