//! One nest for each stored value, holding all that is recomputed for it.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::Target;
use xlac_ir::graph::{Dot, Graph, Node, NodeId, Op, Origin, Value};
use xlac_ir::index::{Coords, Expr, Guard, linearize};
use xlac_ir::kernel::{self, Form, Nest, Span, Store};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarOp};

use super::lower::{Lowered, Lowerer, accumulator};
use super::roots::{MOST_GUARDED_PARTS, Role, Roots, opaque_inputs, role};
use super::{Task, Work, buffer_of, value_in};
use crate::dag::Footprint;
use crate::strides::storage;

const LONG_RUN_BYTES: i64 = 256;

pub struct Stage {
    pub task: Task,
    /// It writes no element twice, so it may share a nest with others.
    pub fusible: bool,
    /// Other stages write the rest of its value.
    pub is_part: bool,
}

impl Stage {
    fn whole(task: Task, fusible: bool) -> Self {
        Self { task, fusible, is_part: false }
    }
}

pub fn task(nest: Nest, origins: Vec<Origin>) -> Task {
    let distinct = |mut values: Vec<Value>| {
        values.sort_unstable();
        values.dedup();
        values
    };
    let reads = distinct(nest.loads().map(|(buffer, _)| value_in(buffer)).collect());
    let writes = distinct(nest.all_stores().flat_map(|store| &store.buffers).copied().map(value_in).collect());
    Task { work: Work::Nests(vec![nest]), footprint: Footprint { reads, writes, ..Footprint::default() }, origins }
}

pub fn lower(graph: &Graph, target: &Target, roots: &Roots, mut lane_loops: FxHashMap<NodeId, Task>) -> Vec<Stage> {
    let (rounded, is_loaded) = (Rc::<[bool]>::from(&roots.rounded[..]), |value: Value| roots.loaded[value.index()]);
    let mut stages = Vec::new();
    for (id, node) in graph.nodes().iter().enumerate() {
        let id = NodeId::new(id);
        let start = || Stager {
            graph,
            node,
            lowerer: Lowerer::new(graph, rounded.clone(), &is_loaded, usize::MAX),
            extents: Vec::new(),
        };

        let lowered = match (role(graph, node, target), &node.op) {
            (Role::Source, _) => continue,
            (Role::Opaque, _) => {
                Ok(vec![Stage::whole(lane_loops.remove(&id).unwrap_or_else(|| call(graph, id, target)), false)])
            }
            _ if !roots.stored[node.results[0].index()] || graph.ty(node.results[0]).elements() == 0 => continue,
            (Role::Anchor, _) => start().anchor().map(|stage| vec![stage]),
            (_, Op::Concatenate(dim)) if is_written_in_parts(graph, node, *dim, target) => {
                let count = node.operands.len();
                let together = if are_interleaved(graph, node, *dim) { count } else { 1 };
                (0..count).step_by(together).map(|first| start().parts(*dim, first..first + together)).collect()
            }
            _ => start().map().map(|stage| vec![stage]),
        };
        stages.extend(lowered.expect("only the bodies of loops fail to lower"));
    }
    stages
}

/// Guarding every load costs less than more launches only when there is little to move.
fn is_written_in_parts(graph: &Graph, node: &Node, dim: usize, target: &Target) -> bool {
    let ty = graph.ty(node.results[0]);
    let is_unrolled = ty.dims[dim] <= super::axes::UNROLLED_AXIS;
    let repeats = if are_interleaved(graph, node, dim) { node.operands.len() as i64 } else { 1 };
    node.operands.len() > MOST_GUARDED_PARTS
        || !is_unrolled && ty.bytes() > i64::from(target.launch_ns * target.bytes_per_ns) / repeats
}

/// Whether parts of one shape take turns in memory so often that each, if written alone, would leave lines half done.
fn are_interleaved(graph: &Graph, node: &Node, dim: usize) -> bool {
    let first = graph.ty(node.operands[0]);
    let run_bytes = first.dims[dim..].iter().product::<i64>() * first.dtype.bytes();
    run_bytes < LONG_RUN_BYTES && node.operands.iter().all(|&part| graph.ty(part) == first)
}

fn call(graph: &Graph, id: NodeId, target: &Target) -> Task {
    let node = graph.node(id);
    let mut reads = opaque_inputs(graph, node, target);
    let in_place: Vec<(usize, usize)> = match &node.op {
        Op::While(_) => (0..node.results.len()).map(|slot| (slot, slot)).collect(),
        Op::External(call) => call.in_place.clone(),
        _ => Vec::new(),
    };
    let updates = in_place.iter().map(|&(result, operand)| (node.results[result], reads[operand])).collect();
    let mut only_read = vec![true; reads.len()];
    in_place.iter().for_each(|&(_, operand)| only_read[operand] = false);
    let mut only_read = only_read.into_iter();
    reads.retain(|_| only_read.next() == Some(true));
    let footprint = Footprint { reads, writes: node.results.to_vec(), updates, has_effects: node.op.has_effects() };
    Task { work: Work::Node(id), footprint, origins: vec![node.origin] }
}

struct Stager<'a> {
    graph: &'a Graph,
    node: &'a Node,
    lowerer: Lowerer<'a>,
    extents: Vec<i64>,
}

const TOP: super::lower::Frame = Lowerer::TOP;

impl Stager<'_> {
    /// A new axis for each extent above 1.
    fn axes(&mut self, extents: impl IntoIterator<Item = i64>) -> Coords {
        let axis = |extent| {
            let axis = Expr::axis(self.extents.len() as u32, extent);
            self.extents.extend((extent > 1).then_some(extent));
            axis
        };
        extents.into_iter().map(axis).collect()
    }

    /// Axes for the dimensions of `value`, those in `inner` last. Also gives the number of outer axes.
    fn rows(&mut self, value: Value, inner: &[usize]) -> (Coords, usize) {
        let dims = self.graph.dims(value);
        let mut coords = self.axes((0..dims.len()).filter(|dim| !inner.contains(dim)).map(|dim| dims[dim]));
        let outer = self.extents.len();
        for (&dim, axis) in inner.iter().zip(self.axes(inner.iter().map(|&dim| dims[dim]))) {
            coords.insert(dim, axis);
        }
        (coords, outer)
    }

    fn finish(self, form: Form, outer: usize, stores: Vec<Store>) -> Task {
        let mut origins: Vec<_> = self.lowerer.visited.iter().map(|&id| self.graph.node(id).origin).collect();
        origins.push(self.node.origin);
        let form = if outer == self.extents.len() { Form::Map } else { form };
        task(Nest { extents: self.extents, outer, form, nodes: self.lowerer.builder.finish(), stores }, origins)
    }

    fn store(&mut self, result: Value, coords: &[Expr], element: kernel::NodeId) -> Store {
        let element = self.lowerer.builder.convert(element, self.graph.dtype(result));
        Store::new(buffer_of(result), linearize(coords, self.graph.dims(result)), element)
    }

    fn map(mut self) -> Lowered<Stage> {
        let results = &self.node.results;
        let (coords, outer) = self.rows(results[0], &[]);
        let (point, mut stores) = (self.lowerer.point(coords.clone()), Vec::new());
        for &result in results {
            let element = self.lowerer.compute(TOP, result, point)?;
            stores.push(self.store(result, &coords, element));
        }
        Ok(Stage::whole(self.finish(Form::Map, outer, stores), true))
    }

    /// Some parts of a concatenation, which have one shape.
    fn parts(mut self, dim: usize, numbers: Range<usize>) -> Lowered<Stage> {
        let (graph, parts) = (self.graph, &self.node.operands);
        let (mut coords, outer) = self.rows(parts[numbers.start], &[]);
        let (point, mut stores) = (self.lowerer.point(coords.clone()), Vec::new());
        let before: i64 = parts[..numbers.start].iter().map(|&part| graph.dims(part)[dim]).sum();
        coords[dim] = coords[dim].clone() + before;
        for &part in &parts[numbers] {
            let element = self.lowerer.value(TOP, part, point)?;
            stores.push(self.store(self.node.results[0], &coords, element));
            coords[dim] = coords[dim].clone() + graph.dims(part)[dim];
        }
        Ok(Stage { task: self.finish(Form::Map, outer, stores), fusible: true, is_part: true })
    }

    fn anchor(mut self) -> Lowered<Stage> {
        let (node, count) = (self.node, self.node.results.len());
        let inner = match &node.op {
            Op::Dot(dot) => return self.product(dot),
            Op::Scatter(_) => return self.scatter(),

            Op::Reduce { dims, .. } => &dims[..],
            Op::Scan { dim, .. } | Op::Sort { dim, .. } => std::slice::from_ref(dim),
            _ => return Err("the operation has no nest"),
        };
        let (mut coords, outer) = self.rows(node.operands[0], inner);
        let (point, scalar) = (self.lowerer.point(coords.clone()), self.lowerer.point(Vec::new()));
        let mut guard = Guard::default();
        let (form, op, dtypes) = match &node.op {
            Op::Reduce { combiner, .. } | Op::Scan { combiner, .. } => {
                let combiner = accumulator(combiner);
                let dtypes = combiner.parameters.clone();
                let inputs = self.lowerer.combiner_arguments(TOP, &combiner, &node.operands[..count], point)?;
                let inits = self.lowerer.combiner_arguments(TOP, &combiner, &node.operands[count..], scalar)?;
                if let Op::Scan { reverse, .. } = node.op {
                    (Form::Scan, kernel::Op::Scan { reverse, combiner, inputs, inits }, dtypes)
                } else {
                    inner.iter().rev().for_each(|&dim| drop(coords.remove(dim)));
                    (Form::Reduce, kernel::Op::Reduce { span: Span::Row, combiner, inputs, inits }, dtypes)
                }
            }
            Op::Sort { dim, order, keep } => {
                guard = Guard::within(&coords[*dim], *keep);
                let inputs = node
                    .operands
                    .iter()
                    .map(|&operand| self.lowerer.exact(TOP, operand, point))
                    .collect::<Lowered<_>>()?;
                let dtypes = node.operands.iter().map(|&operand| self.graph.dtype(operand)).collect();
                (Form::Sort, kernel::Op::Sort { order: order.clone(), keep: *keep, inputs }, dtypes)
            }
            _ => return Err("the operation has no nest"),
        };
        let whole = self.lowerer.builder.push(op, dtypes[0]);
        let mut stores = Vec::new();
        for ((number, &result), dtype) in (0..).zip(&node.results).zip(dtypes) {
            let element = self.lowerer.builder.push(kernel::Op::Result(whole, number), dtype);
            stores.push(Store { guard: guard.clone(), ..self.store(result, &coords, element) });
        }
        Ok(Stage::whole(self.finish(form, outer, stores), form == Form::Reduce))
    }

    fn product(mut self, dot: &Dot) -> Lowered<Stage> {
        let (graph, operands, result) = (self.graph, &self.node.operands, self.node.results[0]);
        let (coords, outer) = self.rows(result, &[]);
        let depth = self.axes(dot.contracting.iter().map(|pair| graph.dims(operands[0])[pair.0]));
        let dtype = graph.dtype(result).arithmetic();
        let (batch, mut free) = coords.split_at(dot.batch.len());
        let mut factors = Vec::new();
        for (side, &operand) in operands.iter().enumerate() {
            let mut there = vec![Expr::default(); graph.ty(operand).rank()];
            let paired = dot.batch.iter().zip(batch).chain(dot.contracting.iter().zip(&depth));
            paired.for_each(|(pair, axis)| there[[pair.0, pair.1][side]] = axis.clone());
            for dim in dot.free_dims(side, there.len()) {
                (there[dim], free) = (free[0].clone(), &free[1..]);
            }
            let point = self.lowerer.point(there);
            let element = self.lowerer.exact(TOP, operand, point)?;
            factors.push(self.lowerer.builder.convert(element, dtype));
        }
        let builder = &mut self.lowerer.builder;
        let (inputs, inits) =
            (vec![builder.map(ScalarOp::Mul, &factors, dtype)], vec![builder.constant(Scalar::zero(dtype))]);
        let combiner = Arc::new(ScalarFn::binary(ScalarOp::Add, dtype));
        let sum = builder.push(kernel::Op::Reduce { span: Span::Row, combiner, inputs, inits }, dtype);
        let sum = builder.push(kernel::Op::Result(sum, 0), dtype);
        let store = self.store(result, &coords, sum);
        Ok(Stage::whole(self.finish(Form::Contraction { exact: dot.exact }, outer, vec![store]), true))
    }

    fn scatter(mut self) -> Lowered<Stage> {
        let (graph, node) = (self.graph, self.node);
        let (coords, outer) = self.rows(node.operands[node.results.len()], &[]);
        let point = self.lowerer.point(coords);
        let store = self.lowerer.scatter(TOP, node, node.results.iter().copied().map(buffer_of).collect(), point)?;
        let mut task = self.finish(Form::Map, outer, vec![store]);
        let targets = node.operands.iter().map(|&target| storage(graph, target));
        task.footprint.updates = node.results.iter().copied().zip(targets).collect();
        let fusible = matches!(&node.op, Op::Scatter(scatter) if scatter.unique && scatter.combiner.is_none());
        Ok(Stage::whole(task, fusible && node.results.len() == 1))
    }
}
