//! Damaged inputs are read or refused, and never panic.
//!
//! `XLAC_MUTATIONS` sets how many are tried, for a longer run. The conformance files then serve as seeds too.

use std::panic::catch_unwind;
use std::path::Path;

use super::{LAYERS, POLYMORPHIC, SHARDED, specialize_to};

const NUMBERS: &[&str] =
    &["0", "1", "2", "3", "-1", "-2", "?", "65", "2147483648", "9223372036854775807", "-9223372036854775808"];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed ^ mixed >> 31) as usize % bound.max(1)
    }
}

fn mutate_bytes(random: &mut Random, bytes: &mut Vec<u8>) {
    let at = random.below(bytes.len());
    match random.below(8) {
        _ if bytes.is_empty() => {}
        0 => drop(bytes.remove(at)),
        1 => bytes.insert(at, bytes[random.below(bytes.len())]),
        2 | 3 => bytes[at] = random.below(256) as u8,
        4 | 5 => bytes[at] ^= 1 << random.below(8),
        _ => bytes[at] = bytes[at].wrapping_add([2, 254][random.below(2)]),
    }
}

/// Changes a number or a word, which mostly leaves the syntax whole, so that the later stages see the result.
fn mutate_text(random: &mut Random, text: &str) -> String {
    let is_member: fn(char) -> bool =
        [|c: char| c.is_ascii_digit(), |c: char| c.is_ascii_alphanumeric() || c == '_'][random.below(2)];
    let runs: Vec<_> = text.split(|character| !is_member(character)).filter(|run| !run.is_empty()).collect();
    let (Some(old), Some(other)) = (runs.get(random.below(runs.len())), runs.get(random.below(runs.len()))) else {
        return text.into();
    };
    let new = if is_member('a') { other } else { NUMBERS[random.below(NUMBERS.len())] };
    let at = old.as_ptr() as usize - text.as_ptr() as usize;
    match random.below(3) {
        // With what follows it, so that every use of one type changes together.
        0 => {
            let context = &text[at + old.len()..text.ceil_char_boundary(at + old.len() + 2)];
            text.replace(&format!("{old}{context}"), &format!("{new}{context}"))
        }
        _ => [&text[..at], new, &text[at + old.len()..]].concat(),
    }
}

/// Whether the input is accepted.
fn run(input: Vec<u8>) -> bool {
    let specialized = crate::read("input", input).and_then(|module| specialize_to(&module, 3));
    specialized.inspect_err(|errors| assert!(errors.to_string().starts_with("error: "))).is_ok()
}

fn conformance_seeds(root: &Path) -> Vec<Vec<u8>> {
    let mut paths: Vec<_> =
        ["invalid", "interpret", "syntax"].iter().flat_map(|folder| root.join(folder).read_dir().unwrap()).collect();
    paths.sort_by_key(|entry| entry.as_ref().unwrap().path());
    let texts = paths.into_iter().filter_map(|entry| std::fs::read_to_string(entry.unwrap().path()).ok());
    let without_comments =
        |case: &str| case.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
    texts
        .flat_map(|text| text.split("// -----").map(|case| without_comments(case).into_bytes()).collect::<Vec<_>>())
        .collect()
}

#[test]
fn damaged_inputs_never_panic() {
    let asked: Option<u64> = std::env::var("XLAC_MUTATIONS").ok().map(|count| count.parse().unwrap());
    let own = [LAYERS.0, SHARDED.0, POLYMORPHIC, LAYERS.1.as_bytes(), SHARDED.1.as_bytes()].map(<[u8]>::to_vec);
    let more =
        std::env::var_os("XLAC_CONFORMANCE").filter(|_| asked.is_some()).map(|root| conformance_seeds(root.as_ref()));
    let (count, mut accepted) = (asked.unwrap_or(1000), 0);
    for seed in 0..count {
        let mut random = Random(seed);
        let seeds = more.as_deref().filter(|_| random.below(4) > 0).unwrap_or(&own);
        let mut input = seeds[random.below(seeds.len())].clone();
        for _ in 0..=random.below(3) {
            match str::from_utf8(&input) {
                Ok(text) if random.below(4) > 0 => input = mutate_text(&mut random, text).into_bytes(),
                _ => mutate_bytes(&mut random, &mut input),
            }
        }
        let outcome = catch_unwind(|| run(input.clone()));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("seed {seed}:\n{}", String::from_utf8_lossy(&input))));
    }
    assert!(0 < accepted && accepted < count, "{accepted} of {count} are accepted");
}
