//! Steps whose results show where a value was rounded, and how wide a sum was kept.

use xlac_frontend::module::Scalar::{self, *};

use super::reduction::{applying, scalar_region};
use crate::generated::builder::{Builder, sketch};
use crate::generated::program::Value;

/// Enough that a running f32 sum of tenths is off by more than 1e-5, even in a few SIMD lanes.
const LONG_SUM: i64 = 60_000;

impl Builder {
    /// Several values through one barrier.
    pub fn barrier_step(&mut self) -> Value {
        let operands: Vec<_> = (0..self.random.between(1, 3)).map(|_| self.any(0)).collect();
        let results = self.op_with("optimization_barrier", &Vec::from_iter(&operands), Vec::new(), "", &operands);
        self.pool.extend(results.clone());
        self.random.choose(&results)
    }

    /// The bits of a difference whose terms must be rounded first: by a barrier, or because both are products.
    pub fn rounded_difference_step(&mut self) -> Value {
        let shape = self.any(0).shape;
        let (dtype, bits) = self.random.choose(&[(F32, I32), (F32, I32), (BF16, I16), (F16, I16)]);
        let product = self.tenths(&shape, dtype, 100);
        let difference = self.essential(|builder| {
            let terms = if dtype == F32 && builder.random.percent(40) {
                [product, builder.tenths(&shape, dtype, 100)]
            } else {
                let rounded = builder.op("optimization_barrier", &[&product], "", product.clone());
                [rounded, builder.parameter(sketch(&shape, dtype, 10.0), [1, 10])]
            };
            builder.op("subtract", &terms.each_ref(), "", terms[0].clone())
        });
        self.op("bitcast_convert", &[&difference], "", sketch(&shape, bits, f64::INFINITY))
    }

    /// A scatter-add of narrow floats whose totals are too large for a running sum in that type.
    pub fn narrow_scatter_step(&mut self) -> Value {
        // Devices round their own totals.
        let dtype = if self.sharded { F32 } else { self.random.choose(&[BF16, F16]) };
        let (rows, width) = (self.random.choose(&[1, 3, 32, 40_000]), self.random.choose(&[1, 1, 4]));
        let count = self.random.choose(&[300, 1500]);
        let totals = self.parameter(sketch(&[rows, width], dtype, 9.0), [0, 9]);
        let updates = self.parameter(sketch(&[count, width], dtype, 9.0), [1, 9]);
        let totals = self.add_to_first_rows(&totals, &updates);
        self.op("convert", &[&totals], "", sketch(&totals.shape, F32, 9.0 * (count + 16) as f64))
    }

    /// A long f32 sum of terms of one sign. It is given as an f64, which the oracle holds to 1e-5.
    pub fn long_sum_step(&mut self) -> Value {
        let width = self.random.choose(&[1, 2, 8]);
        let length = LONG_SUM.max(self.budget) / width + self.random.between(0, 9);
        let (form, most) = (self.random.below(4), self.random.choose(&[1, 3]));
        let terms = self.tenths(&if form == 0 { [width, length] } else { [length, width] }, F32, most);
        let sums = match form {
            0 => self.reduce("add", &terms, &[1]),
            1 => self.reduce("add", &terms, &[0]),
            2 => {
                let ones = self.parameter(sketch(&terms.shape, F32, 1.0), [1, 1]);
                let attributes = "dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [0], \
                                  rhs_contracting_dimensions = [0]>, \
                                  precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]";
                self.op("dot_general", &[&terms, &ones], attributes, terms.shaped([width, width]))
            }
            _ => {
                let zeros = self.splat(&terms.shaped([2, width]), 0.0);
                self.add_to_first_rows(&zeros, &terms)
            }
        };
        self.op("convert", &[&sums], "", Value { dtype: F64, exact: false, ..sums.clone() })
    }

    /// A new parameter of whole numbers from 1 to `most`, times 0.1.
    fn tenths(&mut self, shape: &[i64], dtype: Scalar, most: i64) -> Value {
        let whole = self.parameter(sketch(shape, dtype, most as f64), [1, most]);
        let tenth = self.splat(&whole, 0.1);
        self.essential(|builder| builder.op("multiply", &[&whole, &tenth], "", Value { exact: false, ..whole.clone() }))
    }

    /// Adds each row of `updates` to one of the first two of `totals`.
    fn add_to_first_rows(&mut self, totals: &Value, updates: &Value) -> Value {
        let rows = self.parameter(sketch(&[updates.shape[0], 1], I32, 1.0), [0, 1]);
        let attributes = "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], \
                          inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>";
        let region = scalar_region(&[totals.dtype], &applying("add"));
        let result = [Value { exact: false, ..totals.clone() }];
        self.op_with("scatter", &[totals, &rows, updates], region, attributes, &result).remove(0)
    }
}
