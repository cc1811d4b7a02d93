//! Checks that a graph is well formed, as the importer and every pass must leave it.

use rustc_hash::FxHashSet;

use super::{Collective, ConvOperand, Convolution, Dot, Graph, Loop, Node, Op, Parallel, SortOrder, Window};
use crate::index::{IndexMap, Variable};
use crate::scalar::{ScalarFn, ScalarInst, ScalarOp};
use crate::{Class, DType, Dims, TensorType, commas};

type Checked = Result<(), &'static str>;

fn require(holds: bool, rule: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(rule) }
}

/// The error has a line for each node that breaks a rule, in `graph` or in a graph nested in it.
pub fn verify(graph: &Graph) -> Result<(), String> {
    let mut errors = Vec::new();
    let mut seen = FxHashSet::default();
    let mut pending = vec![graph];
    while let Some(graph) = pending.pop() {
        if graph.results.iter().any(|result| result.index() >= graph.value_count()) {
            errors.push("a graph returns a value that it does not have".into());
        }
        let mut defined = 0;
        for node in graph.nodes() {
            if node.operands.iter().any(|operand| operand.index() >= defined) {
                errors.push(format!("{} = {}: an operand is not yet defined", commas(&node.results), node.op.name()));
            } else if let Err(rule) = check_node(graph, node) {
                let [from, to] = [&node.operands, &node.results].map(|values| commas(graph.types(values)));
                errors.push(format!("{} = {} ({from}) -> ({to}): {rule}", commas(&node.results), node.op.name()));
            }
            defined += node.results.len();
            pending.extend(node.op.subgraphs().into_iter().filter(|&nested| seen.insert(std::ptr::from_ref(nested))));
        }
    }
    if errors.is_empty() { Ok(()) } else { Err(errors.join("\n")) }
}

fn check_node(graph: &Graph, node: &Node) -> Checked {
    let (x, results) = (graph.types(&node.operands), graph.types(&node.results));
    let scalar = |dtype| TensorType::new(dtype, &[]);
    match (&node.op, &x[..], &results[..]) {
        (Op::Parameter(number), [], [_]) => {
            require(graph.parameters().get(*number as usize) == node.results.first(), "it has another's number")
        }
        (Op::Constant(literal), [], [result]) => {
            let is_whole = literal.data.len() as i64 == result.bytes() || literal.as_placeholder().is_some();
            require(literal.ty == *result && is_whole, "its literal does not fit")
        }
        (Op::Splat(value), [], [result]) => require(value.dtype() == result.dtype, "its value has another type"),
        (Op::Iota(dim), [], [result]) => require(*dim < result.rank(), "there is no such dimension"),
        (Op::Map(op), _, [result]) => {
            require(same_dims(&x, &result.dims), "the shapes differ")?;
            check_scalar_op(*op, &dtypes(&x), result.dtype)
        }
        (Op::View(map), [source, rest @ ..], [result]) => {
            require(
                source.dtype == result.dtype && same_dims(rest, &result.dims),
                "an operand does not suit the result",
            )?;
            let symbols = match rest.split_last() {
                _ if map.guard.is_always() => rest,
                Some((fill, symbols)) if fill == result => symbols,
                _ => return Err("a guard needs a fill of the result's type"),
            };
            check_map(map, &result.dims, symbols, &source.dims)
        }
        (Op::Concatenate(dim), [_, ..], [result]) => {
            let fits = |part: &TensorType| *dim < part.rank() && resized(result, *dim, part.dims[*dim]) == *part;
            require(*dim < result.rank() && x.iter().all(fits), "a part does not suit the result")?;
            require(x.iter().map(|part| part.dims[*dim]).sum::<i64>() == result.dims[*dim], "the parts do not add up")
        }
        (Op::Reduce { dims, combiner }, [input, ..], _) => {
            require(dims.is_sorted_by(|a, b| a < b) && dims.last() < Some(&input.rank()), "its dimensions are wrong")?;
            let kept: Dims = (0..input.rank()).filter(|dim| !dims.contains(dim)).map(|dim| input.dims[dim]).collect();
            check_reduction(combiner, &x, &results, &kept)
        }
        (Op::ReduceWindow { window, combiner }, [input, ..], _) => {
            check_reduction(combiner, &x, &results, &positions(window, &input.dims)?)
        }
        (Op::Scan { dim, combiner, .. }, [input, ..], _) => {
            require(*dim < input.rank(), "there is no such dimension")?;
            check_reduction(combiner, &x, &results, &input.dims)
        }
        (Op::Scatter(scatter), _, [result, ..]) if x.len() > 2 * results.len() => {
            let (destinations, rest) = x.split_at(results.len());
            let (updates, mask) = (&rest[..results.len()], &rest[results.len()]);
            require(
                destinations == results && same_dims(destinations, &result.dims),
                "the destinations are not like the results",
            )?;
            let typed = dtypes(updates) == dtypes(destinations) && mask.dtype == DType::Bool;
            require(typed && same_dims(rest, &mask.dims), "the updates, mask or indices are wrong")?;
            scatter.combiner.iter().try_for_each(|combiner| check_combiner(combiner, &results))?;
            check_map(&scatter.map, &mask.dims, &rest[results.len() + 1..], &result.dims)
        }
        (Op::Sort { dim, order, keep }, [key, ..], _) => {
            let in_range = key.dims.get(*dim).is_some_and(|extent| keep <= extent);
            require(in_range && same_dims(&x, &key.dims), "the operands do not suit the dimension")?;
            require(x.iter().map(|operand| resized(operand, *dim, *keep)).eq(results), "the results are wrong")?;
            match order {
                SortOrder::Key => require(key.dtype.class() == Class::Unsigned, "a key is unsigned"),
                SortOrder::Comparator(less) => {
                    check_function(less, &x.iter().flat_map(|ty| [ty.dtype; 2]).collect::<Vec<_>>(), &[DType::Bool])
                }
            }
        }
        (Op::Dot(dot), [lhs, rhs], [result]) => check_dot(dot, lhs, rhs, result),
        (Op::GroupedDot(grouped), [lhs, rhs, offsets], [result]) => {
            let (stack, rows) = if grouped.ragged == super::Ragged::Rows { (rhs, result) } else { (result, rhs) };
            let (&[1, m, k], &[groups, _, n]) = (&lhs.dims[..], &stack.dims[..]) else {
                return Err("the ranks are wrong");
            };
            require(stack.dims[1] == k && rows.dims[..] == [1, m, n], "the shapes do not go together")?;
            require(*offsets == TensorType::new(DType::I32, &[groups + 2]), "the offsets do not suit the groups")?;
            check_matmul_types(lhs, rhs, result)
        }
        (Op::Convolution(convolution), [input, kernel], [result]) => {
            check_convolution(convolution, input, kernel, result)
        }
        (Op::ConvolutionGradient(forward, factor), [first, second], [result]) => {
            let [input, kernel, output] = ConvOperand::forward_order(Some(*factor), [first, second, result]);
            check_convolution(forward, input, kernel, output)
        }
        (Op::WithEpilogue(matmul, epilogue), [lhs, rhs, rest @ ..], [result]) => {
            let bias = TensorType::new(result.dtype, &result.dims[result.rank().saturating_sub(1)..]);
            let expected = epilogue.addend.then_some(result).into_iter().chain(epilogue.bias.then_some(&bias));
            require(rest.iter().eq(expected), "the epilogue's operands do not suit the result")?;
            match &**matmul {
                Op::Dot(dot) => check_dot(dot, lhs, rhs, result),
                Op::Convolution(convolution) => check_convolution(convolution, lhs, rhs, result),
                _ => Err("only a dot or convolution has an epilogue"),
            }
        }
        (Op::Attention(inner), ..) => {
            let mut vectors = inner.inputs().map(|vectors| (x.get(vectors.start.buffer.index()), vectors));
            let fits = |ty: &TensorType, end| ty.dtype == inner.dtype && end <= ty.elements();
            let fit = vectors.all(|(ty, at)| ty.is_some_and(|ty| fits(ty, at.start.offset.bounds().1 + at.width)));
            require(fit, "its vectors do not lie in its operands")
        }
        (Op::Transfer(transfer), _, [result]) => require(transfer.suits(&x, result), "its operands are wrong"),
        (Op::Barrier, ..) => require(x == results, "the results are not like the operands"),
        (Op::While(inner), ..) => check_loop(inner, &x, &results),
        (Op::Attempt(attempt), _, [state @ .., gave_up]) => {
            require(gave_up.dtype == DType::Bool && attempt.observed.len() == state.len(), "its flags are wrong")?;
            check_loop(&attempt.inner, &x, state)
        }
        (Op::Case(branches), [index, arguments @ ..], _) => {
            require(*index == scalar(DType::I32) && !branches.is_empty(), "it needs an i32 index and a branch")?;
            branches.iter().try_for_each(|branch| check_call(branch, arguments, &results))
        }
        (Op::Parallel(region), ..) => check_parallel(region, &x, &results),
        (Op::Call(callee), ..) => check_call(callee, &x, &results),
        (Op::External(call), ..) => {
            let bytes = |types: &[TensorType], place: usize| types.get(place).map(TensorType::bytes);
            let fits = |&(result, operand): &_| bytes(&results, result).is_some_and(|n| bytes(&x, operand) == Some(n));
            require(call.in_place.iter().all(fits), "a result does not fit the operand that it is computed in")
        }
        (Op::Collective(collective), [], [result]) if **collective == Collective::DeviceNumber => {
            require(*result == scalar(DType::U32), "a device's number is a ui32")
        }
        (Op::Collective(collective), [_, ..], _) if x.len() == results.len() => {
            let suits = |(from, to): (&TensorType, &TensorType)| {
                from.dtype == to.dtype && collective.result_dims(&from.dims).as_ref() == Some(&to.dims)
            };
            require(x.iter().zip(&results).all(suits), "a result does not suit its operand and the groups")
        }
        (Op::Shard(annotation), [operand], [result]) => require(
            operand.dtype == result.dtype && annotation.result_dims(&operand.dims).as_ref() == Some(&result.dims),
            "the sharding does not suit the operand and the result",
        ),
        _ => Err("it has too many or too few operands or results"),
    }
}

fn dtypes(types: &[TensorType]) -> Vec<DType> {
    types.iter().map(|ty| ty.dtype).collect()
}

fn same_dims(types: &[TensorType], dims: &[i64]) -> bool {
    types.iter().all(|ty| ty.dims[..] == *dims)
}

fn resized(ty: &TensorType, dim: usize, extent: i64) -> TensorType {
    let mut ty = ty.clone();
    ty.dims[dim] = extent;
    ty
}

fn check_scalar_op(op: ScalarOp, operands: &[DType], result: DType) -> Checked {
    use ScalarOp::*;
    require(operands.len() == op.arity(), "it has too many or too few operands")?;
    let values =
        if op == Select { operands.strip_prefix(&[DType::Bool]).ok_or("a condition is a boolean")? } else { operands };
    let dtype = values[0];
    require(values.iter().all(|&other| other == dtype), "the operands' types differ")?;
    let accepted = match op {
        Not | And | Or | Xor => !dtype.is_float(),
        Popcount | LeadingZeros | MulHigh | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic => dtype.is_integer(),
        Floor
        | Ceil
        | RoundEven
        | RoundAway
        | IsFinite
        | Sqrt
        | Rsqrt
        | Cbrt
        | Exp
        | Expm1
        | Log
        | Log1p
        | Logistic
        | Tanh
        | RoughLogistic
        | RoughTanh
        | Sin
        | Cos
        | Tan
        | Erf
        | Atan2
        | ReducePrecision { .. } => dtype.is_float(),
        _ => true,
    };
    require(accepted, "it does not take that type")?;
    let gives = match op {
        Convert => true,
        Bitcast => result.bits() == dtype.bits(),
        _ => result == if op.is_predicate() { DType::Bool } else { dtype },
    };
    require(gives, "it does not give that type")
}

fn check_function(function: &ScalarFn, parameters: &[DType], results: &[DType]) -> Checked {
    require(function.parameters == parameters, "its function takes other types")?;
    let mut known = parameters.to_vec();
    let lookup = |known: &[DType], ids: &[u32]| {
        ids.iter().map(|&id| known.get(id as usize).copied()).collect::<Option<Vec<_>>>().ok_or("a scalar is undefined")
    };
    for inst in &function.body {
        known.push(match inst {
            ScalarInst::Constant(value) => value.dtype(),
            ScalarInst::Map { op, operands, dtype } => {
                check_scalar_op(*op, &lookup(&known, operands)?, *dtype).map(|()| *dtype)?
            }
        });
    }
    require(lookup(&known, &function.results)? == results, "its function gives other types")
}

fn check_combiner(combiner: &ScalarFn, results: &[TensorType]) -> Checked {
    check_function(combiner, &dtypes(results).repeat(2), &dtypes(results))
}

fn check_reduction(combiner: &ScalarFn, x: &[TensorType], results: &[TensorType], dims: &[i64]) -> Checked {
    require(dtypes(x) == dtypes(results).repeat(2), "each result needs an input and an initial value of its type")?;
    let (inputs, inits) = x.split_at(results.len());
    require(same_dims(inputs, &x[0].dims) && same_dims(inits, &[]) && same_dims(results, dims), "a shape is wrong")?;
    check_combiner(combiner, results)
}

fn check_map(map: &IndexMap, domain: &[i64], symbols: &[TensorType], range: &[i64]) -> Checked {
    require(map.coords.len() == range.len(), "its map has the wrong rank")?;
    require(symbols.iter().all(|symbol| symbol.dtype.is_integer()), "an index is not an integer")?;
    let mut known = true;
    for expr in map.exprs() {
        expr.for_each_variable(|variable| {
            known &= match variable {
                Variable::Axis { id, extent } => domain.get(id as usize).is_some_and(|&own| own <= extent),
                Variable::Symbol { id, .. } => (id as usize) < symbols.len(),
            }
        });
    }
    require(known, "its map has a variable that the node does not")
}

fn positions(window: &[Window], extents: &[i64]) -> Result<Dims, &'static str> {
    let positive =
        |along: &Window| along.size.min(along.stride).min(along.base_dilation).min(along.window_dilation) > 0;
    require(window.len() == extents.len() && window.iter().all(positive), "its window is malformed")?;
    Ok(window.iter().zip(extents).map(|(along, &extent)| along.positions(extent)).collect())
}

fn check_matmul_types(lhs: &TensorType, rhs: &TensorType, result: &TensorType) -> Checked {
    require(
        lhs.dtype.multiplies_with(rhs.dtype) && lhs.dtype.is_float() == result.dtype.is_float(),
        "the element types do not go together",
    )
}

fn check_dot(dot: &Dot, lhs: &TensorType, rhs: &TensorType, result: &TensorType) -> Checked {
    let matched = |&(left, right): &(usize, usize)| lhs.dims.get(left).is_some_and(|n| rhs.dims.get(right) == Some(n));
    require(dot.batch.iter().chain(&dot.contracting).all(matched), "paired dimensions differ")?;
    require(dot.result_dims(&lhs.dims, &rhs.dims) == result.dims, "the result's shape is wrong")?;
    check_matmul_types(lhs, rhs, result)
}

fn check_convolution(
    convolution: &Convolution,
    input: &TensorType,
    kernel: &TensorType,
    result: &TensorType,
) -> Checked {
    let ([batch, extents @ .., channels], [outputs, sizes @ .., grouped]) = (&input.dims[..], &kernel.dims[..]) else {
        return Err("an operand has too few dimensions");
    };
    let Convolution { window, groups, .. } = convolution;
    require(
        *groups > 0 && grouped * groups == *channels && outputs % groups == 0,
        "the groups do not divide the features",
    )?;
    require(window.iter().map(|along| &along.size).eq(sizes), "the window is not the kernel's size")?;
    require(
        [&[*batch], &positions(window, extents)?[..], &[*outputs]].concat() == result.dims[..],
        "the result's shape is wrong",
    )?;
    check_matmul_types(input, kernel, result)
}

fn check_loop(inner: &Loop, operands: &[TensorType], state: &[TensorType]) -> Checked {
    require(operands.starts_with(state), "the results are not like the first operands")?;
    check_call(&inner.condition, operands, &[TensorType::new(DType::Bool, &[])])?;
    check_call(&inner.body, operands, state)
}

fn check_parallel(region: &Parallel, operands: &[TensorType], results: &[TensorType]) -> Checked {
    let Parallel { instances, body, operand_dims, result_dims } = region;
    require([operand_dims.len(), result_dims.len()] == [operands.len(), results.len()], "it lacks a dimension to cut")?;
    let slice = |(ty, dim): (&TensorType, Option<usize>)| match dim {
        Some(dim) if ty.dims.get(dim).is_none_or(|extent| extent % instances != 0) => Err("its slices are not equal"),
        Some(dim) => Ok(ty.with_extent(dim, ty.dims[dim] / instances)),
        None => Ok(ty.clone()),
    };
    let number = [Ok(TensorType::new(DType::I32, &[]))];
    let arguments = number.into_iter().chain(operands.iter().zip(operand_dims.iter().copied()).map(slice));
    let results = results.iter().zip(result_dims.iter().copied().map(Some)).map(slice);
    check_call(body, &arguments.collect::<Result<Vec<_>, _>>()?, &results.collect::<Result<Vec<_>, _>>()?)
}

fn check_call(callee: &Graph, arguments: &[TensorType], results: &[TensorType]) -> Checked {
    require(callee.types(callee.parameters()) == arguments, "a nested graph takes other types")?;
    let defined = callee.results.iter().all(|result| result.index() < callee.value_count());
    require(defined && callee.types(&callee.results) == results, "a nested graph gives other types")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_broken_node_is_named() {
        let mut graph = Graph::default();
        let floats = graph.parameter(TensorType::new(DType::F32, &[2, 3]));
        let sums = graph.fold(ScalarOp::Add, floats, &[1]);
        assert_eq!(verify(&graph), Ok(()));
        graph.map(ScalarOp::Add, &[floats, sums]);
        graph.map(ScalarOp::Not, &[sums]);
        let errors = "%3 = add (f32[2, 3], f32[2]) -> (f32[2]): the shapes differ\n\
                      %4 = not (f32[2]) -> (f32[2]): it does not take that type";
        assert_eq!(verify(&graph), Err(errors.into()));
    }
}
