//! Fuzzing on stable Rust: proptest damages valid inputs, and shrinks the damage that a target fails on.
//!
//! `cargo test` runs each target briefly from a fixed seed. `PROPTEST_CASES` and `PROPTEST_RNG_SEED`
//! make a longer or another search. Targets for private parsers stand beside those.

mod logs;
mod parsers;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Runs `target`, which panics to fail, on `cases` inputs unless the environment says otherwise.
#[track_caller]
pub fn check<S: Strategy>(cases: u32, inputs: S, target: impl Fn(S::Value)) {
    let mut config = Config {
        failure_persistence: None,
        ..Config::default()
    };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        target(input);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

/// Numbers at which arithmetic tends to break, and small ones.
pub fn numbers() -> impl Strategy<Value = u64> {
    let edges = [
        0xff,
        0xffff,
        0xff_ffff,
        0x7fff_ffff,
        0xffff_ffff,
        u64::MAX >> 1,
        u64::MAX,
    ];
    prop_oneof![0..4u64, 0..5000u64, select(edges.to_vec()), any::<u64>()]
}

#[derive(Clone, Debug)]
enum Damage {
    Overwrite(Vec<u8>),
    Insert(Vec<u8>),
    Remove(usize),
    Repeat(usize),
    Cut,
}

fn damage() -> impl Strategy<Value = Damage> {
    let bytes = || {
        prop_oneof![
            vec(any::<u8>(), 1..4),
            numbers().prop_map(|it| it.to_le_bytes().into()),
            numbers().prop_map(|it| it.to_string().into()),
            "[\\[\\]=,#;:\"' \n\t{}*.é\u{feff}-]{1,3}".prop_map(Vec::from),
        ]
    };
    prop_oneof![
        4 => bytes().prop_map(Damage::Overwrite),
        4 => bytes().prop_map(Damage::Insert),
        2 => (1..16usize).prop_map(Damage::Remove),
        2 => (1..64usize).prop_map(Damage::Repeat),
        1 => Just(Damage::Cut),
    ]
}

fn damaged(mut bytes: Vec<u8>, damages: Vec<(Index, Damage)>) -> Vec<u8> {
    for (place, damage) in damages {
        let start = place.index(bytes.len() + 1);
        let span = |length: usize| start..bytes.len().min(start + length);
        let (old, new) = match damage {
            Damage::Overwrite(new) => (span(new.len()), new),
            Damage::Insert(new) => (span(0), new),
            Damage::Remove(length) => (span(length), Vec::new()),
            Damage::Repeat(length) => (span(0), bytes[span(length)].to_vec()),
            Damage::Cut => (span(bytes.len()), Vec::new()),
        };
        bytes.splice(old, new);
    }
    bytes
}

/// Runs `target` on damaged copies of `samples`.
#[track_caller]
pub fn bytes(samples: &[impl AsRef<[u8]>], target: impl Fn(&[u8])) {
    let samples: Vec<_> = samples.iter().map(|it| it.as_ref().to_vec()).collect();
    let inputs = (select(samples), vec((any::<Index>(), damage()), 0..6));
    let inputs = inputs.prop_map(|(sample, damages)| damaged(sample, damages));
    check(1000, inputs, |input| target(&input));
}

#[track_caller]
pub fn text(samples: &[&str], target: impl Fn(&str)) {
    bytes(samples, |input| target(&String::from_utf8_lossy(input)));
}
