//! A StableHLO module as plain data, and the handles that walk it.

mod attributes;
mod dimensions;
mod types;

use std::fmt::Display;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use xlac_runtime::format::DynamicSizes;

pub(super) use self::attributes::HANDLER_ATTRIBUTES;
pub use self::attributes::{Attr, Attributes, Dense, Dict, Fields};
pub(crate) use self::dimensions::{DimensionNumbers, GATHER, SCATTER, dimensions, other_dimensions};
pub use self::types::{DYNAMIC, Element, Kind, Quantized, Scalar, Tensor, Type, commas, size_text};
use crate::diagnostics::{Diagnostic, Location, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OpId(pub u32);

/// Values are numbered from zero across the whole module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub u32);

#[derive(Clone, Debug)]
pub(super) struct OpData {
    pub name: Arc<str>,
    pub operands: SmallVec<[ValueId; 4]>,
    pub results: SmallVec<[ValueId; 4]>,
    pub regions: Vec<RegionData>,
    pub attributes: Dict,
    pub location: Location,
}

/// A region's only block. A declaration's region has no ops.
#[derive(Clone, Debug, Default)]
pub(super) struct RegionData {
    pub arguments: Vec<ValueId>,
    pub ops: Vec<OpId>,
}

#[derive(Clone, Debug)]
struct ValueData {
    ty: Type,
    definition: Option<OpId>,
    /// Only a function's arguments have names.
    name: Option<Arc<str>>,
}

/// A whole program. Every value is defined before it is used.
#[derive(Clone, Debug)]
pub struct Module {
    pub source: Arc<Source>,
    pub attributes: Dict,
    /// The platforms that a serialized export was lowered for, in the order of their indices.
    pub platforms: Vec<String>,
    /// How the entry function's static types stand for dynamic ones, once they have been padded.
    pub dynamic: Option<DynamicSizes>,
    ops: Vec<OpData>,
    values: Vec<ValueData>,
    body: Vec<OpId>,
    symbols: FxHashMap<Arc<str>, OpId>,
}

impl Module {
    pub fn name(&self) -> Option<&str> {
        self.attributes.get("sym_name")?.as_str()
    }

    /// Makes the module one for these devices, whatever it says itself.
    pub fn set_devices(&mut self, replicas: u32, partitions: u32) {
        let counts = [("mhlo.num_replicas", replicas), ("mhlo.num_partitions", partitions)];
        let others = self.attributes.iter().filter(|(name, _)| counts.iter().all(|count| count.0 != &**name)).cloned();
        self.attributes = others.chain(counts.map(|(name, count)| (name.into(), Attr::Int(count.into())))).collect();
    }

    /// The ops at the top level: functions, and meshes.
    pub fn body(&self) -> impl Iterator<Item = Op<'_>> {
        self.body.iter().map(|&id| self.op(id))
    }

    /// Every op at any depth, each after the ops of its regions.
    pub fn all_ops(&self) -> impl ExactSizeIterator<Item = Op<'_>> {
        (0..self.ops.len() as u32).map(|id| self.op(OpId(id)))
    }

    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        self.body().filter_map(Function::new)
    }

    /// The top-level op with this `sym_name`.
    pub fn symbol(&self, name: &str) -> Option<Op<'_>> {
        self.symbols.get(name).map(|&id| self.op(id))
    }

    pub fn function(&self, name: &str) -> Option<Function<'_>> {
        self.symbol(name).and_then(Function::new)
    }

    /// The function named `main`, or else the only public one.
    pub fn entry(&self) -> Result<Function<'_>, Diagnostic> {
        let mut public = self.functions().filter(|function| function.is_public());
        let only = public.next().filter(|_| public.next().is_none());
        let missing =
            || Diagnostic::new("the module has no function named `main`").at(&self.source, Location::default());
        self.function("main").or(only).ok_or_else(missing)
    }

    pub fn op(&self, id: OpId) -> Op<'_> {
        Op { module: self, id }
    }

    pub fn value(&self, id: ValueId) -> Value<'_> {
        Value { module: self, id }
    }

    fn values<'m>(&'m self, ids: &'m [ValueId]) -> impl Values<'m> {
        ids.iter().map(|&id| self.value(id))
    }

    pub(super) fn new(source: Arc<Source>, attributes: Dict) -> Self {
        Self {
            source,
            attributes,
            platforms: vec![],
            dynamic: None,
            ops: vec![],
            values: vec![],
            body: vec![],
            symbols: FxHashMap::default(),
        }
    }

    pub(super) fn add_value(&mut self, ty: Type) -> ValueId {
        self.values.push(ValueData { ty, definition: None, name: None });
        ValueId(self.values.len() as u32 - 1)
    }

    /// Values are numbered in the order in which they are added.
    pub(super) fn next_value(&self) -> ValueId {
        ValueId(self.values.len() as u32)
    }

    pub(super) fn set_type(&mut self, value: ValueId, ty: Type) {
        self.values[value.0 as usize].ty = ty;
    }

    pub(super) fn set_name(&mut self, value: ValueId, name: Option<Arc<str>>) {
        self.values[value.0 as usize].name = name;
    }

    pub(super) fn add_op(&mut self, op: OpData) -> OpId {
        let id = OpId(self.ops.len() as u32);
        for result in &op.results {
            self.values[result.0 as usize].definition = Some(id);
        }
        self.ops.push(op);
        id
    }

    /// Turns the arguments of `function` at some positions, which ascend, into constants.
    pub(super) fn fix_arguments(&mut self, function: OpId, constants: Vec<(usize, Dense)>) {
        let OpData { regions, attributes, location, .. } = &mut self.ops[function.0 as usize];
        let is_kept = |position: &usize| constants.binary_search_by_key(position, |constant| constant.0).is_err();
        let (arguments, location) = (std::mem::take(&mut regions[0].arguments), location.clone());
        regions[0].arguments = (0..arguments.len()).filter(is_kept).map(|position| arguments[position]).collect();
        let rest = |list: &Attr| {
            let items = list.as_array().unwrap_or_default();
            Attr::Array((0..items.len()).filter(is_kept).map(|position| items[position].clone()).collect())
        };
        let shortened = |(name, attr): &(Arc<str>, Attr)| match (&**name, attr) {
            ("arg_attrs", list) => (name.clone(), rest(list)),
            ("function_type", Attr::Dict(sides)) => {
                let side = |(side, list): &(Arc<str>, Attr)| {
                    (side.clone(), if &**side == "inputs" { rest(list) } else { list.clone() })
                };
                (name.clone(), Attr::Dict(sides.iter().map(side).collect()))
            }
            _ => (name.clone(), attr.clone()),
        };
        *attributes = attributes.iter().map(shortened).collect();
        let constant = |(position, value): (usize, Dense)| {
            self.set_type(arguments[position], Type::Tensor(value.ty.clone()));
            self.add_op(OpData {
                name: "stablehlo.constant".into(),
                operands: SmallVec::new(),
                results: SmallVec::from_slice(&[arguments[position]]),
                regions: Vec::new(),
                attributes: Dict::from_iter([("value".into(), Attr::Dense(value))]),
                location: location.clone(),
            })
        };
        let constants = Vec::from_iter(constants.into_iter().map(constant));
        self.ops[function.0 as usize].regions[0].ops.splice(0..0, constants);
    }

    pub(super) fn add_to_body(&mut self, id: OpId) {
        if let Some(Attr::Str(name)) = self.op(id).attr("sym_name") {
            self.symbols.insert(name.clone(), id);
        }
        self.body.push(id);
    }
}

/// A run of values.
pub trait Values<'m>: ExactSizeIterator<Item = Value<'m>> + DoubleEndedIterator + Clone {}

impl<'m, T: ExactSizeIterator<Item = Value<'m>> + DoubleEndedIterator + Clone> Values<'m> for T {}

/// An operation. The indexed getters panic when out of range: verification has checked the counts of known ops.
#[derive(Clone, Copy)]
pub struct Op<'m> {
    pub module: &'m Module,
    pub id: OpId,
}

impl<'m> Op<'m> {
    pub(super) fn data(self) -> &'m OpData {
        &self.module.ops[self.id.0 as usize]
    }

    /// Such as `stablehlo.add`.
    pub fn name(self) -> &'m str {
        &self.data().name
    }

    pub fn operands(self) -> impl Values<'m> {
        self.module.values(&self.data().operands)
    }

    pub fn operand(self, index: usize) -> Value<'m> {
        self.module.value(self.data().operands[index])
    }

    pub fn results(self) -> impl Values<'m> {
        self.module.values(&self.data().results)
    }

    pub fn result(self, index: usize) -> Value<'m> {
        self.module.value(self.data().results[index])
    }

    pub fn regions(self) -> impl ExactSizeIterator<Item = Region<'m>> + Clone {
        self.data().regions.iter().map(move |data| Region { module: self.module, data })
    }

    pub fn region(self, index: usize) -> Region<'m> {
        Region { module: self.module, data: &self.data().regions[index] }
    }

    pub fn location(self) -> &'m Location {
        &self.data().location
    }

    /// An error at this op, which reads "`name`: message".
    pub fn error(self, message: impl Display) -> Diagnostic {
        Diagnostic::new(format!("`{}`: {message}", self.name())).at(&self.module.source, self.location().clone())
    }

    /// The type of `value`, which this op needs to be a tensor.
    pub fn tensor(self, value: Value<'m>) -> Result<&'m Tensor, Diagnostic> {
        value.ty().as_tensor().ok_or_else(|| self.error(format!("expected a ranked tensor, found {}", value.ty())))
    }

    /// Every function that this op refers to.
    pub fn callees(self) -> impl Iterator<Item = Function<'m>> {
        let computations = self.attr("called_computations").and_then(Attr::as_array).unwrap_or_default();
        let symbols = ["callee", "decomposition"].into_iter().filter_map(move |name| self.attr(name));
        symbols.chain(computations).filter_map(move |symbol| self.module.function(symbol.as_str()?))
    }

    /// If this ends a private function that is used only by plain calls: those calls.
    fn returns_to(self) -> Option<Vec<Self>> {
        let ends = |function: &Function| function.body().terminator().is_some_and(|last| last.id == self.id);
        let function = self.module.functions().find(ends).filter(|f| !f.is_public() && f.name() != "main")?;
        let users = self.module.all_ops().filter(|op| op.callees().any(|callee| callee.op.id == function.op.id));
        users.map(|user| (user.name() == "func.call").then_some(user)).collect()
    }

    /// The function that the attribute `name` refers to.
    pub fn callee(self, name: &str) -> Result<Function<'m>, Diagnostic> {
        let symbol = self.string(name)?;
        self.module.function(symbol).ok_or_else(|| self.error(format!("there is no function named `{symbol}`")))
    }
}

impl<'m> Attributes<'m> for Op<'m> {
    fn owner(self) -> Self {
        self
    }

    fn attributes(self) -> &'m Dict {
        &self.data().attributes
    }
}

#[derive(Clone, Copy)]
pub struct Value<'m> {
    module: &'m Module,
    pub id: ValueId,
}

impl<'m> Value<'m> {
    pub fn ty(self) -> &'m Type {
        &self.module.values[self.id.0 as usize].ty
    }

    /// The name that the module gives to an argument of a function, such as `params['w']`.
    pub fn name(self) -> Option<&'m str> {
        self.module.values[self.id.0 as usize].name.as_deref()
    }

    /// Whether anything reads it, apart from returning it to callers that do not. It searches the whole module.
    pub fn is_used(self) -> bool {
        let (module, mut seen, mut pending) = (self.module, FxHashSet::default(), vec![self.id]);
        while let Some(id) = pending.pop() {
            for user in module.all_ops().filter(|op| op.data().operands.contains(&id)) {
                let Some(calls) = user.returns_to() else { return true };
                let places = (0..user.operands().len()).filter(|&place| user.operand(place).id == id);
                let results = places.flat_map(|place| calls.iter().map(move |call| call.result(place).id));
                pending.extend(results.filter(|&result| seen.insert(result)));
            }
        }
        false
    }

    /// The op whose result this is. An argument has none.
    pub fn definition(self) -> Option<Op<'m>> {
        self.module.values[self.id.0 as usize].definition.map(|id| self.module.op(id))
    }
}

/// A region of one block. Its ops may use the values around it.
#[derive(Clone, Copy)]
pub struct Region<'m> {
    module: &'m Module,
    data: &'m RegionData,
}

impl<'m> Region<'m> {
    pub fn arguments(self) -> impl Values<'m> {
        self.module.values(&self.data.arguments)
    }

    /// The ops before the terminator.
    pub fn ops(self) -> impl ExactSizeIterator<Item = Op<'m>> + DoubleEndedIterator + Clone {
        self.data.ops[..self.data.ops.len().saturating_sub(1)].iter().map(move |&id| self.module.op(id))
    }

    /// The closing `return`. The region of a declaration has none.
    pub fn terminator(self) -> Option<Op<'m>> {
        self.data.ops.last().map(|&id| self.module.op(id))
    }

    /// The values that the terminator returns.
    pub fn results(self) -> impl Values<'m> {
        self.module.values(self.terminator().map_or(&[], |op| &op.data().operands))
    }
}

/// A `func.func`.
#[derive(Clone, Copy)]
pub struct Function<'m> {
    pub op: Op<'m>,
}

impl<'m> Function<'m> {
    fn new(op: Op<'m>) -> Option<Self> {
        (op.name() == "func.func" && op.regions().len() == 1).then_some(Self { op })
    }

    pub fn name(self) -> &'m str {
        self.op.attr("sym_name").and_then(Attr::as_str).unwrap_or_default()
    }

    pub fn is_public(self) -> bool {
        self.op.attr("sym_visibility").and_then(Attr::as_str).is_none_or(|text| matches!(text, "" | "public"))
    }

    /// Its arguments and results are the function's.
    pub fn body(self) -> Region<'m> {
        self.op.region(0)
    }

    /// Such as `tf.aliasing_output`.
    pub fn argument_attr(self, index: usize, name: &str) -> Option<&'m Attr> {
        self.op.attr("arg_attrs")?.as_array()?.get(index)?.as_dict()?.get(name)
    }

    pub fn result_attr(self, index: usize, name: &str) -> Option<&'m Attr> {
        self.op.attr("res_attrs")?.as_array()?.get(index)?.as_dict()?.get(name)
    }
}
