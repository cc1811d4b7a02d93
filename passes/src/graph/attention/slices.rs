//! Has an attention read a slice where it lies, such as one layer of a stacked KV cache, or a part of a joined projection.

use std::sync::Arc;

use xlac_ir::attention::{Attention, Index};
use xlac_ir::graph::{Graph, Node, Op, Value};
use xlac_ir::index::{Coords, Expr, IndexMap, Variable, delinearize};
use xlac_ir::kernel::BufferId;
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, TensorType};

use crate::analysis::storage::{Sliced, owner, position, updated_in_place};
use crate::rewrite::{any_node, number_of, rebuild_nested};

/// A scalar that moves a slice, as a uniform tensor, and the least and greatest values that it is clamped to.
type Symbol = (Value, i64, i64);

/// Nothing if there is no attention with such an operand.
pub fn read_in_place(graph: &Graph) -> Option<Graph> {
    let reads_a_slice = |graph: &Graph, node: &Node| {
        matches!(node.op, Op::Attention(_)) && node.operands.iter().any(|&operand| as_slice(graph, operand).is_some())
    };
    any_node(graph, &reads_a_slice).then(|| region(graph))
}

/// A dynamic slice, or a static one of a matmul's result. That may have a bias.
fn as_slice(graph: &Graph, operand: Value) -> Option<Sliced<'_>> {
    Sliced::of(graph, operand).or_else(|| {
        let (source, position) = position(graph, operand);
        let is_product = |value: Value| matches!(graph.definition(value).op, Op::Dot(_));
        let Node { op, operands, .. } = graph.definition(source);
        let is_stored = is_product(source) || *op == Op::Map(ScalarOp::Add) && is_product(operands[0]);
        (is_stored && graph.ty(source).elements() > graph.ty(operand).elements()).then_some(Sliced {
            source,
            position,
            symbols: &[],
        })
    })
}

fn region(graph: &Graph) -> Graph {
    let updated = updated_in_place(graph);
    rebuild_nested(graph, region, |out, node, operands| {
        let Op::Attention(attention) = &node.op else { return None };
        let (mut attention, mut operands, mut symbols) = (Attention::clone(attention), operands.to_vec(), Vec::new());
        for (number, operand) in operands.iter_mut().enumerate() {
            if as_slice(graph, node.operands[number])
                .is_some_and(|sliced| !updated.contains(&owner(graph, sliced.source)))
            {
                *operand =
                    absorb(out, &mut attention, (BufferId::new(number), *operand), &mut symbols).unwrap_or(*operand);
            }
        }
        for result in attention.results_mut() {
            result.buffer = BufferId::new(result.buffer.index() + symbols.len());
        }
        for symbol @ (_, least, greatest) in symbols {
            attention.indices.push(Index { buffer: BufferId::new(operands.len()), extent: greatest - least + 1 });
            operands.push(index(out, symbol));
        }
        Some(out.add(Op::Attention(Arc::new(attention)), &operands, graph.types(&node.results)))
    })
}

/// Makes the vectors of an `operand` those of the tensor that it is a slice of, and gives that. Adds to the `symbols`.
fn absorb(
    graph: &Graph,
    attention: &mut Attention,
    (buffer, operand): (BufferId, Value),
    symbols: &mut Vec<Symbol>,
) -> Option<Value> {
    let (sliced, mut known) = (as_slice(graph, operand)?, symbols.clone());
    if attention.loads().iter().any(|(element, _)| element.buffer == buffer) {
        return None;
    }
    // The symbols become axes, after the operand's own.
    let rank = graph.ty(operand).rank();
    let position = sliced.position.substitute(&mut |variable| {
        let Variable::Symbol { id, min, max } = variable else { return None };
        let number = number_of(&mut known, (sliced.symbols[id as usize], min, max));
        Some(Expr::axis((rank + number) as u32, max - min + 1) + min)
    });
    let axis = |(id, &(_, min, max)): (usize, &Symbol)| Expr::axis(id as u32, max - min + 1);
    let indices: Coords = (attention.extents.len()..).zip(&known).map(axis).collect();
    let in_source = |offset: &Expr| position.at(&[delinearize(offset, graph.dims(operand)), indices.clone()].concat());

    let mut changed = attention.clone();
    for vectors in changed.inputs_mut().filter(|vectors| vectors.start.buffer == buffer) {
        vectors.start.offset = vectors.moved(in_source)?;
    }
    (*attention, *symbols) = (changed, known);
    Some(sliced.source)
}

/// The value of an [`Index`]. Looking it up in an iota clamps it as the slice did, whatever its type.
fn index(graph: &mut Graph, (symbol, min, max): Symbol) -> Value {
    let scalar = graph.broadcast_first(symbol, &[]);
    let (all, place) = (graph.iota(DType::I32, &[max - min + 1], 0), Expr::symbol(0, min, max) - min);
    graph.push(Op::View(IndexMap::new(vec![place])), &[all, scalar], TensorType::new(DType::I32, &[]))
}
