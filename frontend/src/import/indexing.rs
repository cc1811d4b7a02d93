//! Ops that move elements to positions that are computed at run time: gather, scatter and dynamic slices.

use std::sync::Arc;

use xlac_ir::TensorType;
use xlac_ir::graph::{Op as GraphOp, Scatter, Value};
use xlac_ir::index::{Expr, IndexMap, axes_of};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarOp};

use super::Result;
use super::builder::{Builder, flatten};
use super::scalar_fn::separate;
use super::types::Parts;
use crate::module::{Attributes, DimensionNumbers, GATHER, Op, SCATTER, other_dimensions};

/// Where a window starts along one dimension of the operand.
struct Start {
    dim: usize,
    index: Value,
    /// The last start that keeps the window inside.
    limit: i64,
}

/// From the domain to the operand, with every start clamped.
struct Addressing {
    map: IndexMap,
    symbols: Vec<Value>,
}

impl Builder<'_> {
    pub fn gather(&mut self, op: Op, x: &[Parts], domain: &[i64]) -> Result<Vec<Value>> {
        Ok(self.gather_by(&DimensionNumbers::read(op, GATHER)?, x, domain))
    }

    /// `torch_index_select`, whose result has the indices' dimensions in place of the operand's `dim`.
    pub fn index_select(&mut self, op: Op, x: &[Parts], domain: &[i64]) -> Result<Vec<Value>> {
        let (extents, indices) = (self.graph.dims(x[0][0]), self.graph.dims(x[1][0]));
        let position =
            |name, rank: usize| op.int(name).map(|dim| (if dim < 0 { dim + rank as i64 } else { dim }) as usize);
        let (dim, batch) = (position("dim", extents.len())?, position("batch_dims", indices.len())?);
        let valid = batch <= dim && dim < extents.len() && indices.starts_with(&extents[..batch]);
        if !valid || [&extents[..dim], &indices[batch..], &extents[dim + 1..]].concat() != domain {
            return Err(op.error("its dimensions do not suit its operands and result"));
        }
        let numbers = DimensionNumbers {
            window: (batch..dim).chain(dim + indices.len() - batch..domain.len()).collect(),
            collapsed: vec![dim],
            operand_batching: (0..batch).collect(),
            index_batching: (0..batch).collect(),
            started: vec![dim],
            index_vector: indices.len(),
        };
        Ok(self.gather_by(&numbers, x, domain))
    }

    fn gather_by(&mut self, numbers: &DimensionNumbers, x: &[Parts], domain: &[i64]) -> Vec<Value> {
        let (offsets, starts) = self.windows_at(numbers, x[0][0], x[1][0], domain);
        let addressing = self.addressing(offsets, &starts, domain, &numbers.window);
        self.read(&x[0], &addressing, domain)
    }

    pub fn dynamic_slice(&mut self, x: &[Parts], sizes: &[i64]) -> Vec<Value> {
        let addressing = self.window_at(x[0][0], &flatten(&x[1..]), sizes);
        self.read(&x[0], &addressing, sizes)
    }

    pub fn dynamic_update_slice(&mut self, x: &[Parts]) -> Vec<Value> {
        let sizes = self.graph.dims(x[1][0]).to_vec();
        if sizes.contains(&0) {
            return x[0].to_vec();
        } else if sizes == self.graph.dims(x[0][0]) {
            return x[1].to_vec();
        }
        let addressing = self.window_at(x[0][0], &flatten(&x[2..]), &sizes);
        let mask = self.graph.splat(Scalar::bool(true), &sizes);
        let write = |(&target, &update)| self.write(&[target], &[update], mask, &addressing, None, true)[0];
        x[0].iter().zip(&x[1]).map(write).collect()
    }

    /// As in XLA, a window that is partly out of bounds is dropped whole.
    pub fn scatter(&mut self, op: Op, x: &[Parts]) -> Result<Vec<Value>> {
        let count = x.len() / 2;
        let targets = self.promote(op, x, 0..count)?;
        let updates = self.promote(op, x, count + 1..x.len())?;
        if self.is_empty(updates[0]) {
            return Ok(targets);
        }
        let mut numbers = DimensionNumbers::read(op, SCATTER)?;
        let (indices, combiner) = (x[count][0], self.scalar_fn(op, op.region(0))?);
        let alike = separate(&combiner).filter(|own| count == 1 && own.len() == 2 && own[0] == own[1]);
        // Stacking may copy the target, which a few updates would not repay.
        let [size, updated] = [targets[0], updates[0]].map(|part| self.graph.ty(part).elements());
        let Some(mut own) = alike.filter(|_| (1..=updated.saturating_mul(2)).contains(&size)) else {
            return self.scatter_parts(op, &numbers, [&targets, &updates], indices, combiner);
        };
        // The parts of a complex sum are a further dimension of the window, and so stay side by side in memory.
        numbers.window.push(self.graph.ty(updates[0]).rank());
        let [target, update] = [targets, updates].map(|parts| self.stack(&parts));
        let stacked = self.scatter_parts(op, &numbers, [&[target], &[update]], indices, own.remove(0))?;
        Ok(self.unstack(stacked[0]).to_vec())
    }

    fn scatter_parts(
        &mut self,
        op: Op,
        numbers: &DimensionNumbers,
        [targets, updates]: [&[Value]; 2],
        indices: Value,
        combiner: ScalarFn,
    ) -> Result<Vec<Value>> {
        let domain = self.graph.dims(updates[0]).to_vec();
        let (offsets, starts) = self.windows_at(numbers, targets[0], indices, &domain);
        let addressing = self.addressing(offsets, &starts, &domain, &numbers.window);
        let mask = self.in_bounds(&starts, &domain, &numbers.window);

        let index_dims = self.graph.dims(indices).iter().enumerate();
        let mut repeated =
            index_dims.filter(|(dim, _)| *dim != numbers.index_vector && !numbers.index_batching.contains(dim));
        let unique = op.flag("unique_indices")? || repeated.all(|(_, &extent)| extent == 1);

        let replaces = combiner.results.iter().copied().eq(targets.len() as u32..2 * targets.len() as u32);
        let combiners: Vec<_> = match separate(&combiner) {
            Some(own) => own.into_iter().map(Some).collect(),
            None if replaces && (unique || targets.len() == 1) => vec![None; targets.len()],
            // Where updates collide, all the parts of an element must come from the same one.
            None => {
                return Ok(self.write(targets, updates, mask, &addressing, (!replaces).then_some(combiner), unique));
            }
        };
        let write = |(part, combiner): (usize, _)| {
            self.write(&targets[part..=part], &updates[part..=part], mask, &addressing, combiner, unique)[0]
        };
        Ok(combiners.into_iter().enumerate().map(write).collect())
    }

    /// The offset within the operand of each point of the domain from its window's start, and the starts.
    fn windows_at(
        &mut self,
        numbers: &DimensionNumbers,
        operand: Value,
        indices: Value,
        domain: &[i64],
    ) -> (Vec<Expr>, Vec<Start>) {
        let extents = self.graph.dims(operand).to_vec();
        let axes = axes_of(domain);
        let batch = other_dimensions(domain.len(), &numbers.window);
        let (mut offsets, mut sizes) = (vec![Expr::default(); extents.len()], vec![1; extents.len()]);
        let spanned = other_dimensions(extents.len(), &[&numbers.collapsed[..], &numbers.operand_batching].concat());
        for (&dim, &along) in spanned.iter().zip(&numbers.window) {
            (offsets[dim], sizes[dim]) = (axes[along].clone(), domain[along]);
        }
        for (&dim, &paired) in numbers.operand_batching.iter().zip(&numbers.index_batching) {
            offsets[dim] = axes[batch[paired - usize::from(paired > numbers.index_vector)]].clone();
        }

        let batch_dims: Vec<_> = batch.iter().map(|&dim| domain[dim]).collect();
        let start = |(entry, &dim): (i64, &usize)| {
            let mut coords = axes_of(&batch_dims);
            if numbers.index_vector < self.graph.ty(indices).rank() {
                coords.insert(numbers.index_vector, entry.into());
            }
            Start { dim, index: self.graph.view(indices, coords, &batch_dims), limit: extents[dim] - sizes[dim] }
        };
        (offsets, (0..).zip(&numbers.started).map(start).collect())
    }

    /// One window of `sizes` that starts at the scalars `indices`.
    fn window_at(&mut self, operand: Value, indices: &[Value], sizes: &[i64]) -> Addressing {
        let extents = self.graph.dims(operand);
        let start = |(dim, &index)| Start { dim, index, limit: extents[dim] - sizes[dim] };
        let starts: Vec<_> = indices.iter().enumerate().map(start).collect();
        self.addressing(axes_of(sizes), &starts, sizes, &Vec::from_iter(0..sizes.len()))
    }

    fn addressing(&mut self, mut coords: Vec<Expr>, starts: &[Start], domain: &[i64], window: &[usize]) -> Addressing {
        let batch = other_dimensions(domain.len(), window);
        let mut symbols = Vec::new();
        for start in starts.iter().filter(|start| start.limit > 0) {
            let offset = match self.graph.definition(start.index).op {
                GraphOp::Splat(known) => (known.to_int().clamp(0, start.limit.into()) as i64).into(),
                _ => {
                    symbols.push(self.graph.broadcast(start.index, domain, &batch));
                    Expr::symbol(symbols.len() as u32 - 1, 0, start.limit)
                }
            };
            coords[start.dim] = coords[start.dim].clone() + offset;
        }
        Addressing { map: IndexMap::new(coords), symbols }
    }

    fn in_bounds(&mut self, starts: &[Start], domain: &[i64], window: &[usize]) -> Value {
        let mut conditions = Vec::new();
        for &Start { index, limit, .. } in starts {
            // A bound that the index type cannot pass needs no test, and would not fit that type.
            let (least, greatest) = self.graph.dtype(index).integer_range();
            for (needed, how, bound) in
                [(least < 0, Comparison::Ge, 0), (greatest > limit.into(), Comparison::Le, limit)]
            {
                if needed {
                    let bound = self.int_like(bound.into(), index);
                    conditions.push(self.graph.map(ScalarOp::Compare(how), &[index, bound]));
                }
            }
        }
        match conditions.into_iter().reduce(|all, next| self.graph.map(ScalarOp::And, &[all, next])) {
            Some(all) => self.graph.broadcast(all, domain, &other_dimensions(domain.len(), window)),
            None => self.graph.splat(Scalar::bool(true), domain),
        }
    }

    fn read(&mut self, operand: &[Value], addressing: &Addressing, domain: &[i64]) -> Vec<Value> {
        self.each(operand, |graph, part| {
            let ty = TensorType::new(graph.dtype(part), domain);
            if graph.ty(part).elements() == 0 {
                return graph.splat(Scalar::zero(ty.dtype), domain);
            }
            graph.push(GraphOp::View(addressing.map.clone()), &[&[part], &addressing.symbols[..]].concat(), ty)
        })
    }

    fn write(
        &mut self,
        targets: &[Value],
        updates: &[Value],
        mask: Value,
        addressing: &Addressing,
        combiner: Option<ScalarFn>,
        unique: bool,
    ) -> Vec<Value> {
        let scatter = Scatter { map: addressing.map.clone(), combiner: combiner.map(Arc::new), unique };
        let operands = [targets, updates, &[mask], &addressing.symbols].concat();
        self.graph.add(GraphOp::Scatter(Arc::new(scatter)), &operands, self.graph.types(targets)).to_vec()
    }
}
