//! Control flow, variables and addresses: the part of building a function that all machines share.

use inkwell::IntPredicate;
use inkwell::basic_block::BasicBlock;
use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::llvm_sys::core::LLVMBuildGEP2;
use inkwell::module::Module;
use inkwell::types::{AsTypeRef, BasicTypeEnum};
use inkwell::values::VectorValue;
use inkwell::values::{AsValueRef, BasicValueEnum, FunctionValue, IntValue, PhiValue, PointerValue};
use xlac_ir::DType;
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::{Address, Block, Inst, Memory, Program, Reg, Stmt, Type, Var};

use super::failure;
use crate::error::Error;
use crate::legalize::Definitions;

pub type Value<'c> = BasicValueEnum<'c>;
/// A vector of `Bool` as words of all ones or zeros. `masks.rs` says why.
#[derive(Clone, Copy)]
pub struct Mask<'c> {
    pub words: VectorValue<'c>,
    /// Where the flags themselves were computed, and are as good as the words.
    pub home: Option<BasicBlock<'c>>,
}

pub type Built<T> = Result<T, Error>;

/// The instructions that differ between machines.
pub trait Platform<'c> {
    /// Anything but arithmetic, the rearrangement of lanes, and `Get`.
    fn define(&self, e: &Emitter<'_, 'c>, inst: &Inst, ty: Type) -> Built<Value<'c>>;
    fn store(&self, e: &Emitter<'_, 'c>, address: &Address, value: Reg) -> Built<()>;
    /// A barrier or a fence.
    fn synchronize(&self, e: &Emitter<'_, 'c>, stmt: &Stmt) -> Built<()>;

    /// How often a loop runs, for a code generator that allocates registers. Without this, LLVM takes the most deeply
    /// nested loop for the hottest, and may spill in the one that really is.
    fn expected_trips(&self, _known: Option<i64>, _body: &Block) -> Option<i64> {
        None
    }

    fn prefetch(&self, e: &Emitter<'_, 'c>, pointer: Value<'c>) -> Built<()> {
        e.prefetch(pointer)
    }

    /// Gives the variables that change, with their new values.
    fn matrix(&self, _: &Emitter<'_, 'c>, _: &Matrix) -> Built<Vec<(Var, Value<'c>)>> {
        Err(failure("the machine has no matrix units"))
    }
}

pub struct Emitter<'a, 'c> {
    pub context: &'c Context,
    pub module: &'a Module<'c>,
    pub builder: Builder<'c>,
    pub program: &'a Program,
    pub arguments: Vec<PointerValue<'c>>,
    shared: Vec<PointerValue<'c>>,
    function: FunctionValue<'c>,
    definitions: Definitions<'a>,
    regs: Vec<Option<Value<'c>>>,
    /// For each register, if masks are kept as words; otherwise empty.
    pub masks: Vec<Option<Mask<'c>>>,
    /// What each variable holds at the point being built.
    vars: Vec<Value<'c>>,
}

impl<'a, 'c> Emitter<'a, 'c> {
    pub fn new(
        context: &'c Context,
        module: &'a Module<'c>,
        program: &'a Program,
        function: FunctionValue<'c>,
    ) -> Self {
        let mut e = Self {
            context,
            module,
            builder: context.create_builder(),
            program,
            arguments: Vec::new(),
            shared: Vec::new(),
            function,
            definitions: Definitions::new(program),
            regs: vec![None; program.regs.len()],
            masks: Vec::new(),
            vars: Vec::new(),
        };
        e.vars = program.vars.iter().map(|&ty| e.ty(ty).const_zero()).collect();
        e.builder.position_at_end(e.new_block());
        e
    }

    /// Lays the shared arrays out from `base` on.
    pub fn place_shared(&mut self, base: PointerValue<'c>) {
        let byte = self.context.i8_type().into();
        let place = |start: &i64| self.advance(byte, base.into(), self.int(DType::I64, *start)).into_pointer_value();
        self.shared = self.program.shared_layout().0.iter().map(place).collect();
    }

    pub fn get(&self, reg: Reg) -> Value<'c> {
        self.narrow_mask(reg).or(self.regs[reg.index()]).expect("a register is defined before its uses")
    }

    pub fn variable(&self, var: Var) -> Value<'c> {
        self.vars[var.index()]
    }

    fn new_block(&self) -> BasicBlock<'c> {
        self.context.append_basic_block(self.function, "")
    }

    fn here(&self) -> BasicBlock<'c> {
        self.builder.get_insert_block().expect("the builder has a position")
    }

    /// Goes on in `block`, which is placed next so that the code keeps the program's order.
    fn enter(&self, block: BasicBlock<'c>) -> Built<()> {
        block.move_after(self.here()).map_err(|()| failure("a block has no function"))?;
        self.builder.position_at_end(block);
        Ok(())
    }

    /// A pointer, or with a vector of `counts` a vector of pointers, that many elements further.
    pub fn advance(&self, element: BasicTypeEnum<'c>, pointer: Value<'c>, counts: Value<'c>) -> Value<'c> {
        let (builder, indices) = (self.builder.as_mut_ptr(), &mut counts.as_value_ref());
        // SAFETY: one integer index is valid for any sized type, and all handles belong to this context.
        // inkwell's own wrapper takes no vectors.
        unsafe {
            Value::new(LLVMBuildGEP2(builder, element.as_type_ref(), pointer.as_value_ref(), indices, 1, c"".as_ptr()))
        }
    }

    /// Where `address` points but for a constant number of elements, which is given too.
    pub fn base(&self, address: &Address, dtype: DType) -> (Value<'c>, i64) {
        let (offset, displacement) = self.definitions.displaced(address);
        (self.advance(self.ty(Type::scalar(dtype)), self.memory(address.memory), self.get(offset)), displacement)
    }

    pub fn memory(&self, memory: Memory) -> Value<'c> {
        match memory {
            Memory::Argument(index) => self.arguments[index as usize].into(),
            Memory::Shared(index) => self.shared[index as usize].into(),
        }
    }

    /// It is made in the entry block, so that a loop does not grow the stack.
    pub fn stack_slot(&self, ty: BasicTypeEnum<'c>) -> Built<Value<'c>> {
        let (builder, entry) = (self.context.create_builder(), self.function.get_first_basic_block());
        builder.position_before(&entry.and_then(|entry| entry.get_first_instruction()).expect("arguments are loaded"));
        Ok(builder.build_alloca(ty, "")?.into())
    }

    pub fn pointer(&self, address: &Address, dtype: DType) -> Value<'c> {
        match self.base(address, dtype) {
            (base, 0) => base,
            (base, rest) => self.advance(self.ty(Type::scalar(dtype)), base, self.int(DType::I64, rest)),
        }
    }

    /// Builds `then`, which changes no variable, under a condition.
    pub fn when(&self, condition: Value<'c>, then: impl FnOnce() -> Built<()>) -> Built<()> {
        let (inside, after) = (self.new_block(), self.new_block());
        self.builder.build_conditional_branch(condition.into_int_value(), inside, after)?;
        self.enter(inside)?;
        then()?;
        self.builder.build_unconditional_branch(after)?;
        self.enter(after)
    }

    /// Builds two alternatives that change no variable.
    pub fn either(&self, condition: Value<'c>, arms: [&dyn Fn() -> Built<()>; 2]) -> Built<()> {
        let (starts, after) = ([self.new_block(), self.new_block()], self.new_block());
        self.builder.build_conditional_branch(condition.into_int_value(), starts[0], starts[1])?;
        for (start, arm) in starts.into_iter().zip(arms) {
            self.enter(start)?;
            arm()?;
            self.builder.build_unconditional_branch(after)?;
        }
        self.enter(after)
    }

    /// The same, for alternatives that each give a value.
    pub fn choose(&self, condition: Value<'c>, arms: [&dyn Fn() -> Built<Value<'c>>; 2]) -> Built<Value<'c>> {
        let ends = std::cell::RefCell::new(Vec::new());
        let arm = |number: usize| arms[number]().map(|value| ends.borrow_mut().push((value, self.here())));
        self.either(condition, [&|| arm(0), &|| arm(1)])?;
        let ends = ends.into_inner();
        let chosen = self.builder.build_phi(ends[0].0.get_type(), "")?;
        ends.iter().for_each(|(value, block)| chosen.add_incoming(&[(value, *block)]));
        Ok(chosen.as_basic_value())
    }

    pub fn block(&mut self, platform: &impl Platform<'c>, block: &Block) -> Built<()> {
        for stmt in block {
            match stmt {
                Stmt::Let(reg, Inst::Get(var)) => self.regs[reg.index()] = Some(self.vars[var.index()]),
                Stmt::Let(reg, inst) => {
                    let ty = self.program.ty(*reg);
                    let value = self.portable(inst, ty).unwrap_or_else(|| platform.define(self, inst, ty))?;
                    self.regs[reg.index()] = Some(value);
                    if ty.dtype == DType::Bool && ty.lanes > 1 && !self.masks.is_empty() {
                        self.masks[reg.index()] = Some(self.widen_mask(inst, value, ty.lanes)?);
                    }
                }
                Stmt::Set(var, value) => self.vars[var.index()] = self.get(*value),
                Stmt::Store(address, value) => platform.store(self, address, *value)?,
                Stmt::Prefetch(address) => platform.prefetch(self, self.pointer(address, DType::U8))?,
                Stmt::If { condition, then, otherwise } => {
                    self.branch(platform, *condition, [then, otherwise], &assigned(stmt))?;
                }
                Stmt::For { counter, start, end, step, body } => {
                    let [start, end] = [start, end].map(|reg| self.get(*reg).into_int_value());
                    let bounds = start.get_sign_extended_constant().zip(end.get_sign_extended_constant());
                    let trips =
                        platform.expected_trips(bounds.map(|(start, end)| end.saturating_sub(start) / step), body);
                    let counting = Counting { start, end, step: *step, trips };
                    self.count(counting, &assigned(stmt), |e, current| {
                        e.regs[counter.index()] = Some(current.into());
                        e.block(platform, body)
                    })?;
                }
                Stmt::While { head, condition, body } => {
                    self.repeat(platform, head, *condition, body, &assigned(stmt))?
                }
                Stmt::Matrix(step) => {
                    platform.matrix(self, step)?.into_iter().for_each(|(var, value)| self.vars[var.index()] = value);
                }
                Stmt::Amx(product) => self.tile_product(product)?,
                Stmt::Strip(_) => return Err(failure("the machine has no units for strips")),
                Stmt::Barrier | Stmt::WarpBarrier | Stmt::Fence => platform.synchronize(self, stmt)?,
            }
        }
        Ok(())
    }

    /// The current block, and what `vars` hold at its end.
    fn edge(&self, vars: &[Var]) -> Edge<'c> {
        Edge { from: self.here(), values: vars.iter().map(|var| self.vars[var.index()]).collect() }
    }

    fn resume(&mut self, vars: &[Var], edge: &Edge<'c>) {
        for (var, &value) in vars.iter().zip(&edge.values) {
            self.vars[var.index()] = value;
        }
    }

    /// Enters `block`, where each of `vars` is whatever the edge that led there brought.
    fn join(&mut self, block: BasicBlock<'c>, vars: &[Var], edges: &[Edge<'c>]) -> Built<Vec<PhiValue<'c>>> {
        self.enter(block)?;
        let mut phis = Vec::new();
        for var in vars {
            let phi = self.builder.build_phi(self.vars[var.index()].get_type(), "")?;
            self.vars[var.index()] = phi.as_basic_value();
            phis.push(phi);
        }
        edges.iter().for_each(|edge| edge.feed(&phis));
        Ok(phis)
    }

    fn branch(&mut self, platform: &impl Platform<'c>, condition: Reg, arms: [&Block; 2], vars: &[Var]) -> Built<()> {
        let (before, after) = (self.edge(vars), self.new_block());
        let starts = [self.new_block(), if arms[1].is_empty() { after } else { self.new_block() }];
        self.builder.build_conditional_branch(self.get(condition).into_int_value(), starts[0], starts[1])?;
        let mut edges = Vec::new();
        for (start, arm) in starts.into_iter().zip(arms).filter(|(start, _)| *start != after) {
            self.enter(start)?;
            self.resume(vars, &before);
            self.block(platform, arm)?;
            edges.push(self.edge(vars));
            self.builder.build_unconditional_branch(after)?;
        }
        edges.extend(arms[1].is_empty().then_some(before));
        self.join(after, vars, &edges).map(drop)
    }

    /// A counted loop that tests at its bottom.
    pub fn count(
        &mut self,
        Counting { start, end, step, trips }: Counting<'c>,
        vars: &[Var],
        body: impl FnOnce(&mut Self, IntValue<'c>) -> Built<()>,
    ) -> Built<()> {
        let (top, after) = (self.new_block(), self.new_block());
        let mut exits = Vec::new();
        let runs = self.builder.build_int_compare(IntPredicate::SLT, start, end, "")?;
        if runs.get_zero_extended_constant() == Some(1) {
            self.builder.build_unconditional_branch(top)?;
        } else {
            self.builder.build_conditional_branch(runs, top, after)?;
            exits.push(self.edge(vars));
        }
        let before = self.here();
        let phis = self.join(top, vars, &[self.edge(vars)])?;
        let counter = self.builder.build_phi(start.get_type(), "")?;
        let current = counter.as_basic_value().into_int_value();
        body(self, current)?;
        let next = self.builder.build_int_nsw_add(current, start.get_type().const_int(step as u64, false), "")?;
        counter.add_incoming(&[(&start, before), (&next, self.here())]);
        let again = self.builder.build_int_compare(IntPredicate::SLT, next, end, "")?;
        let branch = self.builder.build_conditional_branch(again, top, after)?;
        if let Some(trips) = trips {
            let [taken, left] = [(trips - 1).clamp(1, 1 << 16), 1].map(|weight| self.int(DType::I32, weight).into());
            let weights =
                self.context.metadata_node(&[self.context.metadata_string("branch_weights").into(), taken, left]);
            branch.set_metadata(weights, self.context.get_kind_id("prof")).map_err(failure)?;
        }
        self.edge(vars).feed(&phis);
        exits.push(self.edge(vars));
        self.join(after, vars, &exits).map(drop)
    }

    fn repeat(
        &mut self,
        platform: &impl Platform<'c>,
        head: &Block,
        condition: Reg,
        body: &Block,
        vars: &[Var],
    ) -> Built<()> {
        let (top, inside, after) = (self.new_block(), self.new_block(), self.new_block());
        self.builder.build_unconditional_branch(top)?;
        let phis = self.join(top, vars, &[self.edge(vars)])?;
        self.block(platform, head)?;
        let exit = self.edge(vars);
        self.builder.build_conditional_branch(self.get(condition).into_int_value(), inside, after)?;
        self.enter(inside)?;
        self.block(platform, body)?;
        self.edge(vars).feed(&phis);
        self.builder.build_unconditional_branch(top)?;
        self.resume(vars, &exit);
        self.enter(after)
    }
}

pub struct Counting<'c> {
    pub start: IntValue<'c>,
    pub end: IntValue<'c>,
    pub step: i64,
    /// See [`Platform::expected_trips`].
    pub trips: Option<i64>,
}

struct Edge<'c> {
    from: BasicBlock<'c>,
    values: Vec<Value<'c>>,
}

impl<'c> Edge<'c> {
    fn feed(&self, phis: &[PhiValue<'c>]) {
        for (phi, value) in phis.iter().zip(&self.values) {
            phi.add_incoming(&[(value, self.from)]);
        }
    }
}

/// The variables that a statement may change.
fn assigned(stmt: &Stmt) -> Vec<Var> {
    let mut vars = Vec::new();
    stmt.walk(&mut |stmt| match stmt {
        Stmt::Set(var, _) => vars.push(*var),
        Stmt::Matrix(step) => vars.extend(step.operands().1),
        _ => {}
    });
    vars.sort_unstable();
    vars.dedup();
    vars
}
