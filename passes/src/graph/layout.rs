//! Layout assignment. A tensor is stored row-major, so choosing its layout is choosing the order of its dimensions.
//!
//! Each map, reduction and concatenation is computed in the order in which its inputs lie in memory, and transposed
//! back by a view. Those views meet the transposes of the next consumer, such as a convolution, and cancel.

use std::cmp::Reverse;
use std::sync::Arc;

use xlac_ir::graph::{Dot, Graph, Node, Op, Value, Values};
use xlac_ir::index::{Expr, linearize};
use xlac_ir::{Dims, TensorType};

use crate::graph::simplify::{Constants, Simplifier};
use crate::rewrite::{map_regions, replay};

/// Dimensions from the slowest to the fastest.
type Order = Vec<usize>;

pub fn assign(graph: &Graph, constants: Constants) -> Graph {
    let (mut out, parameters) = Simplifier::new(graph.types(graph.parameters()), constants);
    let transposed = transposed_matmuls(graph);
    let results = replay(graph, &parameters, |node, operands| {
        out.graph.origin = Some(node.origin);
        let types = graph.types(&node.results);
        let reordered = match &node.op {
            Op::Map(_) | Op::Concatenate(_) => {
                memory_order(&out.graph, operands).map(|order| reorder(&mut out, node, operands, &types, &order))
            }
            Op::Reduce { .. } => memory_order(&out.graph, &operands[..types.len()])
                .map(|order| reorder(&mut out, node, operands, &types, &order)),
            Op::Dot(dot) if transposed[node.results[0].index()] => {
                Some(exchange_operands(&mut out, dot, operands, &types[0]))
            }
            op => map_regions(op, |region| assign(region, constants)).map(|op| out.cse(op, operands, types.clone())),
        };
        reordered.unwrap_or_else(|| out.add(node.op.clone(), operands, types))
    });
    out.finish(&results)
}

/// The order in which most of the operands lie, unless that is their own.
fn memory_order(graph: &Graph, operands: &[Value]) -> Option<Order> {
    let votes: Vec<Order> = operands.iter().filter_map(|&operand| order_of(graph, operand)).collect();
    let support = |order: &&Order| (votes.iter().filter(|vote| vote == order).count(), order.is_sorted());
    votes.iter().max_by_key(support).filter(|order| !order.is_sorted()).cloned()
}

/// Broadcasts and generated values have no order of their own.
fn order_of(graph: &Graph, value: Value) -> Option<Order> {
    let (node, dims) = (graph.definition(value), graph.dims(value));
    let mut order: Order = (0..dims.len()).collect();
    let position = match &node.op {
        Op::Splat(_) | Op::Iota(_) => return None,
        Op::View(map) if !map.has_symbols() => linearize(&map.coords, graph.dims(node.operands[0])),
        _ => return Some(order),
    };
    let places: Vec<usize> = (0..dims.len()).filter(|&dim| dims[dim] > 1).collect();
    let strides: Vec<i64> =
        places.iter().map(|&dim| position.stride(dim as u32).filter(|&stride| stride != 0)).collect::<Option<_>>()?;
    let mut ranked: Vec<usize> = (0..places.len()).collect();
    ranked.sort_by_key(|&number| Reverse(strides[number].abs()));
    for (&place, number) in places.iter().zip(ranked) {
        order[place] = places[number];
    }
    Some(order)
}

/// Computes `node` on operands in `order`, and gives views of the results in their own order.
fn reorder(out: &mut Simplifier, node: &Node, operands: &[Value], types: &[TensorType], order: &[usize]) -> Values {
    let place = |dim: usize| order.iter().position(|&found| found == dim).unwrap_or(dim);
    let (op, reduced) = match &node.op {
        Op::Concatenate(dim) => (Op::Concatenate(place(*dim)), &[][..]),
        Op::Reduce { dims, combiner } => {
            let places = (0..order.len()).filter(|&place| dims.contains(&order[place])).collect();
            (Op::Reduce { dims: places, combiner: combiner.clone() }, &dims[..])
        }
        op => (op.clone(), &[][..]),
    };
    let kept = order.iter().filter(|dim| !reduced.contains(dim));
    let result_order: Order = kept.map(|&dim| dim - reduced.iter().filter(|&&gone| gone < dim).count()).collect();
    let permuted =
        |&operand: &Value| if out.graph.ty(operand).rank() == 0 { operand } else { out.permute(operand, order) };
    let operands: Values = operands.iter().map(permuted).collect();
    compute_in_order(out, op, &operands, types, &result_order)
}

fn compute_in_order(out: &mut Simplifier, op: Op, operands: &[Value], types: &[TensorType], order: &[usize]) -> Values {
    let dims = &types[0].dims;
    let stored: Dims = order.iter().map(|&dim| dims[dim]).collect();
    let results = out.add(op, operands, types.iter().map(|ty| TensorType::new(ty.dtype, &stored)).collect());
    let coords: Vec<_> = order.iter().map(|&dim| Expr::axis(dim as u32, dims[dim])).collect();
    results.into_iter().map(|result| out.view(result, coords.clone(), dims)).collect()
}

/// Marks each dot whose only user views it with a dimension of the left operand fastest.
fn transposed_matmuls(graph: &Graph) -> Vec<bool> {
    let (uses, mut transposed) = (graph.use_counts(), vec![false; graph.value_count()]);
    for node in graph.nodes() {
        let (Op::View(map), &[source]) = (&node.op, &node.operands[..]) else { continue };
        let matmul = graph.definition(source);
        // A convolution's matmul is viewed with its channels last, and then again as the program had them.
        if let Op::View(_) = matmul.op {
            transposed[matmul.operands[0].index()] = false;
        }
        if let (Op::Dot(dot), Some(last)) =
            (&matmul.op, graph.dims(node.results[0]).iter().rposition(|&extent| extent > 1))
        {
            let rows = dot.free_dims(0, graph.ty(matmul.operands[0]).rank()).len();
            let along_rows =
                map.coords[dot.batch.len()..][..rows].iter().any(|coordinate| coordinate.uses_axis(last as u32));
            let along_columns =
                map.coords[dot.batch.len() + rows..].iter().any(|coordinate| coordinate.uses_axis(last as u32));
            transposed[source.index()] = uses[source.index()] == 1 && along_rows && !along_columns;
        }
    }
    transposed
}

/// Computes a matmul transposed, as the matmul of its operands the other way round.
fn exchange_operands(out: &mut Simplifier, dot: &Dot, operands: &[Value], ty: &TensorType) -> Values {
    let exchange = |pairs: &[(usize, usize)]| pairs.iter().map(|&(left, right)| (right, left)).collect();
    let exchanged = Dot::new(exchange(&dot.batch), exchange(&dot.contracting), dot.exact);
    let (batch, rows) = (dot.batch.len(), dot.free_dims(0, out.graph.ty(operands[0]).rank()).len());
    let order: Order = (0..batch).chain(batch + rows..ty.rank()).chain(batch..batch + rows).collect();
    compute_in_order(out, Op::Dot(Arc::new(exchanged)), &[operands[1], operands[0]], std::slice::from_ref(ty), &order)
}
