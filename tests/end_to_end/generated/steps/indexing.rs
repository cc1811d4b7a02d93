//! Ops whose positions are data.

use xlac_frontend::module::Scalar::{self, *};

use super::reduction::{comparator_region, scalar_region};
use crate::generated::builder::{Builder, exact_limit, list, sketch};
use crate::generated::program::Value;

/// Windows into a tensor, as gather and scatter describe them.
struct Windows {
    indices: Value,
    sizes: Vec<i64>,
    /// The shape of all the windows together.
    shape: Vec<i64>,
    /// The lists of window, collapsed, batching and indices' batching dimensions, and the index map.
    lists: [Vec<usize>; 5],
    vector_dimension: usize,
}

impl Windows {
    fn numbers(&self, names: [&str; 5]) -> String {
        let lists = names.iter().zip(&self.lists).map(|(name, list)| format!("{name} = {list:?}, "));
        format!("<{}index_vector_dim = {}>", String::from_iter(lists), self.vector_dimension)
    }
}

impl Builder {
    pub fn index_dtype(&mut self) -> Scalar {
        self.random.weighted(&[(12, I32), (3, I64), (2, U32), (1, U8), (1, I8), (1, U64)])
    }

    /// The sizes of a window of `a`, and a start for each dimension.
    fn moving_window(&mut self, a: &Value) -> (Vec<i64>, Vec<Value>) {
        let dtype = self.index_dtype();
        let along = |&size: &i64| {
            let counter =
                self.find(|value| value.rank() == 0 && value.dtype == dtype).filter(|_| self.random.percent(70));
            let window = if self.random.percent(40) { size } else { self.size(size / 2 + 1).min(size) };
            let start = match counter {
                Some(counter) if window < size => counter,
                _ if window == size || self.random.percent(30) => {
                    let start = self.random.between(0, (size - window + 1).min(100));
                    self.splat(&sketch(&[], dtype, 0.0), start as f64)
                }
                _ => self.positions(&[], size - window + 1, dtype),
            };
            (window, start)
        };
        a.shape.iter().map(along).unzip()
    }

    pub fn dynamic_slice(&mut self, a: &Value, starts: &[Value], sizes: &[i64]) -> Value {
        self.op(
            "dynamic_slice",
            &Vec::from_iter([a].into_iter().chain(starts)),
            &list("slice_sizes", sizes),
            a.shaped(sizes),
        )
    }

    pub fn update(&mut self, a: &Value, update: &Value, starts: &[Value]) -> Value {
        self.op("dynamic_update_slice", &Vec::from_iter([a, update].into_iter().chain(starts)), "", a.or(update))
    }

    pub fn dynamic_slice_step(&mut self) -> Value {
        let a = self.any(1);
        let (sizes, starts) = self.moving_window(&a);
        self.dynamic_slice(&a, &starts, &sizes)
    }

    /// The update often reads its own target, at the same place or at another.
    pub fn update_step(&mut self) -> Value {
        let a = self.any(1);
        let (sizes, starts) = self.moving_window(&a);
        let mut update = match self.random.below(4) {
            0 => self.dynamic_slice(&a, &starts, &sizes),
            1 => self.resize(&a, &sizes),
            _ => self.operand(&sizes, a.dtype),
        };
        if self.random.percent(50) {
            update = self.combine(&update);
        }
        self.update(&a, &update, &starts)
    }

    /// With `distinct`, no two windows overlap.
    fn windows(&mut self, a: &Value, distinct: bool) -> Windows {
        let [mut collapsed, mut batching, mut indexed] = [const { Vec::new() }; 3];
        let mut sizes = a.shape.clone();
        for (dimension, size) in sizes.iter_mut().enumerate().filter(|(_, size)| **size > 0) {
            match self.random.below(10) {
                0..4 => {
                    indexed.push(dimension);
                    collapsed.push(dimension);
                    *size = 1;
                }
                4 if !distinct => {
                    indexed.push(dimension);
                    *size = self.random.between(1, *size);
                }
                5 => {
                    batching.push(dimension);
                    *size = 1;
                }
                6 => *size = self.random.between(1, *size),
                _ => {}
            }
        }
        let indexed: Vec<_> = self.random.permutation(indexed.len()).into_iter().map(|index| indexed[index]).collect();
        let is_kept = |dimension: &usize| !collapsed.contains(dimension) && !batching.contains(dimension);
        let window: Vec<_> = (0..a.rank()).filter(is_kept).map(|dimension| sizes[dimension]).collect();
        let mut batch: Vec<_> = batching.iter().map(|&dimension| a.shape[dimension]).collect();
        let extra = self.random.below(if indexed.is_empty() && distinct {
            1
        } else if distinct {
            2
        } else {
            3
        });
        batch.extend(self.sizes(extra, self.room(&[&window[..], &batch].concat())));

        let extent = indexed.iter().map(|&dimension| a.shape[dimension]).max().unwrap_or(1);
        let (vector_dimension, dtype) = (batch.len(), self.index_dtype());
        let implicit = indexed.len() == 1 && self.random.percent(30);
        let index_shape = if implicit { batch.clone() } else { [&batch[..], &[indexed.len() as i64]].concat() };
        let indices = if distinct && extra > 0 {
            self.essential(|builder| {
                let (count, first) = (builder.iota(&index_shape, batch.len() - 1), builder.positions(&[], extent, I32));
                let first = builder.broadcast(&first, &index_shape, &[]);
                builder.binary("subtract", &first, &count)
            })
        } else {
            self.positions(&index_shape, extent, dtype)
        };

        let mut along = self.random.permutation(batch.len() + window.len())[..window.len()].to_vec();
        along.sort_unstable();
        if self.random.percent(60) {
            along = (batch.len()..batch.len() + window.len()).collect();
        }
        let mut shape = batch;
        along.iter().zip(window).for_each(|(&place, size)| shape.insert(place, size));
        let paired = (0..batching.len()).collect();
        Windows { indices, sizes, shape, lists: [along, collapsed, batching, paired, indexed], vector_dimension }
    }

    pub fn gather_step(&mut self) -> Value {
        let a = self.any(1);
        let windows = self.windows(&a, false);
        let numbers = windows.numbers([
            "offset_dims",
            "collapsed_slice_dims",
            "operand_batching_dims",
            "start_indices_batching_dims",
            "start_index_map",
        ]);
        let attributes =
            format!("dimension_numbers = #stablehlo.gather{numbers}, {}", list("slice_sizes", &windows.sizes));
        self.op("gather", &[&a, &windows.indices], &attributes, a.shaped(windows.shape))
    }

    pub fn scatter_step(&mut self) -> Value {
        let (a, distinct) = (self.any(1), self.random.percent(40));
        self.scatter(a, distinct)
    }

    /// Many updates of a few totals.
    pub fn histogram_step(&mut self) -> Value {
        let (shape, dtype) = ([self.size(300.min(self.budget))], self.dtype());
        let totals = self.operand(&shape, dtype);
        self.scatter(totals, false)
    }

    fn scatter(&mut self, a: Value, distinct: bool) -> Value {
        let windows = self.windows(&a, distinct);
        let terms = windows.indices.shape[..windows.vector_dimension].iter().product::<i64>() as f64 + 1.0;
        let how = self.random.choose(if distinct {
            &["", "", "add", "subtract"]
        } else {
            &["add", "add", "add", "subtract", "undo", "maximum", "minimum"]
        });
        let adds = matches!(how, "add" | "subtract" | "undo");
        let a = if adds { self.summable(&a, terms) } else { a };
        let updates = self.operand(&windows.shape, a.dtype);
        let updates = if adds { self.within(&updates, exact_limit(a.dtype) / terms) } else { updates };
        let region = scalar_region(
            &[a.dtype],
            &match how {
                "" => "stablehlo.return %b0 : T0".into(),
                // A difference that no pass knows for one.
                "undo" => {
                    "%d = stablehlo.subtract %b0, %a0 : T0\n%r = stablehlo.negate %d : T0\nstablehlo.return %r : T0"
                        .into()
                }
                _ => format!("%r = stablehlo.{how} %a0, %b0 : T0\nstablehlo.return %r : T0"),
            },
        );
        let numbers = windows.numbers([
            "update_window_dims",
            "inserted_window_dims",
            "input_batching_dims",
            "scatter_indices_batching_dims",
            "scatter_dims_to_operand_dims",
        ]);
        let unique = distinct && self.random.percent(50);
        let attributes = format!("scatter_dimension_numbers = #stablehlo.scatter{numbers}, unique_indices = {unique}");
        let mut result = a.or(&updates);
        result.bound = if adds && !a.is_float() {
            f64::INFINITY
        } else if adds {
            result.bound * terms
        } else {
            result.bound
        };
        self.op_with("scatter", &[&a, &windows.indices, &updates], region, &attributes, &[result]).remove(0)
    }

    /// A stable sort with a payload, of which the start or the end may be all that is used; or `top_k`.
    pub fn sort_step(&mut self) -> Value {
        let a = self.any(1);
        let (a, dimension) =
            (self.finite(&a), if self.random.percent(60) { a.rank() - 1 } else { self.random.below(a.rank()) });
        let (size, kept) = (a.shape[dimension], self.size(a.shape[dimension].min(40)).min(a.shape[dimension]));
        // A total order tells the two zeros apart, and adding zero leaves one.
        let zero = self.splat(&a, 0.0);
        let keys = self.essential(|builder| builder.op("add", &[&a, &zero], "", a.clone()));
        let sorted = if dimension + 1 == a.rank() && self.random.percent(30) {
            let shape = [&a.shape[..dimension], &[kept]].concat();
            let results = [a.shaped(&shape[..]), sketch(&shape, I32, size as f64)];
            self.op_with("chlo.top_k", &[&keys], Vec::new(), &format!("k = {kept} : i64"), &results)
        } else {
            let payload =
                if self.random.percent(60) { self.iota(&a.shape, dimension) } else { self.operand(&a.shape, I32) };
            let direction = self.random.choose(&["LT", "GT"]);
            let order = if a.is_float() && self.random.percent(50) { ", TOTALORDER" } else { "" };
            let by_key = format!("%r = stablehlo.compare {direction}, %a0, %b0{order} : (T0, T0) -> tensor<i1>\n");
            let body =
                by_key + if self.random.percent(25) { BY_SECOND_KEY } else { "stablehlo.return %r : tensor<i1>" };
            let region = comparator_region(&[a.dtype, I32], &body);
            let attributes = format!("dimension = {dimension} : i64, is_stable = true");
            let sorted = self.op_with("sort", &[&keys, &payload], region, &attributes, &[a.clone(), payload.clone()]);
            let (start, limit) =
                self.random.choose(&[(0, size), (0, size), (0, kept), (size - kept, size), (kept / 2, kept)]);
            sorted.iter().map(|sorted| self.slice_along(sorted, dimension, start, limit)).collect()
        };
        self.pool.extend(sorted.clone());
        self.random.choose(&sorted)
    }
}

const BY_SECOND_KEY: &str = "%same = stablehlo.compare EQ, %a0, %b0 : (T0, T0) -> tensor<i1>
%second = stablehlo.compare LT, %a1, %b1 : (T1, T1) -> tensor<i1>
%both = stablehlo.select %same, %second, %r : tensor<i1>, tensor<i1>
stablehlo.return %both : tensor<i1>";
