//! Grows each seed into the longest run of row-wise nodes, and makes that run a region.

use std::sync::Arc;

use xlac_ir::graph::{Graph, NodeId, Op, Parallel, Value, Values};
use xlac_ir::index::axes_of;
use xlac_ir::scalar::Scalar;

use super::axes::{Axis, Frame};
use super::choose::{Choice, Chooser};
use super::cost::Profile;
use super::tile::{Slice, Tiler, Tiling, is_free};
use crate::rewrite::{copy_node, replay, with_parameters};

/// A kernel has room for 512 pointers. This leaves some for the constants that later passes make.
const MAX_ARGUMENTS: usize = 400;

/// `choices` has one for each node.
pub fn form(chooser: &Chooser, choices: &[Choice]) -> Graph {
    let (frame, graph) = (chooser.frame, chooser.frame.graph);
    let (out, parameters) = with_parameters(graph.types(graph.parameters()));
    let mut copies = vec![None; graph.value_count()];
    graph.parameters().iter().zip(parameters).for_each(|(old, new)| copies[old.index()] = Some(new));
    Former { chooser, frame, choices, out, copies, run: Run::default() }.form()
}

fn constants_in(graph: &Graph) -> usize {
    let within = |op: &Op| op.subgraphs().into_iter().map(constants_in).sum::<usize>();
    graph.nodes().iter().map(|node| usize::from(matches!(node.op, Op::Constant(_))) + within(&node.op)).sum()
}

/// The nodes that are waiting to become a region, in order and with the views of their results.
#[derive(Default)]
struct Run {
    axis: Option<Axis>,
    nodes: Vec<NodeId>,
}

struct Former<'a> {
    chooser: &'a Chooser<'a>,
    frame: &'a Frame<'a>,
    choices: &'a [Choice],
    out: Graph,
    /// What each value has become, unless it is waiting in the run.
    copies: Vec<Option<Value>>,
    run: Run,
}

impl Former<'_> {
    fn form(mut self) -> Graph {
        let (graph, chooser) = (self.frame.graph, self.chooser);
        let mut kinds: Vec<_> =
            self.choices.iter().filter_map(Choice::seed).filter(|seed| seed.axis.is_some()).collect();
        kinds.dedup_by_key(|seed| seed.axis);
        let nodes = (0..).map(NodeId::new).zip(graph.nodes());
        for (id, node) in nodes.filter(|(_, node)| !matches!(node.op, Op::Parameter(_))) {
            let is_ready = node.operands.iter().all(|operand| self.copies[operand.index()].is_some());
            let joined = || kinds.iter().copied().find(|&seed| chooser.joins(id, seed));
            if is_free(graph, node) && !is_ready && chooser.is_row_wise(id, self.run.axis) {
                self.run.nodes.push(id);
            } else if let Some(seed) = self.choices[id.index()].seed().or_else(joined) {
                if self.run.axis != seed.axis || seed.axis.is_none() {
                    self.finish_run();
                }
                self.run.axis = seed.axis;
                self.run.nodes.push(id);
            } else {
                if !is_ready {
                    self.finish_run();
                }
                self.copy(id);
            }
        }
        self.finish_run();
        self.out.results = self.copies_of(&graph.results).into_vec();
        self.out
    }

    fn copies_of(&self, values: &[Value]) -> Values {
        values.iter().map(|value| self.copies[value.index()].expect("the run that made it is finished")).collect()
    }

    fn copy(&mut self, id: NodeId) {
        let (graph, node) = (self.frame.graph, self.frame.graph.node(id));
        let operands = self.copies_of(&node.operands);
        let copies = match &self.choices[id.index()] {
            Choice::Replace(formed) => {
                replay(formed, &operands, |node, operands| copy_node(&mut self.out, formed, node, operands))
            }
            _ => copy_node(&mut self.out, graph, node, &operands),
        };
        node.results.iter().zip(copies).for_each(|(old, new)| self.copies[old.index()] = Some(new));
    }

    fn finish_run(&mut self) {
        let Run { axis, nodes } = std::mem::take(&mut self.run);
        self.add_run(&nodes, axis);
    }

    /// A run that would have too many arguments is cut in two.
    fn add_run(&mut self, run: &[NodeId], axis: Option<Axis>) {
        let (graph, has_seed) = (self.frame.graph, run.iter().any(|id| self.choices[id.index()].seed().is_some()));
        let (views, members): (Vec<_>, Vec<_>) = run.iter().partition(|&&id| is_free(graph, graph.node(id)));
        if has_seed && self.add_region(&members, run, axis) {
            views.into_iter().for_each(|id| self.copy(id));
        } else if has_seed && run.len() > 1 {
            run.chunks(run.len().div_ceil(2)).for_each(|half| self.add_run(half, axis));
        } else {
            run.iter().for_each(|&id| self.copy(id));
        }
    }

    /// The results of a run's members that something else reads, directly or through the run's views.
    fn escaping(&self, run: &[NodeId]) -> Vec<Value> {
        let (graph, mut outside, mut escaping) = (self.frame.graph, self.chooser.uses.clone(), Vec::new());
        for node in run.iter().rev().map(|&id| graph.node(id)) {
            let read = Vec::from_iter(node.results.iter().copied().rev().filter(|result| outside[result.index()] > 0));
            if !is_free(graph, node) || read.is_empty() {
                node.operands.iter().for_each(|operand| outside[operand.index()] -= 1);
                escaping.extend(read);
            }
        }
        escaping.reverse();
        escaping
    }

    /// Makes a region of the `members` of a run, unless it has too many arguments.
    fn add_region(&mut self, members: &[NodeId], run: &[NodeId], axis: Option<Axis>) -> bool {
        let (graph, (rows, _)) =
            (self.frame.graph, Profile::of(self.frame, members, axis, self.chooser.target).best_tile());
        let on_chip_bytes = i64::from(self.chooser.target.scratch_bytes) / 2;
        let mut tiler = Tiler::new(self.frame, Tiling { prover: self.chooser.prover_for(axis), rows, on_chip_bytes });
        members.iter().for_each(|&id| tiler.add(id));
        let results: Vec<Slice> =
            self.escaping(run).into_iter().map(|value| (value, self.frame.dim(value, axis))).collect();
        let mut tiles: Vec<_> = results.iter().map(|&result| tiler.tile(result)).collect();
        // Every instance gives its own copy of a result that has no rows.
        for (tile, _) in tiles.iter_mut().zip(&results).filter(|(_, result)| result.1.is_none()) {
            *tile = tiler.out.graph.reshape(*tile, &[&[1], tiler.out.graph.dims(*tile)].concat());
        }
        let (inputs, body) = (tiler.inputs, tiler.out.finish(&tiles));
        if inputs.len() + results.len() + constants_in(&body) > MAX_ARGUMENTS {
            return false;
        }

        let instances = (axis.map_or(1, |axis| axis.extent) + rows - 1) / rows;
        self.out.origin = members
            .iter()
            .map(|&id| graph.node(id))
            .find(|node| matches!(node.op, Op::While(_)))
            .map(|node| node.origin);
        let operands: Vec<_> = inputs.iter().map(|&input| self.with_rows(input, instances * rows)).collect();
        let result_dims: Vec<_> = results.iter().map(|result| result.1.unwrap_or(0)).collect();
        let joined = |(&tile, &dim): (&Value, &usize)| body.ty(tile).with_extent(dim, instances * body.dims(tile)[dim]);
        let types: Vec<_> = body.results.iter().zip(&result_dims).map(joined).collect();
        let region =
            Parallel { instances, body, operand_dims: inputs.iter().map(|input| input.1).collect(), result_dims };
        for (&(value, dim), joined) in
            results.iter().zip(self.out.add(Op::Parallel(Arc::new(region)), &operands, types))
        {
            let coords = dim.map_or(vec![0.into()], |_| Vec::new()).into_iter().chain(axes_of(graph.dims(value)));
            self.copies[value.index()] = Some(self.out.view(joined, coords.collect(), graph.dims(value)));
        }
        // Only dead views read the other results.
        for &value in members.iter().flat_map(|&id| &graph.node(id).results) {
            let zero = Scalar::zero(graph.dtype(value));
            self.copies[value.index()].get_or_insert_with(|| self.out.splat(zero, graph.dims(value)));
        }
        true
    }

    /// The copy of an input, with its first rows repeated until it has `count`.
    fn with_rows(&mut self, (value, dim): Slice, count: i64) -> Value {
        let (whole, ty) = (self.copies_of(&[value])[0], self.frame.graph.ty(value));
        let Some(dim) = dim else { return whole };
        let padded = ty.with_extent(dim, count).dims;
        let mut coords = axes_of(&padded);
        coords[dim] = coords[dim].modulo(ty.dims[dim]);
        self.out.view(whole, coords, &padded)
    }
}
