//! Leaves a job's few long pauses out of the samples by which a straggler is judged.
//!
//! While one rank evaluates or saves a checkpoint the rest wait, which does not make it slow at its steps.

use fabwrap_record::log::{Rounds, Time};

/// In samples, of which there are four a second.
const LONG: u64 = 32;
const MOST: usize = 3;

/// Of all samples, those in a collective, and those in another call.
type Samples = [u64; 3];

#[derive(Default)]
pub struct Pauses {
    progress: Time,
    at_progress: Samples,
    /// The longest first.
    longest: Vec<Samples>,
}

fn less(all: Samples, part: Samples) -> Samples {
    std::array::from_fn(|index| all[index].saturating_sub(part[index]))
}

impl Pauses {
    pub fn leave_out(&mut self, rounds: Rounds, last_progress: Time) -> Rounds {
        let all = [rounds.samples, rounds.in_collective, rounds.in_other_call];
        let mut longest = self.longest.clone();
        longest.extend(Some(less(all, self.at_progress)).filter(|it| it[0] >= LONG));
        longest.sort_by(|one, other| other.cmp(one));
        longest.truncate(MOST);
        let [samples, in_collective, in_other_call] = longest.iter().copied().fold(all, less);
        if self.progress != last_progress {
            (self.progress, self.at_progress, self.longest) = (last_progress, all, longest);
        }
        Rounds {
            samples,
            in_collective,
            in_other_call,
            ..rounds
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples that count, after waits of these many samples each.
    fn counted(waits: &[u64]) -> u64 {
        let (mut pauses, mut rounds, mut counted) = (Pauses::default(), Rounds::default(), 0);
        for wait in waits {
            rounds.samples += wait;
            rounds.in_collective += wait;
            counted = pauses.leave_out(rounds, Time(rounds.samples)).in_collective;
        }
        counted
    }

    #[test]
    fn a_few_long_waits_are_left_out_and_many_are_not() {
        assert_eq!(counted(&[2, 2, 120, 2]), 6);
        assert_eq!(counted(&[40; 10]), 280);
        assert_eq!(counted(&[20; 10]), 200);
    }
}
