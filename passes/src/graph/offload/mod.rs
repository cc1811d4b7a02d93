//! Offloading: keeps in the host's memory what the program puts there, and spells out each copy to and from it.
//!
//! A program only marks where a value leaves the device and where it returns. What it makes of such a value by moving
//! elements is in the host's memory too, such as the outputs that a `scan` stacks. A slice of one then travels alone.

mod placement;
pub mod prefetch;

use std::sync::Arc;

use xlac_ir::graph::{Graph, Loop, Node, Op, Transfer, Value, Values};
use xlac_ir::index::{Atom, IndexMap, Variable, axes_of, linearize};
use xlac_ir::scalar::Scalar;
use xlac_ir::{DType, Target};

use crate::analysis::operands::{ScatterOperands, as_plain_view, as_splat, varies_along};
use crate::analysis::storage::storage;
use crate::rewrite::{copy_node, one, rebuild_nested, with_parameters};

/// Nothing if the graph has no transfers.
pub fn offload(graph: &Graph, target: &Target) -> Option<Graph> {
    let on_device = vec![false; graph.parameters().len()];
    let has_two_memories = target.has_threads();
    has_transfers(graph).then(|| if has_two_memories { rewrite(graph, &on_device, None) } else { strip(graph) })
}

pub fn has_transfers(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| match &node.op {
        Op::Transfer(_) => true,
        Op::Call(_) => false,
        op => op.subgraphs().into_iter().any(has_transfers),
    })
}

fn strip(graph: &Graph) -> Graph {
    rebuild_nested(graph, strip, |_, node, operands| matches!(node.op, Op::Transfer(_)).then(|| one(operands[0])))
}

/// Where a value of the old graph is in the new one.
#[derive(Clone, Copy)]
enum Held {
    Device(Value),
    /// It belongs in the host's memory, but is not copied until it is known where it will lie.
    Leaving(Value),
    Host(Value),
}

impl Held {
    fn new(value: Value, on_host: bool) -> Self {
        if on_host { Self::Host(value) } else { Self::Device(value) }
    }

    fn value(self) -> Value {
        let (Self::Device(value) | Self::Leaving(value) | Self::Host(value)) = self;
        value
    }

    fn is_host(self) -> bool {
        !matches!(self, Self::Device(_))
    }
}

/// `parameters` and `results` say which are in the host's memory. Without `results`, each stays where it belongs.
fn rewrite(graph: &Graph, parameters: &[bool], results: Option<&[bool]>) -> Graph {
    let (out, arguments) = with_parameters(graph.types(graph.parameters()));
    let (mut writer, mut held) = (Writer { graph, out }, Vec::<Held>::with_capacity(graph.value_count()));
    for node in graph.nodes() {
        writer.out.origin = Some(node.origin);
        let operands = Vec::from_iter(node.operands.iter().map(|operand| held[operand.index()]));
        held.extend(match node.op {
            Op::Parameter(number) => vec![Held::new(arguments[number as usize], parameters[number as usize])],
            _ => writer.node(node, &operands),
        });
    }
    let given = Vec::from_iter(graph.results.iter().map(|result| held[result.index()]));
    let own = Vec::from_iter(given.iter().map(|held| held.is_host()));
    writer.out.results = writer.place(&given, results.unwrap_or(&own));
    writer.out
}

struct Writer<'a> {
    graph: &'a Graph,
    out: Graph,
}

impl Writer<'_> {
    fn node(&mut self, node: &Node, x: &[Held]) -> Vec<Held> {
        match (&node.op, x) {
            (Op::Transfer(Transfer::InHost), _) => vec![Held::Host(x[0].value())],
            (Op::Transfer(Transfer::ToHost), &[Held::Device(value)]) => vec![Held::Leaving(value)],
            (Op::Transfer(Transfer::ToHost), _) | (Op::Transfer(_), [Held::Device(_)]) => x.to_vec(),
            (Op::Transfer(_), _) => {
                let sent = self.send(x[0]);
                vec![Held::Device(self.fetch(Held::Host(sent)))]
            }
            (Op::While(_) | Op::Case(_), _) => self.control_flow(node, x),
            (Op::View(_), [Held::Host(source), indices @ ..]) => {
                let operands = [vec![*source], self.fetch_all(indices)].concat();
                vec![Held::Host(copy_node(&mut self.out, self.graph, node, &operands)[0])]
            }
            (Op::Scatter(_), _) if placement::updates_host(node, |place| x[place].is_host()) => {
                vec![Held::Host(self.scatter(node, x))]
            }
            (Op::Barrier, _) => {
                // The host's values go round it, so that they can be fetched early. No pass looks through a transfer.
                let kept = Vec::from_iter(x.iter().filter(|held| !held.is_host()).map(|held| held.value()));
                let mut results = self.out.barrier(&kept).into_iter();
                let result = |&held: &Held| if held.is_host() { Some(held) } else { results.next().map(Held::Device) };
                x.iter().filter_map(result).collect()
            }
            _ => {
                let (operands, moves) = (self.fetch_all(x), placement::moves_host(node, |place| x[place].is_host()));
                let results = copy_node(&mut self.out, self.graph, node, &operands);
                results.into_iter().map(if moves { Held::Leaving } else { Held::Device }).collect()
            }
        }
    }

    fn control_flow(&mut self, node: &Node, x: &[Held]) -> Vec<Held> {
        let mut operands = Vec::from_iter(x.iter().map(|held| held.is_host()));
        let results = placement::of_results(node, &operands);
        let op = match &node.op {
            Op::While(inner) => {
                operands[..results.len()].copy_from_slice(&results);
                let condition = rewrite(&inner.condition, &operands, Some(&[false]));
                Op::While(Arc::new(Loop { condition, body: rewrite(&inner.body, &operands, Some(&results)) }))
            }
            _ => {
                operands[0] = false;
                let branch = |branch| Arc::new(rewrite(branch, &operands[1..], Some(&results)));
                Op::Case(node.op.subgraphs().into_iter().map(branch).collect())
            }
        };
        let operands = self.place(x, &operands);
        let values = self.out.add(op, &operands, self.graph.types(&node.results));
        values.into_iter().zip(results).map(|(value, on_host)| Held::new(value, on_host)).collect()
    }

    /// Updates a tensor in the host's memory: by a copy if that is of one slice, and otherwise by a kernel.
    fn scatter(&mut self, node: &Node, x: &[Held]) -> Value {
        let Op::Scatter(scatter) = &node.op else { unreachable!("the node is a scatter") };
        let (whole, rest) = (self.send(x[0]), self.fetch_all(&x[2..]));
        let (update, ScatterOperands { mask, .. }) = (x[1].value(), ScatterOperands::of(1, &node.operands));
        let is_unmasked = as_splat(self.graph, mask).is_some_and(|mask| mask.is_true());
        if is_unmasked && let Some(number) = self.slice_number(&scatter.map, whole, update, &rest[1..]) {
            let ty = self.out.ty(whole).clone();
            return self.out.push(Op::Transfer(Transfer::WriteSlice), &[whole, number, update], ty);
        }
        let operands = [vec![whole, self.fetch(x[1])], rest].concat();
        let updated = copy_node(&mut self.out, self.graph, node, &operands)[0];
        self.out.transfer(Transfer::InHost, updated)
    }

    fn place(&mut self, values: &[Held], on_host: &[bool]) -> Vec<Value> {
        let place = |(&held, &on_host)| if on_host { self.send(held) } else { self.fetch(held) };
        values.iter().zip(on_host).map(place).collect()
    }

    fn send(&mut self, held: Held) -> Value {
        match held {
            Held::Host(value) => value,
            // A constant is filled in wherever its buffer turns out to be.
            _ if as_splat(&self.out, held.value()).is_some() => held.value(),
            _ => self.beside(held.value(), |out| out.transfer(Transfer::ToHost, held.value())),
        }
    }

    /// Attributes what `build` adds to the source of `value`.
    fn beside(&mut self, value: Value, build: impl FnOnce(&mut Graph) -> Value) -> Value {
        let source = self.out.definition(value).origin;
        let own = self.out.origin.replace(source);
        let built = build(&mut self.out);
        self.out.origin = own;
        built
    }

    fn fetch_all(&mut self, values: &[Held]) -> Vec<Value> {
        values.iter().map(|&held| self.fetch(held)).collect()
    }

    fn fetch(&mut self, held: Held) -> Value {
        let Held::Host(value) = held else { return held.value() };
        let (stored, ty) = (storage(&self.out, value), self.out.ty(value).clone());
        let Node { op, operands, .. } = self.out.definition(stored).clone();
        let fetched = match &op {
            Op::Splat(_) => stored,
            Op::View(map) if let Some(number) = self.slice_number(map, operands[0], stored, &operands[1..]) => {
                return self.out.push(Op::Transfer(Transfer::ReadSlice), &[operands[0], number], ty);
            }
            Op::View(_) if self.out.ty(operands[0]).elements() <= ty.elements() => {
                let mut operands: Values = operands.clone();
                operands[0] = self.fetch(Held::Host(operands[0]));
                self.out.push(op.clone(), &operands, self.out.ty(stored).clone())
            }
            // For any other part, a kernel first gathers the elements from the host's memory.
            _ => self.out.transfer(Transfer::ToDevice, stored),
        };
        self.out.reshape(fetched, &ty.dims)
    }

    /// The number of the slice of `whole` that `map` gives to the elements of `part`, if it does give them one.
    fn slice_number(&mut self, map: &IndexMap, whole: Value, part: Value, symbols: &[Value]) -> Option<Value> {
        let (size, out) = (self.out.ty(part).elements(), &mut self.out);
        let (dims, slices) = (out.dims(part), out.ty(whole).elements().checked_div(size)?);
        if !map.guard.is_always() || slices * size != out.ty(whole).elements() {
            return None;
        }
        let start = linearize(&map.coords, out.dims(whole)) - linearize(&axes_of(dims), dims);
        match (start.terms(), start.constant_term()) {
            ([], start) if start % size == 0 => {
                Some(out.splat(Scalar::from_int(DType::I64, (start / size).into()), &[]))
            }
            (&[(Atom::Variable(Variable::Symbol { id, min: 0, max }), stride)], 0)
                if (stride, max + 1) == (size, slices) =>
            {
                let indices = symbols[id as usize];
                let (rank, dtype) = (out.ty(indices).rank(), out.dtype(indices));
                if (0..rank).any(|dim| varies_along(out, indices, dim)) || dtype == DType::U64 {
                    return None;
                }
                let number = match as_plain_view(out, indices) {
                    Some((scalar, _)) if out.dims(scalar).is_empty() => scalar,
                    _ => out.view(indices, vec![0.into(); rank], &[]),
                };
                Some(if dtype == DType::I32 { number } else { out.convert(number, DType::I64) })
            }
            _ => None,
        }
    }
}
