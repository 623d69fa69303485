//! Watches a run's folder from outside, so that all times come from one clock.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use super::score::Blame;

const POLL: Duration = Duration::from_millis(50);

/// Seconds since the watch began.
#[derive(Default)]
pub struct Timeline {
    pub launched: Option<f64>,
    /// A fault was injected into the running job.
    pub injected: Option<f64>,
    /// The findings on the job's standard error, in order.
    pub announced: Vec<(f64, Announcement)>,
}

#[derive(Debug, PartialEq)]
pub struct Announcement {
    pub blame: Blame,
    pub ranks: BTreeSet<u32>,
}

impl Timeline {
    pub fn follow(folder: &Path, mut is_over: impl FnMut() -> bool) -> Self {
        let (mut this, began) = (Self::default(), Instant::now());
        loop {
            let is_last = is_over();
            this.sample(folder, began.elapsed().as_secs_f64());
            if is_last {
                return this;
            }
            std::thread::sleep(POLL);
        }
    }

    fn sample(&mut self, folder: &Path, now: f64) {
        let [out, err] = ["out", "err"].map(|name| fs::read(folder.join(name)).unwrap_or_default());
        let out = String::from_utf8_lossy(&out);
        let is_injected = folder.join("injected").exists() || out.contains("the mode begins");
        self.launched = self.launched.or(folder.join("job").exists().then_some(now));
        self.injected = self.injected.or(is_injected.then_some(now));
        let news = announced(&String::from_utf8_lossy(&err))
            .into_iter()
            .skip(self.announced.len());
        self.announced.extend(news.map(|it| (now, it)));
    }
}

/// A finding counts once its evidence has begun, since its hosts come before that.
fn announced(err: &str) -> Vec<Announcement> {
    let findings = err.split("fabwrap: ").filter_map(|text| {
        let rest = text
            .strip_prefix("cause[")
            .or(text.strip_prefix("suspect["))?;
        let (rule, rest) = rest.split_once("]: ")?;
        let (head, _) = rest.split_once("\n  evidence ")?;
        let place = head.split_once("\n  where ").map_or("", |(_, place)| place);
        let hosts = place
            .split_whitespace()
            .next()
            .filter(|&word| word != "step");
        Some(Announcement {
            blame: Blame::new(rule, hosts.unwrap_or("").trim_end_matches(',')),
            ranks: ranks_in(place),
        })
    });
    findings.collect()
}

/// Of a place such as `n[1,3], ranks 0,4-5, step 1.0`.
fn ranks_in(place: &str) -> BTreeSet<u32> {
    let mut words = place.split_whitespace();
    let list = words
        .find(|word| ["rank", "ranks"].contains(word))
        .and(words.next());
    let ranges = list.unwrap_or("").split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().collect()
}

pub fn check_reading() {
    let err = "noise fabwrap: cause[stalled-pair]: x\n  where     n[1,3], ranks 0,4-5, step 1.0\n  evidence  y\n\
               fabwrap: stalled-pair on n[1,3] no longer holds\n\
               fabwrap: suspect[missing-ranks]: x\n  where     step 1.0\n  evidence  y\n\
               fabwrap: cause[rank-died]: x\n  where     n";
    let whole = [
        (Blame::new("stalled-pair", "n[1,3]"), [0, 4, 5].into()),
        (Blame::new("missing-ranks", ""), [].into()),
    ]
    .map(|(blame, ranks)| Announcement { blame, ranks });
    assert_eq!(announced(err), whole);
}
