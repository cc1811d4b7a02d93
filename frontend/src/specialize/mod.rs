//! Turns a shape-polymorphic module into a static one, given its arguments' shapes.
//!
//! One walk copies each op with its operands' new types, and asks the op's rule for those of its results. Beside the
//! types it follows the values of small integer tensors, which is how programs compute shapes. Such values only decide
//! shapes and branches: the ops that compute them stay, and are dropped later if nothing else needs them.
//!
//! Ops that meet a size that is known only at run time go to [`padding`].

mod argument;
mod evaluate;
mod padding;
mod platform;
mod ranges;
mod rewrite;
mod weights;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::argument::Argument;
use self::padding::Padding;
pub use self::platform::select_platform;
pub use self::ranges::Specialization;
pub use self::weights::bind_weights;
use super::module::{
    Attr, Attributes, DYNAMIC, Dense, Dict, Function, Module, Op, OpData, OpId, Region, RegionData, Tensor, Type,
    Value, ValueId, commas,
};
use super::{limits, verify};
use crate::diagnostics::{Diagnostic, Diagnostics};

type Result<T, E = Diagnostic> = std::result::Result<T, E>;

const GIVE_A_VALUE: &str = "if an integer argument is a dimension, give its value in place of its shape";

const PADDED_RESULT: &str = "only the entry function, and those whose types are dynamic, can return dynamic sizes";

/// The elements of a small integer or boolean tensor.
type Known = Arc<[i64]>;

/// The module whose entry function takes `arguments`.
pub fn specialize(module: &Module, arguments: &[Argument]) -> Result<Module, Diagnostics> {
    let specialization = Specialization::new(module, arguments)?;
    specialization.module(&specialization.bounds())
}

/// Makes a module static if it needs no arguments for that. Any other comes back as it is.
pub(super) fn refine(module: Module) -> Result<Module, Diagnostics> {
    if !module.all_ops().any(rewrite::is_dynamic) {
        return Ok(module);
    }
    let called: FxHashSet<_> = module.all_ops().flat_map(Op::callees).map(|callee| callee.op.id).collect();
    let roots = module.functions().filter(|function| !called.contains(&function.op.id));
    let roots: Vec<_> = module.function("main").map_or_else(|| roots.collect(), |main| vec![main]);
    if !roots.iter().all(|root| root.body().arguments().all(|argument| argument.ty().is_static())) {
        return Ok(module);
    }
    let mut specializer = Specializer::new(&module);
    for root in roots.into_iter().filter(|root| root.body().terminator().is_some()) {
        let inputs: Vec<_> = root.body().arguments().map(|argument| (argument.ty().clone(), None)).collect();
        let is_dimension = |tensor: &Tensor| tensor.rank() == 0 && verify::shapes::is_integer(tensor);
        let takes_dimension = inputs.iter().filter_map(|(ty, _)| ty.as_tensor()).any(is_dimension);
        match specializer.function(root, &inputs, true) {
            Err(error) if takes_dimension && error.notes == [GIVE_A_VALUE] => return Ok(module),
            Err(error) if error.notes == [PADDED_RESULT] => return Ok(module),
            copied => copied?,
        };
    }
    specializer.finish()
}

/// An op that is about to join the new module.
struct NewOp {
    name: Arc<str>,
    operands: Vec<ValueId>,
    attributes: Vec<(Arc<str>, Attr)>,
    regions: Vec<RegionData>,
    results: Vec<Type>,
}

impl NewOp {
    fn new(name: &str, operands: &[ValueId], results: Vec<Type>) -> Self {
        Self { name: name.into(), operands: operands.to_vec(), attributes: Vec::new(), regions: Vec::new(), results }
    }

    fn set(&mut self, name: &str, value: Attr) {
        self.attributes.retain(|(other, _)| &**other != name);
        self.attributes.push((name.into(), value));
    }

    fn with(mut self, name: &str, value: Attr) -> Self {
        self.set(name, value);
        self
    }
}

/// What is known of a value: its static type, and perhaps its elements.
type Fact = (Type, Option<Known>);

struct Specializer<'m> {
    old: &'m Module,
    new: Module,
    /// The new value of each old one, in the copy of its function that is being made.
    values: FxHashMap<ValueId, ValueId>,
    known: FxHashMap<ValueId, Known>,
    /// The copy of a function for each description of its arguments.
    copies: FxHashMap<(OpId, String), OpId>,
    /// The ops of the region that is being made.
    block: Vec<OpId>,
    padding: Padding,
}

impl<'m> Specializer<'m> {
    fn new(old: &'m Module) -> Self {
        let mut new = Module::new(old.source.clone(), old.attributes.clone());
        new.platforms.clone_from(&old.platforms);
        for mesh in old.body().filter(|op| op.regions().len() + op.operands().len() == 0) {
            let id = new.add_op(mesh.data().clone());
            new.add_to_body(id);
        }
        let (values, known, copies) = Default::default();
        Self { old, new, values, known, copies, block: Vec::new(), padding: Padding::new(old) }
    }

    fn finish(self) -> Result<Module, Diagnostics> {
        verify::verify(&self.new).map(|()| self.new)
    }

    fn fact(&self, value: ValueId) -> Fact {
        (self.new.value(value).ty().clone(), self.known.get(&value).cloned())
    }

    /// The copy of `function` that takes `inputs`. In a root, an argument whose value is known becomes a constant.
    fn function(&mut self, function: Function<'m>, inputs: &[Fact], is_root: bool) -> Result<OpId> {
        let key = (function.op.id, commas(inputs.iter().map(|(ty, known)| format!("{ty}{known:?}"))));
        if let Some(&copy) = self.copies.get(&key) {
            return Ok(copy);
        }
        let body = self.region(function.body(), inputs, is_root.then_some(function.op))?;
        let returned = body.ops.last().map(|&terminator| self.new.op(terminator).operands());
        let results = returned.into_iter().flatten().map(|value| value.ty().clone()).collect();
        let mut name = function.name().to_owned();
        while self.new.symbol(&name).is_some() || name != function.name() && self.old.symbol(&name).is_some() {
            name = format!("{name}.{}", self.copies.len());
        }
        let mut draft = self.draft_of(function.op);
        draft.set("sym_name", Attr::Str(name.into()));
        draft.set("function_type", Attr::from_signature(inputs.iter().map(|fact| fact.0.clone()).collect(), results));
        draft.regions.push(body);
        let copy = self.add(function.op, draft);
        self.new.add_to_body(copy);
        self.copies.insert(key, copy);
        Ok(copy)
    }

    fn region(&mut self, region: Region<'m>, inputs: &[Fact], root: Option<Op<'m>>) -> Result<RegionData> {
        let outer = std::mem::take(&mut self.block);
        let mut arguments = Vec::new();
        for (old, (ty, known)) in region.arguments().zip(inputs) {
            let mut argument = self.new.add_value(ty.clone());
            self.new.set_name(argument, old.name().map(Arc::from));
            arguments.push(argument);
            match (root, known) {
                (Some(root), Some(known)) => argument = self.constant(root, ty, known)?,
                (None, Some(known)) => drop(self.known.insert(argument, known.clone())),
                (_, None) => {}
            }
            self.values.insert(old.id, argument);
        }
        region.ops().chain(region.terminator()).try_for_each(|op| self.op(op))?;
        Ok(RegionData { arguments, ops: std::mem::replace(&mut self.block, outer) })
    }

    fn draft_of(&self, op: Op<'m>) -> NewOp {
        NewOp {
            name: op.data().name.clone(),
            operands: op.operands().map(|operand| self.values[&operand.id]).collect(),
            attributes: op.attributes().iter().cloned().collect(),
            regions: Vec::new(),
            results: verify::shapes::types_of(op.results()),
        }
    }

    fn op(&mut self, op: Op<'m>) -> Result<()> {
        if self.new.all_ops().len() > limits::OPS {
            return Err(op.error(format!("the static module has more than {} ops, which is the limit", limits::OPS)));
        }
        let draft = self.draft_of(op);
        let results = match op.name() {
            "func.return" if draft.operands.iter().any(|&result| self.padding.is_padded(result)) => {
                return Err(op.error("returns a size that depends on data").with_note(PADDED_RESULT));
            }
            _ if self.needs_padding(op, &draft) => self.pad(op, draft)?,
            "func.call" => self.call(op, draft, "callee")?,
            "stablehlo.composite" => self.call(op, draft, "decomposition")?,
            _ if op.regions().len() > 0 => self.op_with_regions(op, draft)?,
            _ => self.rewrite(op, draft)?,
        };
        if results.len() != op.results().len() {
            return Err(op.error(format!("gives {}", verify::counted(results.len(), "result"))));
        }
        if let (&[result], true) = (&results[..], self.padding.is_possible) {
            self.follow_sizes(result);
        }
        self.values.extend(op.results().map(|result| result.id).zip(results));
        Ok(())
    }

    fn call(&mut self, op: Op<'m>, draft: NewOp, attribute: &str) -> Result<Vec<ValueId>> {
        let inputs: Vec<_> = draft.operands.iter().map(|&operand| self.fact(operand)).collect();
        let copy = self.function(op.callee(attribute)?, &inputs, false)?;
        let name = Attr::Symbol(self.new.op(copy).string("sym_name")?.into());
        let results = self.emit(op, draft.with(attribute, name))?;
        for (&result, returned) in results.iter().zip(self.new.op(copy).region(0).results()) {
            if let Some(known) = self.known.get(&returned.id).cloned() {
                self.known.insert(result, known);
            }
        }
        Ok(results)
    }

    fn op_with_regions(&mut self, op: Op<'m>, mut draft: NewOp) -> Result<Vec<ValueId>> {
        if let Some(branch) = self.chosen_branch(op, &draft) {
            branch.ops().try_for_each(|op| self.op(op))?;
            return Ok(branch.results().map(|result| self.values[&result.id]).collect());
        }
        for region in op.regions() {
            let inputs: Vec<_> = match op.name() {
                "stablehlo.while" => {
                    // A value that the body passes on unchanged is known in every iteration.
                    let unchanged = op.region(1).arguments().zip(op.region(1).results()).map(|(a, b)| a.id == b.id);
                    let facts = draft.operands.iter().map(|&operand| self.fact(operand));
                    facts.zip(unchanged).map(|((ty, known), unchanged)| (ty, known.filter(|_| unchanged))).collect()
                }
                _ => region.arguments().map(|argument| (argument.ty().clone(), None)).collect(),
            };
            draft.regions.push(self.region(region, &inputs, None)?);
        }
        self.emit(op, draft)
    }

    /// An export for several platforms has a branch for each, and the others need not be valid here.
    fn chosen_branch(&self, op: Op<'m>, draft: &NewOp) -> Option<Region<'m>> {
        let selector = *self.known.get(draft.operands.first()?)?.first()?;
        match op.name() {
            "stablehlo.if" => Some(op.region(usize::from(selector == 0))),
            "stablehlo.case" => Some(op.region((selector as usize).min(op.regions().len() - 1))),
            _ => None,
        }
    }

    fn add(&mut self, origin: Op<'m>, draft: NewOp) -> OpId {
        let NewOp { name, operands, attributes, regions, results } = draft;
        let results = results.into_iter().map(|ty| self.new.add_value(ty)).collect();
        let (attributes, location) = (Dict::from_iter(attributes), origin.location().clone());
        self.new.add_op(OpData { name, operands: operands.into(), results, regions, attributes, location })
    }

    /// Appends an op with the location of `origin`, and works out all that can be known of its results.
    fn emit(&mut self, origin: Op<'m>, mut draft: NewOp) -> Result<Vec<ValueId>> {
        if let Some(Attr::Array(computations)) = origin.attr("called_computations") {
            let mut copies = Vec::new();
            for callee in computations.iter().filter_map(|symbol| self.old.function(symbol.as_str()?)) {
                let inputs: Vec<_> = callee.body().arguments().map(|argument| (argument.ty().clone(), None)).collect();
                let copy = self.function(callee, &inputs, false)?;
                copies.push(Attr::Symbol(self.new.op(copy).string("sym_name")?.into()));
            }
            if *draft.name == *origin.name() {
                draft.set("called_computations", Attr::Array(copies.into()));
            }
        }
        let id = self.add(origin, draft);
        self.block.push(id);
        let results = self.new.op(id).data().results.to_vec();
        for (&result, inferred) in results.iter().zip(verify::infer(self.new.op(id))?) {
            let ty = merged(self.new.value(result).ty(), &inferred).map_err(|message| origin.error(message))?;
            self.new.set_type(result, ty);
        }
        if let Some(known) = evaluate::evaluate(self.new.op(id), |value: Value| self.known.get(&value.id).cloned()) {
            self.known.insert(results[0], known);
        }
        Ok(results)
    }

    fn constant(&mut self, origin: Op<'m>, ty: &Type, elements: &[i64]) -> Result<ValueId> {
        let value = Attr::Dense(Dense::from_ints(ty, elements).map_err(|message| origin.error(message))?);
        Ok(self.emit(origin, NewOp::new("stablehlo.constant", &[], vec![ty.clone()]).with("value", value))?[0])
    }
}

/// The static type that two compatible types describe together.
fn merged(declared: &Type, inferred: &Type) -> Result<Type, String> {
    match (declared, inferred) {
        _ if declared.is_static() => Ok(declared.clone()),
        (Type::Tensor(own), Type::Tensor(other)) => {
            let shape: Vec<_> = own.shape.iter().zip(&other.shape).map(|(&a, &b)| a.max(b)).collect();
            if shape.contains(&DYNAMIC) {
                return Err(format!("the shape of its result, {declared}, does not follow from the arguments' shapes"));
            }
            Tensor::new(shape, own.element.clone()).checked()
        }
        (Type::Tuple(own), Type::Tuple(other)) => {
            own.iter().zip(other.iter()).map(|(a, b)| merged(a, b)).collect::<Result<_, _>>().map(Type::Tuple)
        }
        _ => Err(format!("cannot make {declared} static")),
    }
}
