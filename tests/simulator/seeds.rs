//! Runs many seeds, on every CPU, and names the one that fails.

use std::ops::Range;
use std::sync::Mutex;
use std::{env, panic, thread};

use crate::run::{Tally, run};

const USUAL_SEEDS: Range<u64> = 0..175;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = env::var("TERCET_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("TERCET_SEEDS is SEED or FIRST..END");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn nothing_acknowledged_is_lost_under_faults() {
    let chosen = chosen_seeds();
    let seeds = Mutex::new(chosen.clone().unwrap_or(USUAL_SEEDS));
    let (tally, failed) = (Mutex::new(Tally::new()), Mutex::new(Vec::new()));
    let next = || seeds.lock().unwrap().next().filter(|_| failed.lock().unwrap().is_empty());
    let work = || {
        while let Some(seed) = next() {
            let Ok(report) = panic::catch_unwind(|| run(seed)) else {
                return failed.lock().unwrap().push(seed);
            };
            let mut tally = tally.lock().unwrap();
            for (what, times) in report.tally.into_iter().chain([("seeds", 1)]) {
                *tally.entry(what).or_default() += times;
            }
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
    });

    if let Some(seed) = failed.into_inner().unwrap().into_iter().min() {
        panic!(
            "seed {seed} failed; replay it with: TERCET_SEEDS={seed} cargo test --test simulator under_faults"
        );
    }
    let tally = tally.into_inner().unwrap();
    println!("{tally:#?}");
    if chosen.is_none() {
        let unreached: Vec<_> = tally.iter().filter(|(_, times)| **times == 0).collect();
        assert!(unreached.is_empty(), "the seeds never reach {unreached:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        assert_eq!(run(seed), run(seed));
    }
    assert_ne!(run(0).trace, run(1).trace);
}
