//! The steps that a program is made of. Each appends a few ops and gives its result.

mod attention;
mod batched_loop;
mod contraction;
mod control;
mod elementwise;
mod indexing;
mod layers;
mod movement;
mod patterns;
mod recurrence;
mod reduction;
mod rounding;
mod stacks;
mod stencil;
mod tiles;

use super::builder::Builder;
use super::program::Value;

type Step = fn(&mut Builder) -> Value;

const ANYWHERE: &[(usize, Step)] = &[
    (18, Builder::binary_step),
    (5, Builder::unary_step),
    (5, Builder::select_step),
    (4, Builder::convert_step),
    (1, Builder::bitcast_step),
    (5, Builder::reshape_step),
    (6, Builder::transpose_step),
    (4, Builder::broadcast_step),
    (5, Builder::slice_step),
    (2, Builder::reverse_step),
    (4, Builder::pad_step),
    (4, Builder::concatenate_step),
    (2, Builder::stencil_step),
    (3, Builder::put_back_step),
    (3, Builder::dynamic_slice_step),
    (4, Builder::update_step),
    (4, Builder::gather_step),
    (4, Builder::scatter_step),
    (7, Builder::reduce_step),
    (4, Builder::normalize_step),
    (2, Builder::arg_max_step),
    (3, Builder::window_step),
    (1, Builder::filter_step),
    (3, Builder::scan_step),
    (1, Builder::unpool_step),
    (3, Builder::sort_step),
    (6, Builder::dot_step),
    (2, Builder::convolution_step),
    (3, Builder::perceptron_step),
    (1, Builder::image_layer_step),
    (1, Builder::complex_step),
    (2, Builder::quantised_layer_step),
    (1, Builder::histogram_step),
    (2, Builder::division_step),
    (5, Builder::barrier_step),
    (1, Builder::rounded_difference_step),
    (1, Builder::narrow_scatter_step),
    (1, Builder::ordered_reduce_step),
];

const WITH_REGIONS: &[(usize, Step)] = &[
    (5, Builder::loop_step),
    (2, Builder::recurrent_step),
    (4, Builder::batched_loop_step),
    (1, Builder::grid_loop_step),
    (2, Builder::branch_step),
    (2, Builder::call_step),
];

/// Their results depend on rounding, so nothing else may use them.
const APPROXIMATE: &[(usize, Step)] = &[
    (3, Builder::softmax_step),
    (2, Builder::layer_norm_step),
    (2, Builder::attention_step),
    (3, Builder::activation_step),
    (2, Builder::gelu_step),
    (4, Builder::multi_head_step),
    (1, Builder::long_sum_step),
];

/// The steps that passes look for patterns in.
const PATTERNS: &[Step] = &[
    Builder::scatter_step,
    Builder::scan_step,
    Builder::perceptron_step,
    Builder::sort_step,
    Builder::update_step,
    Builder::scatter_step,
    Builder::scan_step,
    Builder::window_step,
    Builder::pad_step,
    Builder::put_back_step,
    Builder::gather_step,
    Builder::loop_step,
    Builder::batched_loop_step,
    Builder::division_step,
    Builder::convolution_step,
    Builder::concatenate_step,
    Builder::reduce_step,
    Builder::arg_max_step,
    Builder::ordered_reduce_step,
    Builder::rounded_difference_step,
    Builder::narrow_scatter_step,
];

/// The steps that get schedules of their own once they fill the device.
const FILLING: &[Step] = &[
    Builder::filter_step,
    Builder::histogram_step,
    Builder::filter_step,
    Builder::scatter_step,
    Builder::transpose_step,
    Builder::stencil_step,
    Builder::grid_loop_step,
];

impl Builder {
    pub fn pattern_step(&mut self, number: usize) -> Value {
        PATTERNS[number % PATTERNS.len()](self)
    }

    pub fn filling_step(&mut self, number: usize) -> Value {
        FILLING[number % FILLING.len()](self)
    }

    pub fn step(&mut self) -> Value {
        let nested = if self.depth < 2 { WITH_REGIONS } else { &[] };
        let last = if self.depth == 0 { APPROXIMATE } else { &[] };
        let step = self.random.weighted(&[ANYWHERE, nested, last].concat());
        let value = step(self);
        if value.exact {
            self.pool.push(value.clone());
        }
        value
    }
}
