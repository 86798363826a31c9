//! Runs the target that `FUZZ_TARGET` names under libFuzzer. `fuzz/run` builds and starts it.
#![no_main]
#![allow(clippy::unwrap_used, clippy::expect_used)]

use std::{env, fs, path::PathBuf, sync::LazyLock};

use fastrand::Rng;
use fuzz::{TARGETS, Target, mutation};
use libfuzzer_sys::{Corpus, fuzz_mutator, fuzz_target, fuzzer_mutate};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Larger inputs are tried, but not kept: they would slow every later run.
const LARGEST_KEPT: usize = 4 << 10;
const MOST_MEMORY: usize = 64 << 20;
const STRETCH_ONE_IN: u32 = 500;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target")
});

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| TARGET.seeds());

fn sow() {
    let Some(folder) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else { return };
    for (number, seed) in SEEDS.iter().enumerate() {
        fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
    }
}

fuzz_target!(init: sow(), |input: &[u8]| -> Corpus {
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    (TARGET.accepts)(input);
    let used = HEAP.peak_usage().saturating_sub(before);
    assert!(used <= MOST_MEMORY, "{} bytes of input took {} MiB", input.len(), used >> 20);
    if input.len() <= LARGEST_KEPT { Corpus::Keep } else { Corpus::Reject }
});

fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    let input = buffer[..size].to_vec();
    let mutant = match rng.u32(..STRETCH_ONE_IN) {
        0 => mutation::stretch(&mut rng, &input, most),
        // Most of what the fuzzer has kept is refused early, and a seed is read to its end.
        1 => {
            let seed = &SEEDS[rng.usize(..SEEDS.len())];
            mutation::stretch(&mut rng, seed, most)
        }
        2..100 => mutation::mutate(&mut rng, &input),
        _ => return fuzzer_mutate(buffer, size, most.min(LARGEST_KEPT).max(size)),
    };
    let size = mutant.len().min(most);
    buffer[..size].copy_from_slice(&mutant[..size]);
    size
});
