//! Keeps the workers out of each other's way: one that loses its CPU keeps a thread stopped for
//! longer. Every wait here runs out, because any worker may be stuck for good.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A panic over one process must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lock that passes on by itself when it has been kept too long.
pub struct Turns {
    length: Duration,
    taken_at: Mutex<Option<Instant>>,
    freed: Condvar,
}

pub struct Turn<'a>(&'a Turns, Instant);

impl Turns {
    pub fn new(length: Duration) -> Self {
        Self {
            length,
            taken_at: Mutex::new(None),
            freed: Condvar::new(),
        }
    }

    pub fn take(&self) -> Turn<'_> {
        let mut taken_at = lock(&self.taken_at);
        while let Some(left) = taken_at.and_then(|at| self.length.checked_sub(at.elapsed())) {
            let woken = self.freed.wait_timeout(taken_at, left);
            taken_at = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        Turn(self, *taken_at.insert(Instant::now()))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if lock(&self.0.taken_at).take_if(|at| *at == self.1).is_some() {
            self.0.freed.notify_one();
        }
    }
}

/// Counts the workers that still take samples.
#[derive(Default)]
pub struct Samplers {
    count: Mutex<usize>,
    none_left: Condvar,
}

pub struct Sampling(Arc<Samplers>);

impl Sampling {
    const PATIENCE: Duration = Duration::from_millis(200);

    pub fn begin(samplers: &Arc<Samplers>) -> Self {
        *lock(&samplers.count) += 1;
        Self(samplers.clone())
    }

    /// Lets the others take their last samples before the heavy work starts.
    pub fn finish(self) {
        let samplers = self.0.clone();
        drop(self);
        let (count, none_left) = (lock(&samplers.count), &samplers.none_left);
        drop(none_left.wait_timeout_while(count, Self::PATIENCE, |count| *count > 0));
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        let mut count = lock(&self.0.count);
        *count -= 1;
        if *count == 0 {
            self.0.none_left.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_that_is_kept_passes_on_and_cannot_end_the_next() {
        let turns = Turns::new(Duration::from_millis(1));
        let stuck = turns.take();
        let next = turns.take();
        drop(stuck);
        assert_eq!(*lock(&turns.taken_at), Some(next.1));
    }
}
