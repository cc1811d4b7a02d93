//! Replaces the dots and sums that use scores.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Dot, Graph, Node, Op, Value};
use xlac_ir::index::{Coords, Expr, axes_of, linearize};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, TensorType};

use super::Finder;
use super::assemble::{Space, Wanted};
use super::lift::{Frame, WIDEST};
use super::softmax::Proportional;
use super::terms::{Id, Multiplier, Side, Term};

/// A dot of weights and values.
struct WeightedSum<'g> {
    node: &'g Node,
    weights: Value,
    frame: Frame,
    wanted: Wanted,
    /// The batch axes that the dot sums over too.
    summed: Vec<usize>,
    /// For the other axes but the column, and then the values' width: the coordinate in the dot's result.
    coords: Coords,
    /// The views that alone use the dot, and last a conversion to a narrower float, which the attention takes over.
    narrowing: Vec<&'g Node>,
}

/// The results of a forward pass.
#[derive(Clone, Copy)]
struct Forward {
    output: Value,
    /// For each row.
    sums: Value,
}

/// By their extents, score, weight and values.
type Forwards = FxHashMap<(Vec<i64>, Id, Id, Side), Forward>;

/// For each value, the node that uses it, if it has just one use.
fn only_users(graph: &Graph) -> Vec<Option<&Node>> {
    let (counts, mut users) = (graph.use_counts(), vec![None; graph.value_count()]);
    for node in graph.nodes() {
        node.operands
            .iter()
            .filter(|value| counts[value.index()] == 1)
            .for_each(|value| users[value.index()] = Some(node));
    }
    users
}

fn narrowing<'g>(graph: &Graph, users: &[Option<&'g Node>], mut value: Value) -> Option<Vec<&'g Node>> {
    let mut chain = Vec::new();
    loop {
        let user = users[value.index()].filter(|user| user.operands.len() == 1)?;
        chain.push(user);
        value = *user.results.first()?;
        match user.op {
            Op::View(_) => {}
            Op::Map(ScalarOp::Convert) if matches!(graph.dtype(value), DType::BF16 | DType::F16) => return Some(chain),
            _ => return None,
        }
    }
}

impl Finder<'_> {
    pub fn replace_uses(&mut self, graph: &Graph) {
        let (users, lineages) = (only_users(graph), self.lineages);
        let (mut dots, mut sums) = (Vec::new(), Vec::new());
        for node in graph.nodes() {
            self.graph.origin = Some(node.origin);
            let weights = node.operands.iter().position(|operand| lineages[operand.index()].from_exponential);
            match (&node.op, weights) {
                (Op::Dot(dot), Some(side)) => dots.extend(self.weighted_sum(node, dot, side, &users)),
                (Op::Reduce { .. }, Some(0)) => sums.extend(self.row_sum(node.results[0]).map(|sum| (node, sum))),
                _ => {}
            }
        }
        let mut forwards = Forwards::default();
        dots.retain(|dot| self.replace_forward(dot, &mut forwards).is_none());
        let exchange = |(node, (frame, found))| self.replace_row_sum(node, &frame, found, &mut forwards);
        let exchanged: Vec<Value> = sums.into_iter().filter_map(exchange).collect();
        // Those sums no longer see their dot rounded. Neither may the terms that they are to cancel.
        dots.iter_mut().for_each(|dot| dot.wanted.weight = self.terms.unrounded(dot.wanted.weight, &exchanged));
        self.replace_backward(dots, &exchanged, &graph.use_counts());
    }

    fn weighted_sum<'g>(
        &mut self,
        node: &'g Node,
        dot: &Dot,
        side: usize,
        users: &[Option<&'g Node>],
    ) -> Option<WeightedSum<'g>> {
        let (operands, result) = ([node.operands[side], node.operands[1 - side]], node.results[0]);
        let dims = operands.map(|operand| self.graph.ty(operand).dims.clone());
        let oriented = |pair: &(usize, usize)| if side == 0 { *pair } else { (pair.1, pair.0) };
        let free = [dot.free_dims(side, dims[0].len()), dot.free_dims(1 - side, dims[1].len())];
        let column = dot.contracting.iter().map(|pair| oriented(pair).0).max_by_key(|&dim| dims[0][dim])?;
        let &[width] = &free[1].iter().copied().filter(|&dim| dims[1][dim] > 1).collect::<Vec<_>>()[..] else {
            return None;
        };
        let (frame, weight) = self.read(operands[0], column, &free[0])?;

        let dtype = self.graph.dtype(self.score_sides(&[weight])?[0].value);
        let rounds = if dtype == DType::F32 { self.target.has_mma() } else { dtype != self.graph.dtype(operands[0]) };
        if rounds && !self.may_round(dot)
            || [operands[0], result].iter().any(|&value| self.graph.dtype(value).arithmetic() != DType::F32)
        {
            return None;
        }
        let mut within = vec![Expr::default(); dims[1].len()];
        dot.batch
            .iter()
            .chain(&dot.contracting)
            .map(oriented)
            .for_each(|(own, other)| within[other] = frame.coords[own].clone());
        let values = self.side(&frame, operands[1], within, width, dtype)?;

        // The result has the batch, then the left operand's free dimensions, then the right's.
        let axis_of = |dim: usize| frame.coords[dim].as_axis().map(|axis| axis as usize);
        let mut parts: [Vec<_>; 2] = [
            free[0].iter().map(|&dim| axis_of(dim)).collect(),
            free[1].iter().map(|&dim| (dim == width).then_some(frame.column())).collect(),
        ];
        parts.swap(0, side);
        let axes = dot.batch.iter().map(|pair| axis_of(oriented(pair).0)).chain(parts.into_iter().flatten());
        let mut coords = vec![None; frame.extents.len()];
        for (axis, coordinate) in axes.zip(axes_of(self.graph.dims(result))) {
            axis.into_iter().for_each(|axis| coords[axis] = Some(coordinate.clone()));
        }
        let summed: Vec<usize> = (0..coords.len()).filter(|&axis| coords[axis].is_none()).collect();
        let whole = summed.is_empty() && self.graph.dtype(result) == DType::F32;
        let narrowing = narrowing(&self.graph, users, result).filter(|_| whole).unwrap_or_default();
        let stored =
            if summed.is_empty() { self.graph.dtype(narrowing.last().unwrap_or(&node).results[0]) } else { DType::F32 };
        // A kernel rounds the weights itself, or has no need to.
        let bare = self.terms.unconverted(weight);
        let wanted =
            Wanted { weight: if self.terms.dtype(bare) == DType::F32 { bare } else { weight }, values, dtype: stored };
        Some(WeightedSum {
            node,
            weights: operands[0],
            frame,
            wanted,
            summed,
            coords: coords.into_iter().flatten().collect(),
            narrowing,
        })
    }

    /// Reads a sum that is proportional to exponentials, and records it if it is of nothing more.
    fn row_sum(&mut self, sum: Value) -> Option<(Frame, Proportional)> {
        let (input, column) = self.as_reduction(sum, ScalarOp::Add)?;
        let mut dims = self.graph.ty(input).dims.clone();
        let (frame, id) =
            self.read(input, column, &(0..dims.len()).filter(|&dim| dim != column).collect::<Vec<_>>())?;
        let found = self.proportional(&frame, id)?;
        if !found.factors.is_empty() {
            return Some((frame, found));
        }
        let mut coords = frame.coords;
        (coords[column], dims[column]) = (0.into(), 1);
        if linearize(&coords, &dims) == found.exponential.position {
            self.sums.push((sum, found.exponential.maximum));
        }
        None
    }

    /// The softmax's weights times the factors of `found`, summed with `values`. Equal ones are computed once.
    fn forward(
        &mut self,
        frame: &Frame,
        found: &Proportional,
        values: &Side,
        dtype: DType,
        forwards: &mut Forwards,
    ) -> Option<Forward> {
        let exponential = &found.exponential;
        if found.factors.iter().any(|factor| self.terms.has_product(factor.id())) {
            return None;
        }
        let probability = self.terms.push(Term::Probability, DType::F32);
        let weight = self.terms.multiplied(probability, &found.factors);
        let key = (frame.extents.clone(), exponential.score, weight, values.clone());
        if let Some(&known) = forwards.get(&key) {
            return Some(known);
        }
        let wanted = Wanted { weight, values: values.clone(), dtype };
        let [output, maxima, sums] = self.assemble(frame, &[wanted], Some((exponential, found.gated)))?[..] else {
            return None;
        };
        let summing = self.sums.iter().filter(|sum| sum.1 == exponential.maximum).map(|sum| (sum.0, sums));
        for (old, new) in summing.chain([(exponential.maximum, maxima)]).collect::<Vec<_>>() {
            if let Entry::Vacant(place) = self.statistics.entry(old) {
                place.insert(new);
                self.replace(old, new);
            }
        }
        let forward =
            Forward { output, sums: self.gathered(sums, &exponential.position, &frame.extents[..frame.column()]) };
        forwards.insert(key, forward);
        Some(forward)
    }

    /// `new` has the same elements in the same order, perhaps more precisely.
    pub fn replace(&mut self, old: Value, new: Value) {
        let TensorType { dtype, dims } = self.graph.ty(old).clone();
        let new = self.graph.convert(new, dtype);
        let new = self.graph.reshape(new, &dims);
        self.replacements.insert(old, new);
    }

    fn replace_forward(&mut self, dot: &WeightedSum, forwards: &mut Forwards) -> Option<()> {
        self.graph.origin = Some(dot.node.origin);
        let mut found = self.proportional(&dot.frame, dot.wanted.weight)?;
        let divides = self.take_division(&found.exponential, &mut found.factors).is_some();
        let dtype = if divides { dot.wanted.dtype } else { DType::F32 };
        let Forward { mut output, sums } = self.forward(&dot.frame, &found, &dot.wanted.values, dtype, forwards)?;
        if !divides {
            let dims = self.graph.ty(output).dims.clone();
            let sums = self.graph.broadcast(sums, &dims, &(0..dot.frame.column()).collect::<Vec<_>>());
            let wide = self.graph.convert(output, DType::F32);
            output = self.graph.map(ScalarOp::Mul, &[wide, sums]);
        }
        self.replace_dot(dot, output);
        Some(())
    }

    fn replace_dot(&mut self, dot: &WeightedSum, mut output: Value) {
        if !dot.summed.is_empty() {
            let wide = self.graph.convert(output, DType::F32);
            output = self.graph.fold(ScalarOp::Add, wide, &dot.summed);
        }
        let mut old = dot.node.results[0];
        output = self.graph.view(output, dot.coords.clone(), &self.graph.ty(old).dims.clone());
        for user in &dot.narrowing {
            old = user.results[0];
            if let Op::View(map) = &user.op {
                output = self.graph.view(output, map.coords.clone(), &self.graph.ty(old).dims.clone());
            }
        }
        self.replace(old, output);
    }

    /// The sum along a row of `weight * dot(a, value)` is `dot(a, sum of weight * value)`. Gives the first dot.
    fn replace_row_sum(
        &mut self,
        node: &Node,
        frame: &Frame,
        mut found: Proportional,
        forwards: &mut Forwards,
    ) -> Option<Value> {
        self.graph.origin = Some(node.origin);
        let (place, dot, [rows, values]) =
            found.factors.iter().enumerate().find_map(|(place, factor)| match self.terms.get(factor.id()) {
                Term::Product(dot, sides) => {
                    self.absorbed.push(*dot);
                    Some((place, *dot, sides.clone()))
                }
                _ => None,
            })?;
        found.factors.remove(place);
        let divides = self.take_division(&found.exponential, &mut found.factors).is_some();
        let is_of_row = |factor: &mut Multiplier| matches!(self.terms.axes(factor.id()) >> frame.row(), 1);
        let outer: Vec<Multiplier> = found.factors.extract_if(.., is_of_row).collect();
        let Forward { output, sums } =
            self.forward(frame, &found, &values, self.graph.dtype(values.value), forwards)?;

        let vectors = [self.rows_of(frame, &rows), output].map(|vectors| self.graph.convert(vectors, DType::F32));
        let products = self.graph.map(ScalarOp::Mul, &vectors);
        let mut total = self.graph.fold(ScalarOp::Add, products, &[frame.column()]);
        if !divides {
            total = self.graph.map(ScalarOp::Mul, &[total, sums]);
        }
        let space = Space::new(frame, (1 << frame.column()) - 1);
        let total = self.terms.push(Term::Load(total, linearize(&space.outward, &space.dims)), DType::F32);
        let total = self.terms.multiplied(total, &outer);
        let total = self.tensor(&space, total);

        let mut order: Vec<usize> = frame.coords.iter().filter_map(|at| Some(at.as_axis()? as usize)).collect();
        order.retain(|&axis| axis != frame.column());
        let total = self.graph.transpose(total, &order);
        self.replace(node.results[0], total);
        Some(dot)
    }

    /// Dots that recompute the same scores in the same direction share one attention, as far as registers allow.
    fn replace_backward(&mut self, dots: Vec<WeightedSum>, exchanged: &[Value], uses: &[u32]) {
        let (mut groups, mut open) = (Vec::<Vec<WeightedSum>>::new(), FxHashMap::default());
        for dot in dots {
            let exponentials =
                self.terms.reachable(&[dot.wanted.weight]).into_iter().filter_map(|id| self.shifted_exponential(id));
            let Some(found) = exponentials.into_iter().find(|found| self.statistics.contains_key(&found.maximum))
            else {
                continue;
            };
            let number = open.entry((dot.frame.extents.clone(), found.score)).or_insert(groups.len());
            let width = |group: &[WeightedSum]| group.iter().map(|dot| dot.wanted.values.width).sum::<i64>();
            match groups.get_mut(*number) {
                Some(group) if group.len() == 1 && width(group) + dot.wanted.values.width <= WIDEST => group.push(dot),
                _ => {
                    *number = groups.len();
                    groups.push(vec![dot]);
                }
            }
        }
        for group in groups {
            self.graph.origin = Some(group[0].node.origin);
            let wanted: Vec<Wanted> = group.iter().map(|dot| dot.wanted.clone()).collect();
            for (dot, output) in group.iter().zip(self.assemble(&group[0].frame, &wanted, None).unwrap_or_default()) {
                self.replace_dot(dot, output);
                self.recompute_gradients(&dot.frame, dot.weights, exchanged, uses);
            }
        }
    }
}
