//! Sorts the axes and operands of a contraction.

use xlac_ir::accuracy::matrix_unit_run;
use xlac_ir::index::Expr;
use xlac_ir::kernel::{AxisSet, FEW_ROWS, Form, Nest, NodeId, Op, Store, Write};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Target};

use super::window::Window;
use crate::schedule::common::evaluate::{Reduction, has_narrow_results, loads_under, operands, reductions};
use crate::schedule::common::space::Space;
use crate::schedule::gpu::traffic::{Stream, Traffic};

#[derive(Clone)]
pub struct Operand {
    /// Before it is widened for the sum.
    pub node: NodeId,
    /// The largest first. Any other loads go straight to memory.
    pub windows: Vec<Window>,
    /// Whether threads compute it from its windows, as the tensor cores cannot read it as it lies.
    pub in_registers: bool,
}

#[derive(Clone)]
pub struct Side {
    /// What the tensor cores take.
    pub dtype: DType,
    /// The axes that only this side has: none, for a single row.
    pub free: Space,
    /// One for all sums, or one for each.
    pub operands: Vec<Operand>,
    /// How many points of `free` a batch has, if that varies. Nothing is stored for the others.
    pub length: Option<Expr>,
}

/// One or more matmuls over the same axes, and the element-wise work on their results.
#[derive(Clone)]
pub struct Gemm<'a> {
    pub nest: &'a Nest,
    pub sums: Vec<Reduction<'a>>,
    /// For each sum, the node that all later work starts from: its result, or that rounded to 16 bits.
    pub results: Vec<NodeId>,
    /// That of either side. The other has as many bits, and is a float if this is.
    pub dtype: DType,
    pub batch: Space,
    pub k: Space,
    /// How many points of `k` a batch has, if that varies.
    pub k_length: Option<Expr>,
    /// Left and right.
    pub sides: [Side; 2],
    /// The stores that combine all rows of a column. Each warp of the epilogue writes a row of subtotals instead.
    pub column_sums: Vec<&'a Store>,
    /// The side along whose axes the results are neighbours in memory.
    pub stores_along: usize,
    /// How far along K the tensor cores may sum in a row.
    pub run: i64,
    /// The epilogue's loads that have an element for each result.
    pub inputs: Vec<Stream<'a>>,
    pub memory_bytes: i64,
    /// The nest that makes the thin side's operand, if each block is to run that itself.
    pub prologue: Option<&'a Nest>,
}

impl<'a> Gemm<'a> {
    pub fn of(traffic: &Traffic<'a>, prologue: Option<&'a Nest>) -> Option<Self> {
        let Traffic { nest, target, .. } = *traffic;
        let Form::Contraction { exact, .. } = nest.form else { return None };
        let (sums, dependence) = (reductions(nest), nest.dependence());
        let mut factors = sums.iter().map(|sum| nest.narrow_factors(sum.inputs[0])).collect::<Option<Vec<_>>>()?;
        let axes = factors.first()?.map(|node| dependence[node.index()]);
        factors.iter_mut().filter(|pair| dependence[pair[0].index()] != axes[0]).for_each(|pair| pair.reverse());
        let own = [axes[0] & !axes[1], axes[1] & !axes[0]].map(|own| own & nest.outer_axes());
        let are_alike = factors.iter().all(|pair| pair.map(|node| dependence[node.index()]) == axes);
        if !target.tile_pipelines || !are_alike || own == [0, 0] || nest.inner_axes() == 0 {
            return None;
        }
        let dtypes = operand_types(nest, &factors, nest.node(sums[0].node).dtype, exact, target)?;
        let dtype = dtypes[0];

        let leaders = factors[0].map(|node| streams_under(traffic, &[node]).first().copied());
        let has_all_of_k = |stream: &&Stream| stream.axes & nest.inner_axes() == nest.inner_axes();
        let k = Space::new(nest, &Traffic::order(nest.inner_axes(), leaders.iter().flatten().find(has_all_of_k)));
        let batch = nest.outer_axes() & !own[0] & !own[1];
        let side = |side: usize| {
            let free = Space::new(nest, &Traffic::order(own[side], leaders[side].as_ref()));
            let mut nodes: Vec<NodeId> = factors.iter().map(|pair| pair[side]).collect();
            nodes.truncate(if nodes.iter().all(|&node| node == nodes[0]) { 1 } else { nodes.len() });
            let operands = nodes.iter().map(|&node| Operand::of(traffic, (node, dtypes[side]), [&free, &k], batch));
            let operands: Vec<Operand> = operands.collect::<Option<_>>()?;
            let length = common_length(&operands, 0)?;
            let covers = |store: &Store, length: &Expr| {
                store.guard.constraints().contains(&(length.clone() - free.number() - 1))
            };
            let is_safe = length.iter().all(|length| nest.stores.iter().all(|store| covers(store, length)));
            is_safe.then_some(Side { dtype: dtypes[side], free, operands, length })
        };
        let sides = [side(0)?, side(1)?];
        let k_length = common_length(sides.iter().flat_map(|side| &side.operands), 1)?;

        let store = traffic.streams.iter().filter(|stream| stream.load().is_none()).max_by_key(|to| to.total_bytes)?;
        let step = |side: &Side| {
            side.free.fastest().map(|(axis, _)| store.step(axis)).filter(|&step| step > 0).unwrap_or(i64::MAX)
        };
        let column_sums: Vec<&Store> = nest.stores.iter().filter(|store| store.write != Write::Replace).collect();
        let results = staged_results(nest, &sums)?;
        let is_narrow = has_narrow_results(nest) || nest.node(results[0]).dtype.bits() == 16;
        let mut inputs = streams_under(traffic, &operands(&nest.stores));
        inputs.retain(|stream| own.iter().all(|own| stream.axes & own != 0));
        let gemm = Self {
            nest,
            results,
            column_sums,
            sums,
            dtype,
            batch: Space::of(nest, batch),
            k,
            k_length,
            stores_along: usize::from(step(&sides[1]) < step(&sides[0])),
            sides,
            run: matrix_unit_run(dtype, dtype == DType::F32 || is_narrow),
            inputs,
            memory_bytes: traffic.memory_bytes(),
            prologue,
        };
        prologue.is_none_or(|prologue| gemm.takes(prologue)).then_some(gemm)
    }

    /// Whether the thin side's operand is just the rows that `prologue` stores, and nothing else reads those.
    fn takes(&self, prologue: &Nest) -> bool {
        let Some(Side { free, operands, dtype, length: None }) = self.thin_side().map(|thin| &self.sides[thin]) else {
            return false;
        };
        let ([Operand { windows, in_registers: false, .. }], stored) = (&operands[..], prologue.stores[0].buffers[0])
        else {
            return false;
        };
        let Window { buffer, k_major, start, ref number, pitch, extents, .. } = windows[0];
        let sizes = [prologue.stores.len() as i64, prologue.points(!0)];
        (buffer, k_major, start, number.as_constant(), pitch, extents) == (stored, true, 0, Some(0), sizes[1], sizes)
            && (dtype.bits(), free.points()) == (16, sizes[0])
            && self.k_length.is_none()
            && self.nest.loads().filter(|load| load.0 == stored).count() == 1
    }

    /// A side of only a few rows. The time then goes into streaming the other side's weights.
    pub fn thin_side(&self) -> Option<usize> {
        let is_thin = |side: usize| self.sides[side].free.points() <= FEW_ROWS;
        (0..2).find(|&side| is_thin(side) && !is_thin(1 - side) && self.batch.points() == 1)
    }

    /// The same work, as the product of the transposes in the other order.
    pub fn swapped(&self) -> Self {
        let [left, right] = self.sides.clone();
        Self { sides: [right, left], stores_along: 1 - self.stores_along, ..self.clone() }
    }

    pub fn sum_type(&self) -> DType {
        if self.dtype.is_float() { DType::F32 } else { DType::I32 }
    }

    /// Simple operations for each point, of the nodes that depend on all of `axes` and on none of `others`.
    pub fn operations(&self, axes: &[&Space], others: &Space) -> i64 {
        let depends = |set: AxisSet, space: &Space| set & space.axes() != 0;
        let cost = |(node, set): (&xlac_ir::kernel::Node, AxisSet)| match node.op {
            Op::Map(op, _) if axes.iter().all(|space| depends(set, space)) && !depends(set, others) => op.cost().into(),
            _ => 0,
        };
        self.nest.nodes.iter().zip(self.nest.dependence()).map(cost).sum()
    }

    pub fn epilogue_operations(&self) -> i64 {
        self.operations(&[&self.sides[0].free, &self.sides[1].free], &self.k) + 3 * self.column_sums.len() as i64
    }
}

impl Side {
    pub fn is_in_registers(&self) -> bool {
        self.operands.iter().any(|operand| operand.in_registers)
    }
}

impl Operand {
    fn of(traffic: &Traffic, (node, dtype): (NodeId, DType), spaces: [&Space; 2], batch: AxisSet) -> Option<Self> {
        let (nest, streams) = (traffic.nest, streams_under(traffic, &[node]));
        let mut windows = vec![Window::of(nest, streams.first()?, spaces, batch)?];
        for stream in &streams[1..] {
            let is_known = |window: &Window| window.loads(nest).iter().any(|(load, _)| Some(*load) == stream.load());
            if !windows.iter().any(is_known) {
                windows.extend(Window::of(nest, stream, spaces, batch));
            }
        }
        let largest = &windows[0];
        let is_plain = (largest.load, largest.dtype, largest.shares) == (node, dtype, [1, 1]) && !largest.is_guarded;
        // Only 16-bit tiles can be transposed as they are read.
        let in_registers = !is_plain || !largest.k_major && dtype.bits() != 16;
        let is_whole = windows.iter().all(|window| window.lengths == [None, None]);
        (is_whole || !in_registers).then_some(Self { node, windows, in_registers })
    }
}

/// The loads that `nodes` are computed from, the largest first.
fn streams_under<'a>(traffic: &Traffic<'a>, nodes: &[NodeId]) -> Vec<Stream<'a>> {
    let loads = loads_under(traffic.nest, nodes);
    let is_under = |stream: &&Stream| stream.load().is_some_and(|load| loads.contains(&load));
    let mut streams: Vec<Stream> = traffic.streams.iter().filter(is_under).copied().collect();
    streams.sort_by_key(|stream| -stream.total_bytes.min(stream.buffer_bytes));
    streams
}

/// The length that all `operands` have `along` their own axes (0) or K (1), unless they differ.
fn common_length<'o>(operands: impl IntoIterator<Item = &'o Operand>, along: usize) -> Option<Option<Expr>> {
    let mut lengths = operands.into_iter().map(|operand| &operand.windows[0].lengths[along]);
    let first = lengths.next()?;
    lengths.all(|length| length == first).then(|| first.clone())
}

/// For each side, the narrowest type of the tensor cores that holds its `factors`, for a sum of type `sum`.
fn operand_types(nest: &Nest, factors: &[[NodeId; 2]], sum: DType, exact: bool, target: &Target) -> Option<[DType; 2]> {
    let suits = |side: usize, dtype: DType| {
        let holds = |own: DType| dtype == own || dtype.holds(own);
        // TF32 rounds its operands, and the sums of 8-bit floats keep fewer digits than f32 has.
        let is_allowed = match sum {
            DType::F32 => dtype.is_float() && (dtype.bits() == 16 || !exact),
            _ => dtype.is_integer() && matches!(sum, DType::I32 | DType::U32),
        };
        is_allowed && target.multiplies(dtype) && factors.iter().all(|pair| holds(nest.node(pair[side]).dtype))
    };
    let own = Some(factors[0].map(|node| nest.node(node).dtype))
        .filter(|&[left, right]| left.bits() == 8 && left.multiplies_with(right));
    let wider = [DType::BF16, DType::F16, DType::F32].map(|dtype| [dtype; 2]);
    own.into_iter().chain(wider).find(|dtypes| (0..2).all(|side| suits(side, dtypes[side])))
}

fn staged_results(nest: &Nest, sums: &[Reduction]) -> Option<Vec<NodeId>> {
    let stored = operands(&nest.stores);
    let only_user = |used: NodeId| {
        let mut users = (0..nest.nodes.len()).map(NodeId::new).filter(|&id| {
            let mut uses = false;
            nest.node(id).op.for_each_operand(&mut |operand| uses |= operand == used);
            uses
        });
        users.next().filter(|_| users.next().is_none() && !stored.contains(&used))
    };
    let results: Vec<NodeId> = sums.iter().map(|sum| only_user(sum.node)).collect::<Option<_>>()?;
    let rounded = |&result: &NodeId| {
        let user = only_user(result).filter(|_| nest.node(result).dtype == DType::F32)?;
        let is_half = matches!(nest.node(user).dtype, DType::BF16 | DType::F16);
        (is_half && matches!(nest.node(user).op, Op::Map(ScalarOp::Convert, _))).then_some(user)
    };
    let rounded: Option<Vec<NodeId>> = results.iter().map(rounded).collect();
    let are_alike = |nodes: &Vec<NodeId>| nodes.iter().all(|&node| nest.node(node).dtype == nest.node(nodes[0]).dtype);
    rounded.into_iter().chain([results]).find(are_alike)
}
