//! Matmuls for tile pipelines: rows are aligned, and sizes end anywhere in a tile.

use xlac_frontend::module::Scalar::{self, *};

use crate::generated::builder::{Builder, sketch};
use crate::generated::program::Value;

/// The greatest magnitude of an operand's elements. Sums of 8-bit floats stay exact with it.
const BOUND: i64 = 3;

impl Builder {
    /// The budget counts multiplications.
    pub fn tiled_matmul_step(&mut self) -> Value {
        let dtype = self.random.choose(&[BF16, BF16, F16, F32, I8, U8, F8E4M3FN, F8E5M2]);
        let (unit, mut room) = (128 / i64::from(dtype.bits()), self.budget);
        let mut sizes = [0; 3];
        for (later, place) in self.random.permutation(3).into_iter().enumerate().rev() {
            let most = (3.0 * (room as f64).powf(1.0 / (later + 1) as f64)).min((room / unit.pow(later as u32)) as f64);
            sizes[place] = self.random.between(1, (most as i64 / unit).max(1)) * unit;
            room /= sizes[place];
        }
        let product = match self.random.below(16) {
            0..3 => self.grouped_matmul(sizes, dtype),
            4..7 => self.narrow_layers(),
            7..10 => {
                let product = self.dense_matmuls(sizes, dtype);
                return self.column_sums(product);
            }
            10 => self.thin_matmuls(sizes, dtype),
            3 if dtype.bits() == 16 => self.packed_matmul(sizes[0].min(72), dtype),
            11 if dtype.bits() == 16 => self.packed_matmul(1 + sizes[0] / unit % 4, dtype),
            _ => self.dense_matmuls(sizes, dtype),
        };
        match product.dtype.bits() {
            16 if self.random.percent(50) => product,
            16 => {
                let wide = self.op("convert", &[&product], "", Value { dtype: F32, ..product.clone() });
                self.epilogue(wide)
            }
            _ => self.epilogue(product),
        }
    }

    fn factor(&mut self, shape: &[i64], dtype: Scalar) -> Value {
        self.parameter(sketch(shape, dtype, BOUND as f64), [-BOUND, BOUND])
    }

    /// The kind of value that sums of `k` products of factors are.
    fn sums(&mut self, dtype: Scalar, k: i64) -> Value {
        let result = match dtype {
            I8 | U8 => I32,
            BF16 | F16 if self.random.percent(60) => dtype,
            _ => F32,
        };
        sketch(&[], result, (2 * BOUND * BOUND * k) as f64)
    }

    /// One matmul, or the difference of two that share an operand. Rows may be a part of longer ones.
    fn dense_matmuls(&mut self, [m, n, k]: [i64; 3], dtype: Scalar) -> Value {
        let batch = if self.random.percent(20) { vec![self.random.between(2, 3)] } else { Vec::new() };
        let cut = self.random.choose(&[0, 0, 1, 5]).min(m - 1);
        let matrix = |builder: &mut Self, free: i64, dtype: Scalar| {
            let (k_last, skipped) =
                (free % 4 != 0 || builder.random.percent(60), builder.random.choose(&[0, 0, 0, 16]));
            let shape = [&batch[..], &if k_last { [free, k + skipped] } else { [k, free + skipped] }].concat();
            let (whole, last) = (builder.factor(&shape, dtype), shape.len() - 1);
            (builder.slice_along(&whole, last, skipped, shape[last]), batch.len() + usize::from(k_last))
        };
        let (left, like) = (matrix(self, m - cut, dtype), self.sums(dtype, k));
        let other = if matches!(dtype, F8E4M3FN | F8E5M2) { self.random.choose(&[F8E4M3FN, F8E5M2]) } else { dtype };
        let multiply = |builder: &mut Self| {
            let right = matrix(builder, n, other);
            builder.dot([&left.0, &right.0], &[(0, 0)][..batch.len()], &[(left.1, right.1)], &like)
        };
        let product = multiply(self);
        if self.random.percent(70) {
            return product;
        }
        let wide = Value { dtype: if like.is_float() { F32 } else { I32 }, ..product.clone() };
        let both = [product, multiply(self)].map(|product| self.op("convert", &[&product], "", wide.clone()));
        self.op("subtract", &[&both[0], &both[1]], "", wide)
    }

    /// Two reductions of the columns of a matmul's epilogue, which later work uses.
    fn column_sums(&mut self, product: Value) -> Value {
        let wide = Value { dtype: if product.is_float() { F32 } else { I32 }, ..product.clone() };
        let wide = self.op("convert", &[&product], "", wide);
        let terms = self.epilogue(wide.clone());
        let ([first, second], rows) = (["add", self.random.choose(&["add", "maximum"])], [wide.rank() - 2]);
        let sums = [self.reduce(first, &terms, &rows), self.reduce(second, &wide, &rows)];
        self.pool.extend(sums.clone());
        let sums = self.convert(&sums[0], terms.dtype);
        let sums =
            self.broadcast(&sums, &terms.shape, &Vec::from_iter((0..terms.rank()).filter(|&dim| dim != rows[0])));
        self.binary("maximum", &terms, &sums)
    }

    /// Many rows through layers of any small width. The activation keeps the numbers small.
    fn narrow_layers(&mut self) -> Value {
        let (dtype, widest) = (self.random.choose(&[BF16, F16, F32]), if self.budget < 1 << 20 { 24 } else { 140 });
        let (rows, mut width) = (self.random.between(256, 300.max(self.budget / 2000)), self.random.between(5, widest));
        let mut value = self.factor(&[rows, width], dtype);
        for later in (0..self.random.between(1, 4)).rev() {
            let next = if self.random.percent(40) { width } else { self.random.between(5, widest) };
            let k_dim = self.random.below(2);
            let weights = self.factor(&if k_dim == 0 { [width, next] } else { [next, width] }, dtype);
            let mut sums =
                self.dot([&value, &weights], &[], &[(1, k_dim)], &sketch(&[], F32, (BOUND * BOUND * width) as f64));
            if next == width && self.random.percent(50) {
                let residual = self.convert(&value, F32);
                sums = self.binary("add", &sums, &residual);
            }
            if later == 0 {
                return sums;
            }
            let signs = self.op("sign", &[&sums], "", Value { bound: 1.0, ..sums.clone() });
            (value, width) = (self.convert(&signs, dtype), next);
            self.pool.push(value.clone());
        }
        unreachable!("there is a last layer")
    }

    /// Few rows times several matrices, side by side.
    fn thin_matmuls(&mut self, [m, n, k]: [i64; 3], dtype: Scalar) -> Value {
        let (x, like) = (self.factor(&[5 + m % 28, k], dtype), self.sums(dtype, k));
        let product = |part: i64| {
            let weights = self.factor(&[n + 16 * part, k], dtype);
            self.dot([&x, &weights], &[], &[(1, 1)], &like)
        };
        let products: Vec<Value> = (0..3).map(product).collect();
        self.concatenate(&products, 1)
    }

    fn grouped_matmul(&mut self, [m, n, k]: [i64; 3], dtype: Scalar) -> Value {
        let (groups, m) = (self.random.between(1, 9), m + self.random.between(0, 7));
        let most = self.random.choose(&[2 * m / groups, m]);
        let (x, sizes) = (self.factor(&[m, k], dtype), self.parameter(sketch(&[groups], I32, m as f64), [0, most]));
        let (shape, contracted, result, terms) = match self.random.below(3) {
            0 => (vec![groups, k, n], [1, 1], vec![m, n], k),
            1 => (vec![groups, n, k], [1, 2], vec![m, n], k),
            _ => (vec![m, n], [0, 0], vec![groups, k, n], m),
        };
        let numbers = format!(
            "ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [{}], \
             rhs_contracting_dimensions = [{}], lhs_ragged_dimensions = [0], rhs_group_dimensions = [{}]>",
            contracted[0],
            contracted[1],
            if shape.len() == 3 { "0" } else { "" }
        );
        let (other, like) = (self.factor(&shape, dtype), self.sums(dtype, terms));
        self.op("chlo.ragged_dot", &[&x, &other, &sizes], &numbers, like.shaped(result))
    }

    /// Two weights to a byte, packed along either dimension, with a scale for each group along K.
    fn packed_matmul(&mut self, rows: i64, dtype: Scalar) -> Value {
        let group = self.random.choose(&[32, 64, 128]);
        let (k, n) = (self.random.between(512 / group, 768 / group) * group, 32 * self.random.between(16, 20));
        let (k_dim, packed_dim) = (self.random.below(2), self.random.below(2));
        let full = if k_dim == 0 { [k, n] } else { [n, k] };
        let mut shape = full.to_vec();
        shape[packed_dim] /= 2;
        let bytes = self.parameter(sketch(&shape, U8, 255.0), [0, 255]);
        shape.insert(packed_dim + 1, 1);
        let halves = [("and", 15.0), ("shift_right_logical", 4.0)].map(|(op, constant)| {
            let constant = self.splat(&bytes, constant);
            let half = self.op(op, &[&bytes, &constant], "", Value { bound: 15.0, ..bytes.clone() });
            self.reshape(&half, &shape)
        });
        let mut grouped = full.to_vec();
        grouped.splice(k_dim..=k_dim, [k / group, group]);
        let levels = self.concatenate(&halves, packed_dim + 1);
        let levels = self.reshape(&levels, &grouped);
        let levels = self.convert(&levels, dtype);
        let kept = [0, 2 - k_dim];
        let scales = self.factor(&kept.map(|dim| grouped[dim]), dtype);
        let scales = self.broadcast(&scales, &grouped, &kept);
        let weights = self.op("multiply", &[&levels, &scales], "", Value { bound: 45.0, ..levels.clone() });
        let (weights, mut x) = (self.reshape(&weights, &full), self.factor(&[rows, k], dtype));
        for _ in 0..if rows <= 4 { self.random.between(0, 2) } else { 0 } {
            x = self.normed(&x);
        }
        self.dot([&x, &weights], &[], &[(1, k_dim)], &sketch(&[], F32, 45.0 * x.bound * k as f64))
    }

    /// Like a norm, with exact results: each row less a statistic of its own, or a floor for each column if that is more.
    fn normed(&mut self, x: &Value) -> Value {
        let op = self.random.choose(&["maximum", "minimum"]);
        let (statistic, floor) = (self.reduce(op, x, &[1]), self.factor(&x.shape[1..], x.dtype));
        let (statistic, floor) = (self.broadcast(&statistic, &x.shape, &[0]), self.broadcast(&floor, &x.shape, &[1]));
        let shifted = self.binary("subtract", x, &statistic);
        self.binary("maximum", &shifted, &floor)
    }
}
