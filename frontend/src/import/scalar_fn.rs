//! The regions of reductions, scatters and sorts as [`ScalarFn`]s.

use xlac_ir::graph::{Graph, Op as GraphOp, Value};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarInst, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::Result;
use super::builder::{Builder, flatten};
use super::types::Parts;
use crate::module::{Op, Region};

/// Inlining nested calls can be exponential.
const MAX_STEPS: usize = 100_000;

impl Builder<'_> {
    pub fn scalar_fn(&mut self, op: Op, region: Region) -> Result<ScalarFn> {
        from_graph(op, &self.closed(op, region, &[])?)
    }

    /// The function that `build` makes from scalars of the types `parameters`.
    pub fn build_scalar_fn(
        &mut self,
        op: Op,
        parameters: &[DType],
        build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<ScalarFn> {
        let graph = self.nested(op, |inner| {
            let scalar = |&dtype: &DType| inner.graph.parameter(TensorType::new(dtype, &[]));
            let arguments: Vec<_> = parameters.iter().map(scalar).collect();
            build(inner, &arguments)
        })?;
        from_graph(op, &graph)
    }

    /// Applies `function` to each element of `arguments`, which have the shape `dims`.
    pub fn apply(&mut self, function: &ScalarFn, arguments: &[Value], dims: &[i64]) -> Vec<Value> {
        let step = |inst: &ScalarInst, operands: &[Value]| match *inst {
            ScalarInst::Constant(value) => self.graph.splat(value, dims),
            ScalarInst::Map { op, dtype, .. } => {
                self.graph.push(GraphOp::Map(op), operands, TensorType::new(dtype, dims))
            }
        };
        function.apply(arguments, step).to_vec()
    }

    pub fn map(&mut self, op: Op, x: &[Parts], dims: &[i64]) -> Result<Vec<Value>> {
        let function = self.scalar_fn(op, op.region(0))?;
        Ok(self.apply(&function, &flatten(x), dims))
    }
}

/// One combiner for each value, if `combiner` is no more than that, as a complex sum is.
pub fn separate(combiner: &ScalarFn) -> Option<Vec<ScalarFn>> {
    let count = combiner.results.len() as u32;
    let own = |(place, &result): (u32, &u32)| match combiner.body.get(result.checked_sub(2 * count)? as usize)? {
        ScalarInst::Map { op, operands, dtype } if operands[..] == [place, count + place] && op.is_commutative() => {
            Some(ScalarFn::binary(*op, *dtype))
        }
        _ => None,
    };
    (0..).zip(&combiner.results).map(own).collect()
}

fn from_graph(op: Op, graph: &Graph) -> Result<ScalarFn> {
    let parameters: Vec<_> = graph.parameters().iter().map(|&value| graph.dtype(value)).collect();
    let arguments: Vec<_> = (0..parameters.len() as u32).collect();
    let mut flat = Flattener { function: ScalarFn { parameters, body: Vec::new(), results: Vec::new() }, steps: 0 };
    flat.function.results =
        flat.inline(graph, &arguments).map_err(|problem| op.error(format!("its region {problem}")))?;
    Ok(without_dead_code(flat.function))
}

struct Flattener {
    function: ScalarFn,
    steps: usize,
}

impl Flattener {
    fn push(&mut self, inst: ScalarInst) -> u32 {
        self.function.body.push(inst);
        (self.function.parameters.len() + self.function.body.len() - 1) as u32
    }

    fn map(&mut self, op: ScalarOp, operands: &[u32], dtype: DType) -> u32 {
        self.push(ScalarInst::Map { op, operands: operands.into(), dtype })
    }

    fn inline(&mut self, graph: &Graph, arguments: &[u32]) -> Result<Vec<u32>, String> {
        self.steps += graph.nodes().len() + 1;
        if self.steps > MAX_STEPS {
            return Err(format!("has more than {MAX_STEPS} ops, which is the limit"));
        }
        let mut ids = Vec::with_capacity(graph.value_count());
        for node in graph.nodes() {
            let operands: Vec<_> = node.operands.iter().map(|value| ids[value.index()]).collect();
            match &node.op {
                _ if node.results.iter().any(|&value| graph.ty(value).elements() != 1) => {
                    return Err("may only compute with scalars".into());
                }
                GraphOp::Parameter(number) => ids.push(arguments[*number as usize]),
                GraphOp::Splat(value) => ids.push(self.push(ScalarInst::Constant(*value))),
                GraphOp::Map(op) => ids.push(self.map(*op, &operands, graph.dtype(node.results[0]))),
                GraphOp::View(map) if map.guard.is_always() => ids.push(operands[0]),
                // Each operation of a scalar function rounds anyway.
                GraphOp::Barrier | GraphOp::Transfer(_) => ids.extend(operands),
                GraphOp::Call(callee) => ids.extend(self.inline(callee, &operands)?),
                GraphOp::Case(branches) => ids.extend(self.choose(branches, operands[0], &operands[1..])?),
                other => return Err(format!("holds a {}, where only element-wise ops are supported", other.name())),
            }
        }
        Ok(graph.results.iter().map(|value| ids[value.index()]).collect())
    }

    /// No scalar op traps, so every branch may run.
    fn choose(
        &mut self,
        branches: &[std::sync::Arc<Graph>],
        index: u32,
        arguments: &[u32],
    ) -> Result<Vec<u32>, String> {
        let mut chosen = self.inline(&branches[branches.len() - 1], arguments)?;
        for (number, branch) in (0..).zip(&branches[..branches.len() - 1]) {
            let number = self.push(ScalarInst::Constant(Scalar::from_int(DType::I32, number)));
            let taken = self.map(ScalarOp::Compare(Comparison::Eq), &[index, number], DType::Bool);
            for (place, result) in self.inline(branch, arguments)?.into_iter().enumerate() {
                let dtype = branch.dtype(branch.results[place]);
                chosen[place] = self.map(ScalarOp::Select, &[taken, result, chosen[place]], dtype);
            }
        }
        Ok(chosen)
    }
}

fn without_dead_code(ScalarFn { parameters, body, results }: ScalarFn) -> ScalarFn {
    let first = parameters.len();
    let mut live = vec![false; first + body.len()];
    results.iter().for_each(|&id| live[id as usize] = true);
    for (place, inst) in body.iter().enumerate().rev() {
        if let (true, ScalarInst::Map { operands, .. }) = (live[first + place], inst) {
            operands.iter().for_each(|&id| live[id as usize] = true);
        }
    }
    let mut renamed: Vec<_> = (0..first as u32).collect();
    let mut kept = Vec::new();
    for (mut inst, &live) in body.into_iter().zip(&live[first..]) {
        if let ScalarInst::Map { operands, .. } = &mut inst {
            operands.iter_mut().for_each(|id| *id = renamed[*id as usize]);
        }
        renamed.push((first + kept.len()) as u32);
        kept.extend(live.then_some(inst));
    }
    ScalarFn { parameters, body: kept, results: results.iter().map(|&id| renamed[id as usize]).collect() }
}
