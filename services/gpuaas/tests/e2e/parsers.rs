//! The fuzz targets, without the fuzzer: their corpus, and the same mutations of it each time.

mod findings;

use std::panic::catch_unwind;

use fastrand::Rng;
use fuzz::{TARGETS, mutation::mutate};

const MUTANTS: usize = 300;

#[test]
fn each_parser_keeps_its_properties_on_its_corpus_and_mutations_of_it() {
    for target in TARGETS {
        let accepts = |input: &[u8]| {
            catch_unwind(|| (target.accepts)(input))
                .unwrap_or_else(|_| panic!("{}: b\"{}\"", target.name, input.escape_ascii()))
        };
        let seeds = target.seeds();
        let accepted = seeds.iter().filter(|seed| accepts(seed)).count();
        assert!(accepted * 2 >= seeds.len(), "{}: most seeds are refused", target.name);

        let mut rng = Rng::with_seed(1);
        let mutants = (0..MUTANTS).map(|_| {
            let seed = seeds[rng.usize(..seeds.len())].clone();
            (0..rng.u8(1..=3)).fold(seed, |input, _| mutate(&mut rng, &input))
        });
        // Most properties are about what is accepted.
        let accepted = mutants.filter(|mutant| accepts(mutant)).count();
        assert!((10..MUTANTS).contains(&accepted), "{}: {accepted} were accepted", target.name);
    }
}
