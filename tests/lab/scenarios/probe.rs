use crate::driver::Scenario;

pub fn all() -> Vec<Scenario> {
    Vec::new()
}
