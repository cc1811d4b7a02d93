//! Short ways to write kernels and to check them.

use std::sync::Arc;

use xlac_ir::index::{Expr, Guard, axes_of, linearize};
use xlac_ir::kernel::{Buffer, BufferId, Form, Kernel, Nest, NestBuilder, NodeId, Op, Span, Step, Store};
use xlac_ir::lir::Module;
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarOp};
use xlac_ir::{DType, Target};

use super::oracle;
use crate::emulate;
use crate::schedule::{Schedule, alternatives};

pub fn schedule(kernel: &Kernel, target: &Target) -> Module {
    Schedule::choose(kernel, target).lower(kernel, target)
}

/// Few cores, so that small nests fill them.
pub fn targets() -> [Target; 3] {
    [
        Target { cores: 4, scratch_bytes: 227 << 10, ..Target::SM_80 },
        Target { cores: 1, scratch_bytes: 64 << 10, ..Target::GFX90A },
        Target::X86_64_V3,
    ]
}

/// The buffers of a kernel, and the nest being written. Arithmetic is on `I32`, so that any order gives one result.
#[derive(Default)]
pub struct Sketch {
    buffers: Vec<Buffer>,
    pub nodes: NestBuilder,
    pub stores: Vec<Store>,
    extents: Vec<i64>,
    /// Whether the checks run every schedule that a tuner may pick.
    pub tuned: bool,
}

impl Sketch {
    pub fn over(extents: &[i64]) -> Self {
        Self { extents: extents.into(), ..Self::default() }
    }

    pub fn axis(&self, axis: usize) -> Expr {
        axes_of(&self.extents).swap_remove(axis)
    }

    /// The offset into a row-major array with these axes.
    pub fn offset(&self, axes: &[usize]) -> Expr {
        let (coords, dims): (Vec<_>, Vec<_>) = axes.iter().map(|&axis| (self.axis(axis), self.extents[axis])).unzip();
        linearize(&coords, &dims)
    }

    pub fn buffer(&mut self, dtype: DType, elements: i64) -> BufferId {
        self.buffers.push(Buffer { dtype, elements, written: false });
        BufferId::new(self.buffers.len() - 1)
    }

    pub fn int(&mut self, value: i64) -> NodeId {
        self.nodes.constant(Scalar::from_int(DType::I32, value.into()))
    }

    pub fn op(&mut self, op: ScalarOp, operands: &[NodeId]) -> NodeId {
        self.nodes.map(op, operands, if op.is_predicate() { DType::Bool } else { DType::I32 })
    }

    pub fn load_if(&mut self, buffer: BufferId, offset: Expr, guard: Guard) -> NodeId {
        let value = self.nodes.push(Op::Load { buffer, offset, guard }, self.buffers[buffer.index()].dtype);
        self.nodes.convert(value, DType::I32)
    }

    pub fn load(&mut self, buffer: BufferId, axes: &[usize]) -> NodeId {
        self.load_if(buffer, self.offset(axes), Guard::default())
    }

    pub fn input(&mut self, dtype: DType, axes: &[usize]) -> NodeId {
        let buffer = self.buffer(dtype, self.offset(axes).bounds().1 + 1);
        self.load(buffer, axes)
    }

    pub fn store_at(&mut self, buffer: BufferId, offset: Expr, value: NodeId) -> &mut Store {
        self.buffers[buffer.index()].written = true;
        let value = self.nodes.convert(value, self.buffers[buffer.index()].dtype);
        self.stores.push(Store::new(buffer, offset, value));
        self.stores.last_mut().unwrap()
    }

    pub fn store(&mut self, buffer: BufferId, axes: &[usize], value: NodeId) {
        self.store_at(buffer, self.offset(axes), value);
    }

    pub fn output(&mut self, dtype: DType, axes: &[usize], value: NodeId) {
        let buffer = self.buffer(dtype, self.offset(axes).bounds().1 + 1);
        self.store(buffer, axes, value);
    }

    pub fn reduce(&mut self, span: Span, op: ScalarOp, input: NodeId) -> NodeId {
        let dtype = self.nodes.node(input).dtype;
        let combiner = Arc::new(ScalarFn::binary(op, dtype));
        let inits = vec![self.nodes.constant(combiner.identity().unwrap())];
        let all = self.nodes.push(Op::Reduce { span, combiner, inputs: vec![input], inits }, dtype);
        self.nodes.push(Op::Result(all, 0), dtype)
    }

    /// Ends the nest, and starts one over `next`.
    pub fn step(&mut self, form: Form, outer: usize, next: &[i64]) -> Step {
        let (nodes, stores) = (std::mem::take(&mut self.nodes).finish(), std::mem::take(&mut self.stores));
        Step::Nest(Nest { extents: std::mem::replace(&mut self.extents, next.into()), outer, form, nodes, stores })
    }

    #[track_caller]
    pub fn check_nest(mut self, form: Form, outer: usize) -> Module {
        let step = self.step(form, outer, &[]);
        self.check(vec![step])
    }

    pub fn kernel(self, steps: Vec<Step>) -> Kernel {
        Kernel::new(self.buffers, steps)
    }

    /// Runs the schedules for each target against the oracle, and gives that for the first.
    #[track_caller]
    pub fn check(self, steps: Vec<Step>) -> Module {
        let [first, ..] = self.check_on(steps, targets());
        first
    }

    #[track_caller]
    pub fn check_on<const N: usize>(self, steps: Vec<Step>, targets: [Target; N]) -> [Module; N] {
        let (tuned, kernel) = (self.tuned, self.kernel(steps));
        let mut seed = 1u64;
        let mut random = |dtype: DType| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            Scalar::from_int(dtype, (seed >> 40) as i128 % 61)
        };
        let fill = |buffer: &Buffer| (0..buffer.elements).map(|_| random(buffer.dtype)).collect();
        let mut memory: oracle::Memory = kernel.buffers.iter().map(fill).collect();
        let bytes = |memory: &oracle::Memory| -> Vec<Vec<u8>> {
            let element = |value: &Scalar| value.bits().to_le_bytes().into_iter().take(value.dtype().bytes() as usize);
            memory.iter().map(|buffer| buffer.iter().flat_map(element).collect()).collect()
        };
        let inputs = bytes(&memory);
        oracle::run(&kernel.steps, &mut memory);
        let expected = bytes(&memory);
        let spare = |step: &Step| if let Step::Loop(inner) = step { inner.swaps.clone() } else { Vec::new() };
        let spare: Vec<_> = kernel.steps.iter().flat_map(spare).map(|(_, next)| next.index()).collect();

        targets.map(|target| {
            let warp = target.warp();
            let scheduled = schedule(&kernel, &target);
            let shared = scheduled.launches.iter().map(|launch| launch.shared_layout().1).max().unwrap_or(0);
            assert!(warp == 1 || shared <= target.scratch_bytes.into(), "{kernel}");
            let mut on_a_small_card = scheduled.clone();
            let cooperative = on_a_small_card.launches.iter_mut().filter(|launch| launch.cooperative);
            cooperative.for_each(|launch| launch.blocks = launch.blocks.min(2));
            let others = if tuned { alternatives(&kernel, &target).split_off(1) } else { Vec::new() };
            assert!(!tuned || !others.is_empty(), "{kernel}");
            let others = others.iter().map(|other| other.lower(&kernel, &target));
            for run in [scheduled.clone()]
                .into_iter()
                .chain((on_a_small_card != scheduled).then_some(on_a_small_card))
                .chain(others)
            {
                let mut buffers = inputs.clone();
                emulate::run(&run, warp, &mut buffers).unwrap_or_else(|error| panic!("{error}\n{kernel}"));
                for buffer in (0..buffers.len()).filter(|buffer| !spare.contains(buffer)) {
                    let wrong = buffers[buffer].iter().zip(&expected[buffer]).position(|(found, right)| found != right);
                    assert_eq!(wrong, None, "the first wrong byte of b{buffer}, with warps of {warp}, in\n{kernel}");
                }
            }
            scheduled
        })
    }
}
