//! Appends ops to a program, and finds or makes the operands that they need.

use xlac_frontend::module::Scalar::{self, *};
use xlac_frontend::module::{Kind, commas};

use super::program::{Op, Parameter, Piece, Program, Value, types};
use super::random::Random;

#[rustfmt::skip]
const DTYPES: &[(usize, Scalar)] = &[
    (40, F32), (14, I32), (6, BF16), (5, F16), (5, F64), (4, Bool), (4, I8), (4, U8), (4, I64), (3, U32), (2, I16),
    (2, U16), (2, U64), (1, I4), (1, U4), (1, F8E4M3FN), (1, F8E5M2),
];

/// Around the widths of vectors, warps, tiles and blocks.
const SIZES: &[i64] = &[
    1,
    2,
    3,
    4,
    5,
    6,
    7,
    8,
    9,
    12,
    16,
    17,
    24,
    31,
    32,
    33,
    48,
    64,
    65,
    100,
    128,
    129,
    256,
    257,
    512,
    768,
    1024,
    1025,
    2048,
    4096,
    4099,
    8200,
    20_000,
    65_536,
    1_000_003,
    1 << 24,
    (1 << 31) - 1,
    1 << 31,
    (1 << 32) + 2,
    1 << 44,
];

/// The most elements of a tensor, for each program.
pub const BUDGETS: &[(usize, i64)] = &[(30, 40), (35, 400), (28, 4_500), (7, 40_000)];

/// Each of these attributes changes an option from its default.
const VARIATIONS: &[(usize, &str)] = &[
    (15, "test.deterministic"),
    (10, "test.unfolded"),
    (15, "test.portable"),
    (30, "test.tf32"),
    (10, "test.verified"),
    (35, "test.miniature"),
    (30, "test.without_regions"),
    (8, "test.nvrtc"),
    (6, "test.tuned"),
];

/// Where the cost models split reductions, tile products and stop fusing.
pub const LARGE_BUDGETS: &[(usize, i64)] = &[(4, 100_000), (4, 400_000), (1, 2_000_000)];

/// Budgets on either side of where 32 bits end, and near the limit. Such programs can be compiled, but not run.
pub const HUGE_BUDGETS: &[(usize, i64)] = &[(2, 1 << 24), (3, 1 << 32), (2, 1 << 35), (2, 1 << 46)];

pub fn generate(seed: u64, budgets: &[(usize, i64)]) -> Program {
    build(seed, budgets, Builder::steps)
}

/// A program for a mesh of devices.
pub fn generate_sharded(seed: u64) -> Program {
    build(seed, &BUDGETS[..3], |builder| {
        builder.sharded = true;
        builder.steps()
    })
}

/// A program of one small step. These are so quick that a short run meets the rarer near misses.
pub fn generate_step(seed: u64) -> Program {
    build(seed, &[(3, 40), (1, 300)], |builder| vec![builder.pattern_step(seed as usize)])
}

/// A program of one attention, often with its gradient.
pub fn generate_attention(seed: u64) -> Program {
    build(seed, &[(1, 1100), (1, 10_000)], |builder| vec![builder.multi_head_step()])
}

/// A program of one batched loop, which takes many forms.
pub fn generate_batched_loop(seed: u64) -> Program {
    build(seed, &[(3, 40), (1, 300)], |builder| vec![builder.batched_loop_step()])
}

/// A program of one or two recurrent layers, whose weights stay on the chip.
pub fn generate_recurrence(seed: u64) -> Program {
    let layers = |builder: &mut Builder| (0..=seed % 2).map(|_| builder.batched_recurrent_step()).collect();
    let mut program = build(seed, &[(1, 100_000)], layers);
    program.variations.retain(|name| ["test.portable", "test.nvrtc", "test.unfolded"].contains(name));
    program.variations.extend(["test.tf32", "test.without_regions"]);
    program.variations.extend((seed.is_multiple_of(3)).then_some("test.few_cores"));
    program
}

/// A program of one matmul of about so many `multiplications`, which no library takes.
pub fn generate_tiled_matmul(seed: u64, multiplications: i64) -> Program {
    let mut program = build(seed, &[(1, multiplications)], |builder| vec![builder.tiled_matmul_step()]);
    program.variations.retain(|&name| name != "test.tf32");
    program.variations.extend(["test.tf32", "test.generated"]);
    program.variations.extend((!seed.is_multiple_of(3)).then_some("test.few_cores"));
    program
}

/// A program that reads and writes slices of stacked arrays. On a tiny device those count as large.
pub fn generate_with_stacks(seed: u64) -> Program {
    type Steps = fn(&mut Builder) -> Vec<Value>;
    let (budgets, steps): (&[(usize, i64)], Steps) = match seed % 4 {
        0 => (&[(1, 200_000)], |builder| vec![builder.tiled_matmul_step()]),
        1 => (&[(1, 1100), (1, 10_000)], |builder| vec![builder.multi_head_step()]),
        2 if seed % 8 == 2 => (&BUDGETS[1..3], |builder| vec![builder.scanned_cache_step()]),
        2 => (&BUDGETS[1..3], Builder::exchange_steps),
        _ => (&BUDGETS[1..3], Builder::steps),
    };
    let mut program = build(seed, budgets, |builder| {
        builder.sliced = true;
        let made = steps(builder);
        made.into_iter().map(|value| if builder.random.percent(60) { builder.stacked(&value) } else { value }).collect()
    });
    let mut random = Random(seed);
    for (chance, name) in [(70, "test.miniature"), (50, "test.tf32"), (50, "test.generated"), (30, "test.verified")] {
        if random.percent(chance) && !program.variations.contains(&name) {
            program.variations.push(name);
        }
    }
    program
}

/// A program of one step that fills a tiny device.
pub fn generate_filling_step(seed: u64) -> Program {
    let mut program = build(seed, &[(1, 6000)], |builder| vec![builder.filling_step(seed as usize)]);
    program.variations = vec!["test.miniature"];
    program
}

fn build(seed: u64, budgets: &[(usize, i64)], steps: impl FnOnce(&mut Builder) -> Vec<Value>) -> Program {
    let mut random = Random(seed);
    let (budget, usual_dtype) = (random.weighted(budgets), random.weighted(DTYPES));
    let mut builder = Builder {
        random,
        budget,
        usual_dtype,
        program: Program::default(),
        pool: vec![],
        ids: 0,
        depth: 0,
        sealed: false,
        sharded: false,
        sliced: false,
    };
    let made = steps(&mut builder);
    // Whatever no later step uses, and some values that one does.
    let Builder { mut program, mut random, pool, .. } = builder;
    for value in made.into_iter().rev() {
        let text = program.clone().pruned().text();
        if !text.contains(&format!("{value} ")) && !text.contains(&format!("{value},")) || random.percent(10) {
            program.results.push(value);
        }
    }
    let parameters = program.parameters.iter().map(|parameter| parameter.value.clone());
    program.results.extend(pool.into_iter().chain(parameters).filter(|_| random.percent(2)).collect::<Vec<_>>());
    program.variations =
        VARIATIONS.iter().filter(|(chance, _)| random.percent(*chance)).map(|(_, name)| *name).collect();
    program.pruned()
}

/// The magnitude up to which `dtype` holds every whole number. Integers wrap around exactly.
pub fn exact_limit(dtype: Scalar) -> f64 {
    match dtype {
        F8E5M2 => 8.0,
        F8E4M3FN => 16.0,
        BF16 => 256.0,
        F16 => 2048.0,
        F32 | F64 => 16_777_216.0,
        _ => f64::INFINITY,
    }
}

/// A value that has no place in the program yet.
pub fn sketch(shape: &[i64], dtype: Scalar, bound: f64) -> Value {
    Value { id: 0, shape: shape.into(), dtype, bound, finite: true, exact: true }
}

/// `name = array<i64: ...>`
pub fn list<T: ToString>(name: &str, items: impl IntoIterator<Item = T>) -> String {
    let items = commas(items.into_iter().map(|item| item.to_string()));
    format!("{name} = array<i64{}{items}>", if items.is_empty() { "" } else { ": " })
}

pub struct Builder {
    pub random: Random,
    pub budget: i64,
    usual_dtype: Scalar,
    /// Its `ops` are those of the region that is being built.
    pub program: Program,
    /// The exact values in scope, oldest first.
    pub pool: Vec<Value>,
    ids: usize,
    /// Of regions.
    pub depth: usize,
    /// Whether this is inside a function, which cannot see the parameters of `main`.
    pub sealed: bool,
    /// Whether values get sharding constraints.
    pub sharded: bool,
    /// Whether parameters are often dynamic slices, and attention's gradients are often joined.
    pub sliced: bool,
}

impl Builder {
    fn steps(&mut self) -> Vec<Value> {
        let steps = self.random.between(1, if self.budget > 5000 { 5 } else { 12 });
        (0..steps).map(|_| self.step()).collect()
    }

    pub fn fresh(&mut self, like: &Value) -> Value {
        self.ids += 1;
        // The bound of an integer is only of use when nothing has wrapped around.
        let fits = like.is_float() || like.bound < 2f64.powi(like.dtype.bits() as i32 - 1);
        let bound = if like.dtype == Bool {
            1.0
        } else if fits {
            like.bound
        } else {
            f64::INFINITY
        };
        Value { id: self.ids, bound, ..like.clone() }
    }

    /// Appends an op in generic form. `regions` includes its parentheses.
    pub fn op_with(
        &mut self,
        name: &str,
        operands: &[&Value],
        regions: Vec<Piece>,
        attributes: &str,
        results: &[Value],
    ) -> Vec<Value> {
        let results: Vec<_> = results.iter().map(|result| self.fresh(result)).collect();
        let dialect = if name.contains('.') { "" } else { "stablehlo." };
        let attributes = if attributes.is_empty() { String::new() } else { format!(" {{{attributes}}}") };
        let head = Piece::Text(format!("\"{dialect}{name}\"({})", commas(operands)));
        let tail =
            Piece::Text(format!("{attributes} : ({}) -> ({})", types(operands.iter().copied()), types(&results)));
        self.program.ops.push(Op {
            results: results.clone(),
            pieces: [vec![head], regions, vec![tail]].concat(),
            essential: false,
        });
        results
    }

    pub fn op(&mut self, name: &str, operands: &[&Value], attributes: &str, result: Value) -> Value {
        let value = self.op_with(name, operands, Vec::new(), attributes, &[result]).remove(0);
        if self.sharded && value.rank() > 0 && self.random.percent(15) { self.spread(&value) } else { value }
    }

    /// Runs `build`, and protects the ops that it appends from being cut out.
    pub fn essential<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.program.ops.len();
        let built = build(self);
        self.program.ops[first..].iter_mut().for_each(|op| op.essential = true);
        built
    }

    pub fn dtype(&mut self) -> Scalar {
        if self.random.percent(70) { self.usual_dtype } else { self.random.weighted(DTYPES) }
    }

    /// A size of at most `room`, or 1.
    pub fn size(&mut self, room: i64) -> i64 {
        if self.sharded && room >= 2 && self.random.percent(60) {
            return self.random.choose(&[2, 4, 6, 12, 24].map(|size| if size > room { 2 } else { size }));
        }
        let fitting = SIZES.partition_point(|&size| size <= room).max(1);
        match self.random.below(100) {
            0 => 0,
            1..40 => SIZES[fitting - 1 - self.random.below(fitting.min(4))],
            _ => self.random.choose(&SIZES[..fitting]),
        }
    }

    pub fn sizes(&mut self, rank: usize, mut room: i64) -> Vec<i64> {
        let mut shape = vec![0; rank];
        for (left, index) in self.random.permutation(rank).into_iter().enumerate().rev() {
            let share =
                if self.random.percent(70) { 2 * (room as f64).powf(1.0 / (left + 1) as f64) as i64 } else { room };
            shape[index] = self.size(share.min(room));
            room /= shape[index].max(1);
        }
        shape
    }

    /// How many times larger than `shape` a tensor may be.
    pub fn room(&self, shape: &[i64]) -> i64 {
        self.budget / shape.iter().map(|&size| size.max(1)).product::<i64>()
    }

    /// A value in scope that `accept` takes, most likely a recent one.
    pub fn find(&mut self, accept: impl Fn(&Value) -> bool) -> Option<Value> {
        let fitting: Vec<_> = self.pool.iter().rev().filter(|value| accept(value)).cloned().collect();
        let recent = (0..fitting.len()).find(|_| self.random.percent(60));
        recent.or((!fitting.is_empty()).then(|| self.random.below(fitting.len()))).map(|index| fitting[index].clone())
    }

    /// Any value of at least this rank.
    pub fn any(&mut self, least_rank: usize) -> Value {
        let scalars = self.random.percent(15);
        if let Some(value) =
            self.find(|value| value.rank() >= least_rank.max(usize::from(!scalars))).filter(|_| self.random.percent(92))
        {
            return value;
        }
        let rank = self.random.weighted(&[(1, 0), (4, 1), (8, 2), (5, 3), (2, 4), (1, 5)]).max(least_rank);
        let (shape, dtype) = (self.sizes(rank, self.budget), self.dtype());
        self.input(&shape, dtype)
    }

    /// A new parameter.
    pub fn input(&mut self, shape: &[i64], dtype: Scalar) -> Value {
        let bound = match self.random.below(10) {
            0 | 1 if dtype.is_integer() => i64::MAX,
            0..4 if exact_limit(dtype) > 100.0 => 100,
            _ => 5,
        };
        let special = dtype.kind() == Kind::Float && dtype.bits() > 8 && self.random.percent(6);
        let value = self.parameter(
            Value { finite: !special, ..sketch(shape, dtype, bound as f64) },
            [-bound - i64::from(bound == i64::MAX), bound],
        );
        self.pool.push(value.clone());
        value
    }

    pub fn parameter(&mut self, like: Value, range: [i64; 2]) -> Value {
        let is_slice = self.sliced && !self.sealed && like.rank() > 0 && self.random.percent(60);
        if is_slice { self.slice_of_stack(like, range) } else { self.whole_parameter(like, range) }
    }

    pub fn whole_parameter(&mut self, like: Value, range: [i64; 2]) -> Value {
        if self.sealed {
            return self.splat(&like, range[1].min(3) as f64);
        }
        let value = self.fresh(&like);
        self.program.parameters.push(Parameter { value: value.clone(), range, donated: self.random.percent(40) });
        if self.sharded && value.rank() > 0 && self.random.percent(70) { self.spread(&value) } else { value }
    }

    /// Positions in a dimension of size `extent`, some of them outside it.
    pub fn positions(&mut self, shape: &[i64], extent: i64, dtype: Scalar) -> Value {
        if self.random.percent(if self.sealed { 100 } else { 25 }) {
            let (source, modulus) =
                (self.operand(shape, I32), self.splat(&sketch(shape, I32, 0.0), (extent + 1) as f64));
            let wrapped = self.op("remainder", &[&source, &modulus], "", modulus.clone());
            return self.convert(&wrapped, dtype);
        }
        let range = if self.random.percent(8) { [i64::MIN, i64::MAX] } else { [-1, extent] };
        self.parameter(sketch(shape, dtype, range[1].max(1) as f64), range)
    }

    /// A value of this type, made of one in scope if that is possible.
    pub fn operand(&mut self, shape: &[i64], dtype: Scalar) -> Value {
        let count: i64 = shape.iter().product();
        let found = match self.random.below(100) {
            0..55 => self.find(|value| value.shape == shape),
            55..65 => self.find(|value| value.count() == count).map(|value| self.reshape(&value, shape)),
            65..75 => self.find(|value| value.rank() == shape.len()).map(|value| self.resize(&value, shape)),
            _ => None,
        };
        let value = found.unwrap_or_else(|| match self.random.below(10) {
            0 => {
                let number = self.random.choose(&[0.0, 1.0, 1.0, 2.0, -1.0, 3.0, 4.0]);
                self.splat(&sketch(shape, dtype, 0.0), number)
            }
            1 if !shape.is_empty() => {
                let dimension = self.random.below(shape.len());
                self.iota(shape, dimension)
            }
            2 if (1..=64).contains(&count) => self.dense(shape),
            2..6 if !shape.is_empty() => {
                let kept = self.random.subset(shape.len());
                let smaller: Vec<_> = kept.iter().map(|&index| shape[index]).collect();
                let source = self.find(|value| value.shape == smaller).unwrap_or_else(|| self.input(&smaller, dtype));
                self.broadcast(&source, shape, &kept)
            }
            _ => self.input(shape, dtype),
        });
        self.convert(&value, dtype)
    }

    /// `number`, or its magnitude in a type that has no sign, in the type of `like`.
    pub fn splat(&mut self, like: &Value, number: f64) -> Value {
        let literal = match like.dtype.kind() {
            Kind::Bool => (number != 0.0).to_string(),
            Kind::Unsigned => number.abs().to_string(),
            Kind::Signed => number.to_string(),
            _ => format!("{number:.9e}"),
        };
        self.literal(&literal, sketch(&like.shape, like.dtype, number.abs()))
    }

    /// A constant, spelled as JAX does or as one splat.
    pub fn literal(&mut self, literal: &str, like: Value) -> Value {
        let held = if self.random.percent(50) { like.shaped([]) } else { like.clone() };
        self.essential(|builder| {
            let constant = builder.op("constant", &[], &format!("value = dense<{literal}> : {}", held.ty()), held);
            builder.broadcast(&constant, &like.shape, &(0..constant.rank()).collect::<Vec<_>>())
        })
    }

    fn dense(&mut self, shape: &[i64]) -> Value {
        let flat = sketch(&[shape.iter().product()], I32, 5.0);
        let elements = commas((0..flat.count()).map(|_| self.random.between(-5, 5)));
        let constant = self.op("constant", &[], &format!("value = dense<[{elements}]> : {}", flat.ty()), flat);
        self.reshape(&constant, shape)
    }

    pub fn iota(&mut self, shape: &[i64], dimension: usize) -> Value {
        self.op(
            "iota",
            &[],
            &format!("iota_dimension = {dimension} : i64"),
            sketch(shape, I32, shape[dimension] as f64),
        )
    }

    pub fn convert(&mut self, value: &Value, dtype: Scalar) -> Value {
        if value.dtype == dtype {
            return value.clone();
        }
        let mut value = value.clone();
        if dtype.kind() == Kind::Float {
            value = if dtype.bits() == 8 { self.finite(&value) } else { value };
            value = self.within(&value, exact_limit(dtype));
        } else if value.is_float() && dtype != Bool {
            // Only a float that is in range has a defined result.
            value = self.finite(&value);
            value = self.op("convert", &[&value], "", Value { dtype: I32, ..value.clone() });
        }
        let wraps = dtype.kind() == Kind::Unsigned && !matches!(value.dtype.kind(), Kind::Unsigned | Kind::Bool);
        let bound = if wraps { f64::INFINITY } else { value.bound };
        let finite = value.finite || dtype == Bool;
        if value.dtype == dtype {
            value
        } else {
            self.op("convert", &[&value], "", Value { dtype, bound, finite, ..value.clone() })
        }
    }

    /// `value`, made no larger than `room` in a way that still depends on each element.
    pub fn within(&mut self, value: &Value, room: f64) -> Value {
        if value.bound <= room {
            return value.clone();
        }
        let bound = room.floor().min(6.0);
        if value.is_float() && self.random.percent(30) {
            let (low, high) = (self.splat(&value.shaped([]), -bound), self.splat(&value.shaped([]), bound));
            return self.op("clamp", &[&low, value, &high], "", Value { bound, ..value.clone() });
        }
        let modulus = self.splat(value, bound + 1.0);
        self.op("remainder", &[value, &modulus], "", Value { bound, ..value.clone() })
    }

    pub fn finite(&mut self, value: &Value) -> Value {
        if value.finite {
            return value.clone();
        }
        self.essential(|builder| {
            let is_finite = builder.op("is_finite", &[value], "", sketch(&value.shape, Bool, 1.0));
            let zero = builder.splat(value, 0.0);
            builder.op("select", &[&is_finite, value, &zero], "", Value { finite: true, ..value.clone() })
        })
    }

    /// `value` as a number of which `terms` can be added exactly.
    pub fn summable(&mut self, value: &Value, terms: f64) -> Value {
        let too_narrow = value.dtype == Bool || exact_limit(value.dtype) < 2.0 * terms;
        let value = if too_narrow { self.convert(value, F32) } else { value.clone() };
        self.within(&value, exact_limit(value.dtype) / terms.max(1.0))
    }

    /// An operand that can stand in for `like`, whose bound is at least 1.
    pub fn conforming(&mut self, value: &Value, like: &Value) -> Value {
        let value = self.convert(value, like.dtype);
        let value = if like.finite { self.finite(&value) } else { value };
        self.within(&value, like.bound)
    }
}
