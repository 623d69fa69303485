//! Bounds what the agent spends, in bytes of log or in CPU time.

use fabwrap_record::log::Time;
use fabwrap_record::log::allowance::Allowance;

/// A token bucket that may go into debt, so that the cost need not be known beforehand.
pub struct Budget {
    balance: f64,
    burst: f64,
    per_second: f64,
    updated: Time,
}

impl Budget {
    pub fn new(burst: u32, per_second: u32) -> Self {
        Self {
            balance: burst.into(),
            burst: burst.into(),
            per_second: per_second.into(),
            updated: Time::default(),
        }
    }

    /// For bytes of the node log.
    pub fn of(allowance: Allowance) -> Self {
        Self::new(allowance.burst, allowance.per_second)
    }

    pub fn allows(&mut self, now: Time) -> bool {
        let earned = now.since(self.updated).as_secs_f64() * self.per_second;
        self.balance = (self.balance + earned).min(self.burst);
        self.updated = now;
        self.balance > 0.0
    }

    /// The share of the burst that is left. Only [`Self::allows`] refills it.
    pub fn share_left(&self) -> f64 {
        self.balance / self.burst
    }

    pub fn spend(&mut self, amount: usize) {
        self.balance -= amount as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overdraft_is_paid_off_at_the_stated_rate() {
        let mut budget = Budget::new(100, 10);
        assert!(budget.allows(Time(1_000_000)));
        budget.spend(150);
        assert!(!budget.allows(Time(1_004_900)));
        assert!(budget.allows(Time(1_005_100)));
    }
}
