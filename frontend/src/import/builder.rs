//! Walks regions, keeping track of what each StableHLO value has become.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::TensorType;
use xlac_ir::graph::{Graph, MeshAxis, Origin, Value};
use xlac_ir::scalar::Scalar;

use super::types::{Parts, part_types};
use super::{Check, Distribution, Result, SourceOp};
use crate::diagnostics::Diagnostic;
use crate::limits;
use crate::module::{self, Op, OpId, Region, ValueId};

/// What all the graphs of a module share.
pub struct Context {
    pub origins: Vec<SourceOp>,
    pub errors: Vec<Diagnostic>,
    /// `None` while a function is being imported.
    pub callees: FxHashMap<OpId, Option<Arc<Graph>>>,
    /// Whether `check` ops count, or are left out.
    pub checking: bool,
    pub distribution: Option<Distribution>,
    /// Inside a manual region, the axes along which each device is on its own.
    pub manual_axes: Option<Vec<MeshAxis>>,
    depth: usize,
}

impl Context {
    pub fn new(checking: bool, distribution: Option<Distribution>) -> Self {
        Self {
            origins: Vec::new(),
            errors: Vec::new(),
            callees: FxHashMap::default(),
            checking,
            distribution,
            manual_axes: None,
            depth: 0,
        }
    }
}

/// One graph under construction.
pub struct Builder<'c> {
    pub context: &'c mut Context,
    pub graph: Graph,
    /// The checks so far, each with its two values. Only the entry function's graph can return them.
    pub checks: Option<Vec<(Check, [Value; 2])>>,
    bound: FxHashMap<ValueId, Parts>,
}

impl<'c> Builder<'c> {
    pub fn new(context: &'c mut Context, owner: Op) -> Self {
        let mut builder = Self { context, graph: Graph::default(), checks: None, bound: FxHashMap::default() };
        builder.attribute_to(owner);
        builder
    }

    fn attribute_to(&mut self, op: Op) {
        self.graph.origin = Some(Origin::new(self.context.origins.len()));
        self.context.origins.push(SourceOp { name: op.name().into(), location: op.location().clone() });
    }

    /// A new graph whose results are what `build` returns.
    pub fn nested(&mut self, owner: Op, build: impl FnOnce(&mut Builder) -> Result<Vec<Value>>) -> Result<Graph> {
        let mut inner = Builder::new(self.context, owner);
        inner.graph.results = build(&mut inner)?;
        Ok(inner.graph)
    }

    /// Makes graph parameters for `values`.
    pub fn declare<'m>(&mut self, owner: Op, values: impl IntoIterator<Item = module::Value<'m>>) -> Result<()> {
        for value in values {
            let parts = part_types(owner, value.ty())?.into_iter().map(|ty| self.graph.parameter(ty)).collect();
            self.bind(value, parts);
        }
        Ok(())
    }

    pub fn bind(&mut self, value: module::Value, parts: Parts) {
        self.bound.insert(value.id, parts);
    }

    /// A constant from an enclosing region is made again here.
    pub fn parts(&mut self, user: Op, value: module::Value) -> Result<Parts> {
        if let Some(parts) = self.bound.get(&value.id) {
            return Ok(parts.clone());
        }
        let constant = value.definition().filter(|&op| is_constant(op));
        let parts = self.constant(constant.ok_or_else(|| {
            user.error("only constants can come from outside the region of a reduction, scatter or sort")
        })?)?;
        self.bind(value, parts.clone());
        Ok(parts)
    }

    /// Imports the ops of `region`, whose arguments are bound, into this graph, and gives its results.
    pub fn run(&mut self, owner: Op, region: Region) -> Result<Vec<Parts>> {
        if region.terminator().is_none() {
            return Err(owner.error("is only declared, and has no body"));
        }
        if self.context.depth == limits::CALLS {
            return Err(
                owner.error(format!("calls and regions nest deeper than {}, which is the limit", limits::CALLS))
            );
        }
        let origin = self.graph.origin;
        self.context.depth += 1;
        let outcome = region.ops().try_for_each(|op| self.op(op));
        self.context.depth -= 1;
        self.graph.origin = origin;
        outcome?;
        region.results().map(|value| self.parts(owner, value)).collect()
    }

    /// Imports `region` into this graph, with `arguments` for its own.
    pub fn inline(&mut self, owner: Op, region: Region, arguments: &[Parts]) -> Result<Vec<Parts>> {
        if region.arguments().len() != arguments.len() {
            return Err(owner.error(format!("expected a region of {} arguments", arguments.len())));
        }
        for (argument, parts) in region.arguments().zip(arguments) {
            if self.graph.types(parts) != part_types(owner, argument.ty())? {
                return Err(owner.error(format!("a region's argument of type {} is given another type", argument.ty())));
            }
            self.bind(argument, parts.clone());
        }
        self.run(owner, region)
    }

    /// Zeros stand in for the results of an op that fails, so that one run reports several errors.
    fn op(&mut self, op: Op) -> Result<()> {
        self.attribute_to(op);
        let types = op.results().map(|result| part_types(op, result.ty())).collect::<Result<Vec<_>>>()?;
        let operands = op.operands().map(|operand| self.parts(op, operand)).collect::<Result<Vec<_>>>()?;
        let types_in_order = types.concat();
        let lowered = self.lower(op, &operands, &types_in_order).and_then(|values| {
            let as_declared = values.iter().map(|&value| self.graph.ty(value)).eq(&types_in_order);
            as_declared.then_some(values).ok_or_else(|| op.error("its result types do not follow from its operands"))
        });
        let mut values = match lowered {
            Ok(values) => values.into_iter(),
            Err(error) if self.context.errors.len() + 1 >= limits::ERRORS => return Err(error),
            Err(error) => {
                self.context.errors.push(error);
                self.zeros(&types_in_order).into_iter()
            }
        };
        for (result, types) in op.results().zip(&types) {
            self.bind(result, values.by_ref().take(types.len()).collect());
        }
        Ok(())
    }

    pub fn zeros(&mut self, types: &[TensorType]) -> Vec<Value> {
        types.iter().map(|ty| self.graph.splat(Scalar::zero(ty.dtype), &ty.dims)).collect()
    }

    /// `number` in the type and shape of `like`, wrapping around if that is an integer.
    pub fn int_like(&mut self, number: i128, like: Value) -> Value {
        let ty = self.graph.ty(like).clone();
        self.graph.splat(Scalar::from_int(ty.dtype, number), &ty.dims)
    }

    pub fn is_empty(&self, value: Value) -> bool {
        self.graph.ty(value).elements() == 0
    }

    /// Applies `build` to each of `parts`.
    pub fn each(&mut self, parts: &[Value], mut build: impl FnMut(&mut Graph, Value) -> Value) -> Vec<Value> {
        parts.iter().map(|&part| build(&mut self.graph, part)).collect()
    }
}

pub fn is_constant(op: Op) -> bool {
    matches!(op.name(), "stablehlo.constant" | "chlo.constant" | "arith.constant" | "sdy.constant")
}

/// The parts of several values in one list.
pub fn flatten(values: &[Parts]) -> Vec<Value> {
    values.iter().flatten().copied().collect()
}
