//! The reference interpreter: what a graph means. It is a test oracle, and never runs a user's program.
//!
//! Every operation rounds to its own type, except that sums of floats are taken in f64 and rounded once.

mod attention;
mod contract;
mod movement;
mod parallel;
mod reduce;

use smallvec::SmallVec;

use crate::graph::{External, Graph, Node, Op};
use crate::scalar::{Scalar, eval};
use crate::{Dims, Literal, TensorType, row_major_strides};

/// Carries out an [`Op::External`]: given its operands and the types of its results, gives the results.
pub type Externals<'a> = dyn FnMut(&External, &[Literal], &[TensorType]) -> Result<Vec<Literal>, String> + 'a;

/// Runs a graph that [`verify`](crate::graph::verify) accepts.
pub fn run(graph: &Graph, arguments: &[Literal], externals: &mut Externals) -> Result<Vec<Literal>, String> {
    let expected = graph.parameters().iter().map(|&parameter| graph.ty(parameter));
    if !arguments.iter().map(|argument| &argument.ty).eq(expected.clone()) {
        return Err(format!("the graph takes ({})", crate::commas(expected)));
    }
    let mut uses = graph.use_counts();
    let mut values: Vec<Option<Literal>> = vec![None; graph.value_count()];
    let mut take = |values: &mut [Option<Literal>], value: &crate::graph::Value| {
        uses[value.index()] -= 1;
        let slot = &mut values[value.index()];
        if uses[value.index()] == 0 { slot.take() } else { slot.clone() }.expect("values are defined before their uses")
    };
    for node in graph.nodes() {
        let operands: Vec<_> = node.operands.iter().map(|value| take(&mut values, value)).collect();
        let results = match node.op {
            Op::Parameter(number) => vec![arguments[number as usize].clone()],
            _ => evaluate(node, operands, &graph.types(&node.results), externals)?,
        };
        for (value, result) in node.results.iter().zip(results) {
            values[value.index()] = Some(result);
        }
    }
    Ok(graph.results.iter().map(|value| take(&mut values, value)).collect())
}

/// The results, of `types`, of any node but a parameter.
pub fn evaluate(
    node: &Node,
    mut x: Vec<Literal>,
    types: &[TensorType],
    externals: &mut Externals,
) -> Result<Vec<Literal>, String> {
    Ok(match &node.op {
        Op::Parameter(_) => return Err("a parameter has no value of its own".into()),
        Op::Constant(literal) => vec![literal.clone()],
        Op::Splat(value) => vec![tabulate(&types[0], |_, _| *value)],
        Op::Iota(dim) => vec![tabulate(&types[0], |_, point| Scalar::from_int(types[0].dtype, point[*dim].into()))],
        Op::Map(op) => vec![tabulate(&types[0], |position, _| eval(*op, &elements(&x, position), types[0].dtype))],
        Op::View(map) => vec![movement::view(map, &x, &types[0])],
        Op::Concatenate(dim) => vec![movement::concatenate(*dim, &x, &types[0])],
        Op::Scatter(scatter) => movement::scatter(scatter, &x, types),
        Op::Sort { dim, order, .. } => movement::sort(*dim, order, &x, types),
        Op::Reduce { dims, combiner } => reduce::reduce(dims, combiner, &x, types),
        Op::ReduceWindow { window, combiner } => reduce::reduce_window(window, combiner, &x, types),
        Op::Scan { dim, reverse, combiner } => reduce::scan(*dim, *reverse, combiner, &x, types),
        Op::Dot(dot) => vec![contract::dot(dot, &x[0], &x[1], &types[0])],
        Op::GroupedDot(grouped) => vec![contract::grouped_dot(grouped.ragged, &x, &types[0])],
        Op::Convolution(convolution) => vec![contract::convolution(convolution, &x[0], &x[1], &types[0])],
        Op::ConvolutionGradient(forward, factor) => {
            vec![contract::convolution_gradient(forward, *factor, [&x[0], &x[1]], &types[0])]
        }
        Op::WithEpilogue(matmul, epilogue) => {
            let mut plain = Graph::default();
            let operands: Vec<_> = x.iter().map(|operand| plain.parameter(operand.ty.clone())).collect();
            let matmul = plain.push(Op::clone(matmul), &operands[..2], types[0].clone());
            plain.results = vec![epilogue.spell_out(&mut plain, matmul, &operands[2..])];
            run(&plain, &x, externals)?
        }
        Op::Attention(inner) => attention::attention(inner, &x, types),
        Op::Barrier => x,
        Op::Transfer(transfer) => vec![movement::transfer(*transfer, &x, &types[0])],
        Op::While(inner) => {
            while run(&inner.condition, &x, externals)?[0].get(0).is_true() {
                let next = run(&inner.body, &x, externals)?;
                x.splice(..types.len(), next);
            }
            x.truncate(types.len());
            x
        }
        // Giving up is always right, and leaves the work to the loop itself.
        Op::Attempt(_) => {
            x.truncate(types.len() - 1);
            x.push(tabulate(&types[types.len() - 1], |_, _| Scalar::bool(true)));
            x
        }
        Op::Case(branches) => {
            let branch = usize::try_from(x[0].get(0).to_int()).ok().and_then(|index| branches.get(index));
            run(branch.unwrap_or(&branches[branches.len() - 1]), &x[1..], externals)?
        }
        Op::Parallel(region) => parallel::run_instances(region, &x, types, externals)?,
        Op::Call(callee) => run(callee, &x, externals)?,
        Op::External(call) => externals(call, &x, types)?,
        Op::Collective(collective) if collective.stays_home() => {
            x.into_iter().zip(types).map(|(operand, ty)| Literal { ty: ty.clone(), data: operand.data }).collect()
        }
        Op::Shard(_) if x[0].ty == types[0] => x,
        Op::Collective(_) | Op::Shard(_) => {
            return Err("the interpreter is one device, and the graph needs more".into());
        }
    })
}

/// One element from each of several tensors.
type Elements = SmallVec<[Scalar; 4]>;

fn elements(tensors: &[Literal], position: i64) -> Elements {
    tensors.iter().map(|tensor| tensor.get(position)).collect()
}

/// Visits the row-major position and the coordinates of each element.
fn for_each_point(dims: &[i64], mut visit: impl FnMut(i64, &[i64])) {
    let mut point = vec![0; dims.len()];
    for position in 0..dims.iter().product() {
        visit(position, &point);
        for dim in (0..dims.len()).rev() {
            point[dim] += 1;
            if point[dim] < dims[dim] {
                break;
            }
            point[dim] = 0;
        }
    }
}

fn tabulate(ty: &TensorType, mut element: impl FnMut(i64, &[i64]) -> Scalar) -> Literal {
    let mut result = Buffer::zeros(ty);
    for_each_point(&ty.dims, |position, point| result.set(position, element(position, point)));
    result.into()
}

/// The positions in a tensor of `extents` of the points that move along `dims` alone, in row-major order.
fn offsets(extents: &[i64], dims: &[usize]) -> Vec<i64> {
    let strides = row_major_strides(extents);
    let mut offsets = Vec::new();
    for_each_point(&dims.iter().map(|&dim| extents[dim]).collect::<Dims>(), |_, point| {
        offsets.push(point.iter().zip(dims).map(|(coordinate, &dim)| coordinate * strides[dim]).sum());
    });
    offsets
}

/// The positions of the points that are at zero along `dims`.
fn offsets_across(extents: &[i64], dims: &[usize]) -> Vec<i64> {
    offsets(extents, &(0..extents.len()).filter(|dim| !dims.contains(dim)).collect::<Vec<_>>())
}

/// A tensor that is being written.
struct Buffer {
    ty: TensorType,
    data: Vec<u8>,
}

impl Buffer {
    fn zeros(ty: &TensorType) -> Self {
        Self { ty: ty.clone(), data: vec![0; ty.bytes() as usize] }
    }

    fn element(&mut self, position: i64) -> &mut [u8] {
        let size = self.ty.dtype.bytes() as usize;
        &mut self.data[position as usize * size..][..size]
    }

    fn get(&mut self, position: i64) -> Scalar {
        Scalar::from_bytes(self.ty.dtype, self.element(position))
    }

    fn set(&mut self, position: i64, value: Scalar) {
        let element = self.element(position);
        element.copy_from_slice(&value.bits().to_le_bytes()[..element.len()]);
    }
}

impl From<Buffer> for Literal {
    fn from(buffer: Buffer) -> Self {
        Self { ty: buffer.ty, data: buffer.data.into() }
    }
}

/// The results of a node, which are written together.
struct Buffers(Vec<Buffer>);

impl Buffers {
    fn zeros(types: &[TensorType]) -> Self {
        Self(types.iter().map(Buffer::zeros).collect())
    }

    fn set(&mut self, position: i64, values: &[Scalar]) {
        self.0.iter_mut().zip(values).for_each(|(buffer, &value)| buffer.set(position, value));
    }

    fn finish(self) -> Vec<Literal> {
        self.0.into_iter().map(Literal::from).collect()
    }
}
