//! Counter-based random bits (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3"), laid out as XLA lays
//! them out, so that a state gives the same bits on both.

use std::f64::consts::TAU;

use xlac_ir::graph::Value;
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::Result;
use super::builder::Builder;
use super::math::{Term, formula};
use super::types::Parts;
use crate::module::{Attributes, Op};

fn split(word: Term) -> [Term; 2] {
    [word, word >> 32.0].map(|half| half.convert(DType::U32))
}

fn join<'g>(halves: &[Term<'g>]) -> Term<'g> {
    halves[0].convert(DType::U64) | halves[1].convert(DType::U64) << 32.0
}

/// Threefry-2x32 with 20 rounds.
fn threefry<'g>([low, high]: [Term<'g>; 2], [mut a, mut b]: [Term<'g>; 2]) -> [Term<'g>; 2] {
    const ROTATIONS: [[f64; 4]; 2] = [[13.0, 15.0, 26.0, 6.0], [17.0, 29.0, 16.0, 24.0]];
    let keys = [low, high, low ^ high ^ f64::from(0x1BD1_1BDA)];
    (a, b) = (a + low, b + high);
    for injection in 1..=5 {
        for rotation in ROTATIONS[(injection - 1) % 2] {
            a = a + b;
            b = (b << rotation | b >> (32.0 - rotation)) ^ a;
        }
        (a, b) = (a + keys[injection % 3], b + keys[(injection + 1) % 3] + injection as f64);
    }
    [a, b]
}

/// Philox-4x32 with 10 rounds.
fn philox<'g>(key: Term<'g>, counter: [Term<'g>; 2]) -> [Term<'g>; 4] {
    let [first, second, step_low, step_high] = [0xD251_1F53u32, 0xCD9E_8D57, 0x9E37_79B9, 0xBB67_AE85].map(f64::from);
    let ([mut low, mut high], [mut a, mut b], [mut c, mut d]) = (split(key), split(counter[0]), split(counter[1]));
    for _ in 0..10 {
        (a, b, c, d) = (c.mul_high(second) ^ b ^ low, c * second, a.mul_high(first) ^ d ^ high, a * first);
        (low, high) = (low + step_low, high + step_high);
    }
    [a, b, c, d]
}

/// Adds to a 128-bit counter.
fn advance<'g>(low: Term<'g>, high: Term<'g>, by: Term<'g>) -> [Term<'g>; 2] {
    let sum = low + by;
    [sum, high + sum.lt(low).convert(DType::U64)]
}

impl Builder<'_> {
    /// The state is a key and then a counter. Philox's counter has two words; in a state of two, the key is its upper.
    pub fn random_bits(&mut self, op: Op, state: Value, types: &[TensorType]) -> Result<Vec<Value>> {
        let (TensorType { dtype, dims }, output) = (self.graph.ty(state).clone(), &types[1]);
        let words = dims.iter().product::<i64>() * i64::from(dtype.bits()) / 64;
        let unsigned = DType::unsigned(output.dtype.bits());
        let (Some(unsigned), 2 | 3, 32 | 64) = (unsigned, words, dtype.bits()) else {
            return Err(op.error("it needs a state of two or three 64-bit words, and an output of whole bytes"));
        };
        if output.elements() == 0 {
            return Ok([vec![state], self.zeros(&types[1..])].concat());
        }
        let state = self.bitcast(&[state], &[TensorType::new(DType::U64, &[words])])[0];
        let mut state = self.unstack(state);
        let bits = match op.string("rng_algorithm")? {
            "THREE_FRY" => self.threefry_bits(&mut state, output),
            _ => self.philox_bits(&mut state, output),
        };
        let (state, bits) = (self.stack(&state), self.graph.convert(bits, unsigned));
        Ok(vec![self.bitcast(&[state], &types[..1])[0], self.graph.bitcast(bits, output.dtype)])
    }

    /// jaxlib's GPU kernel for `jax.random`, which takes the two words of the key and of the counter.
    pub fn threefry_call(&mut self, op: Op, words: &[Value]) -> Result<Vec<Value>> {
        let types = self.graph.types(words);
        if types.len() != 4 || types.iter().any(|ty| *ty != types[0].with_dtype(DType::U32)) {
            return Err(op.error("Threefry takes four ui32 tensors of one shape"));
        } else if types[0].elements() == 0 {
            return Ok(words[2..].to_vec());
        }
        Ok(formula(&mut self.graph, words, |x| threefry([x[0], x[1]], [x[2], x[3]]).into()))
    }

    /// The words of `state` and the number of each block, for `count` blocks.
    fn blocks(&mut self, state: &[Value], count: i64) -> Vec<Value> {
        let words = self.each(state, |graph, word| graph.broadcast(word, &[count], &[]));
        [words, vec![self.graph.iota(DType::U64, &[count], 0)]].concat()
    }

    /// The two words of a block are neighbours along the first even dimension, or else along the longest.
    fn threefry_bits(&mut self, state: &mut Parts, output: &TensorType) -> Value {
        let dims = if output.rank() == 0 { &[1] } else { &output.dims[..] };
        let per_block = if output.dtype.bits() == 64 { 1 } else { 2 };
        let longest = (0..dims.len()).rev().max_by_key(|&dim| dims[dim]);
        let dim = dims.iter().position(|extent| extent % 2 == 0).or(longest).unwrap_or_default();
        let (outer, inner) = (dims[..dim].iter().product::<i64>(), dims[dim + 1..].iter().product::<i64>());
        let rows = (dims[dim] + per_block - 1) / per_block;

        let blocks = self.blocks(&state[..2], outer * rows * inner);
        let words = formula(&mut self.graph, &blocks, |x| {
            let words = threefry(split(x[0]), split(x[1] + x[2]));
            if per_block == 1 { vec![join(&words)] } else { words.into() }
        });
        let used = self.int_like((outer * rows * inner).into(), state[1]);
        state[1] = self.graph.map(ScalarOp::Add, &[state[1], used]);
        self.interleave(&words, [outer, rows, inner], output)
    }

    fn philox_bits(&mut self, state: &mut Parts, output: &TensorType) -> Value {
        let per_block = if output.dtype.bits() == 64 { 2 } else { 4 };
        let count = (output.elements() + per_block - 1) / per_block;
        let (key, low, high) = (state[0], state[1], state[2 % state.len()]);
        let blocks = self.blocks(&[key, low, high], count);
        let words = formula(&mut self.graph, &blocks, |x| {
            let words = philox(x[0], advance(x[1], x[2], x[3]));
            if per_block == 2 { words.chunks(2).map(join).collect() } else { words.into() }
        });
        let next = formula(&mut self.graph, &[low, high], |x| advance(x[0], x[1], x[0].constant(count as f64)).into());
        state[1..].iter_mut().zip(next).for_each(|(word, next)| *word = next);
        self.interleave(&words, [1, count, 1], output)
    }

    /// Takes a row from each of `words` in turn, and drops the rows that `output` has no room for.
    fn interleave(&mut self, words: &[Value], [outer, rows, inner]: [i64; 3], output: &TensorType) -> Value {
        let words = self.each(words, |graph, word| graph.reshape(word, &[outer, rows, 1, inner]));
        let all = if words.len() == 1 { words[0] } else { self.graph.concatenate(&words, 2) };
        let all = self.graph.reshape(all, &[outer, rows * words.len() as i64, inner]);
        let kept = self.graph.slice(all, &[0; 3], &[1; 3], &[outer, output.elements() / outer / inner, inner]);
        self.graph.reshape(kept, &output.dims)
    }

    /// The deprecated `rng`, which has no state: each such op draws from a fixed stream of its own.
    pub fn random_numbers(&mut self, op: Op, x: &[Parts], ty: &TensorType) -> Result<Vec<Value>> {
        let normal = op.string("rng_distribution")? == "NORMAL";
        let mut state =
            [op.id.0.into(), 0].map(|word| self.graph.splat(Scalar::from_bits(DType::U64, word), &[])).into();
        let draws = [(); 2].map(|()| self.philox_bits(&mut state, &ty.with_dtype(DType::U64)));
        let [a, b] = [x[0][0], x[1][0]].map(|bound| self.graph.broadcast(bound, &ty.dims, &[]));
        Ok(formula(&mut self.graph, &[a, b, draws[0], draws[1]], |x| {
            let wide = if ty.dtype.is_float() { ty.dtype.arithmetic() } else { DType::U64 };
            let [a, b] = [x[0], x[1]].map(|bound| bound.convert(wide));
            if !ty.dtype.is_float() {
                return vec![(a + x[2].mul_high(b - a)).convert(ty.dtype)];
            }
            let [u, v] = [x[2], x[3]].map(|bits| (bits >> (64.0 + a.epsilon().log2())).convert(wide) * a.epsilon());
            if normal {
                return vec![(a + b * (-2.0 * (1.0 - u).log()).sqrt() * (TAU * v).cos()).convert(ty.dtype)];
            }
            // Rounding may reach the upper bound, which is excluded.
            let uniform = (a + u * (b - a)).convert(ty.dtype);
            vec![uniform.unless(uniform.ge(x[1]), x[0])]
        }))
    }
}
