//! The entry function of a program with dynamic sizes, and what the runtime must know to call it.
//!
//! Callers' arrays are dense. The program spreads each argument out to its capacities, and packs each result.

use rustc_hash::FxHashMap;
use xlac_runtime::format::{self, DynamicSizes, OutputSize, SizeOp, SizeSource, Term};

use super::dim::{Dim, Padded};
use super::size::{Size, Source};
use super::{Padder, Padding, Result};
use crate::import::{argument_names, leaves};
use crate::module::{Attr, Attributes, Function, Kind, RegionData, Scalar, Tensor, Type, ValueId};
use crate::specialize::ranges::Variable;
use crate::specialize::{Fact, NewOp, Specializer};

/// What a module needs a variable to equal.
pub enum Equality {
    Variables(usize, usize),
    Constant(usize, i64),
}

impl Padding {
    /// The constraints so far that only say that two things are equal.
    pub fn equalities(&self) -> Vec<Equality> {
        let equality = |holds: &Size| {
            let Source::Apply(SizeOp::IsZero, operands) = holds.as_atom()? else { return None };
            let variable = |atoms: &[std::sync::Arc<super::size::Atom>]| match atoms {
                [atom] => {
                    if let Source::Variable(index) = atom.source {
                        Some(index)
                    } else {
                        None
                    }
                }
                _ => None,
            };
            match Vec::from_iter(operands[0].terms())[..] {
                [([], value), (atoms, sign @ (1 | -1))] => Some(Equality::Constant(variable(atoms)?, -value * sign)),
                [(atoms, _)] => Some(Equality::Constant(variable(atoms)?, 0)),
                [(a, 1), (b, -1)] | [(a, -1), (b, 1)] => Some(Equality::Variables(variable(a)?, variable(b)?)),
                _ => None,
            }
        };
        self.constraints.iter().filter_map(|constraint| equality(&constraint.holds)).collect()
    }

    /// The elements that all padded tensors have room for.
    pub fn elements(&self) -> i64 {
        self.dims.values().fold(0, |sum, dims| sum.saturating_add(Dim::flattened(dims).capacity()))
    }
}

impl<'m> Specializer<'m> {
    /// Copies the entry function. `inputs` have the capacities of `variables`.
    pub(in crate::specialize) fn padded_entry(
        &mut self,
        entry: Function<'m>,
        inputs: &[Fact],
        variables: &[Variable],
    ) -> Result<()> {
        self.padding.is_possible = true;
        let (mut padder, body) = (self.padder(entry.op), entry.body());
        let types = inputs.iter().map(|input| input.0.clone());
        let mut types = Vec::from_iter(types.chain([Tensor::new([variables.len() as i64], Scalar::I64).into()]));
        let mut arguments = Vec::from_iter(types.iter().map(|ty| padder.out.new.add_value(ty.clone())));
        for (&argument, name) in arguments.iter().zip(argument_names(entry)) {
            padder.out.new.set_name(argument, Some(name.into()));
        }
        let x = padder.spread_arguments(&arguments, inputs, variables)?;
        let results = padder.inline(body, &x)?;
        let (mut terms, mut dynamic) = (Terms::default(), DynamicSizes::default());
        let mut returned = padder.pack_results(&results, &mut terms, &mut dynamic)?;

        for variable in variables {
            let source = |&(argument, axis): &(usize, Option<usize>)| SizeSource {
                parameter: types[..argument].iter().map(|ty| leaves(ty).len() as u32).sum(),
                axis: axis.map(|axis| axis as u32),
            };
            let sources = variable.sources.iter().map(source).collect();
            dynamic.variables.push(format::Variable { min: variable.min, max: variable.max, sources });
        }
        for constraint in &self.padding.constraints {
            let (holds, details) =
                (terms.add(&constraint.holds), constraint.details.iter().map(|size| terms.add(size)));
            let (message, details) = (constraint.message.clone(), details.collect());
            dynamic.constraints.push(format::Constraint { holds, message, details });
        }
        if variables.is_empty() && dynamic.outputs.is_empty() {
            // Every dynamic size stays inside the program.
            let _ = (types.pop(), arguments.pop(), returned.pop());
        } else {
            self.new.dynamic = Some(DynamicSizes { terms: terms.list, ..dynamic });
        }
        self.emit(entry.op, NewOp::new("func.return", &returned, Vec::new()))?;

        let mut draft = self.draft_of(entry.op);
        for (name, count) in [("arg_attrs", arguments.len()), ("res_attrs", returned.len())] {
            if let Some(Attr::Array(given)) = entry.op.attr(name) {
                let all = given.iter().cloned().chain(std::iter::repeat(Attr::Dict(Default::default())));
                draft.set(name, Attr::Array(all.take(count).collect()));
            }
        }
        let results = returned.iter().map(|&result| self.fact(result).0).collect();
        draft.set("function_type", Attr::from_signature(types, results));
        draft.regions.push(RegionData { arguments, ops: std::mem::take(&mut self.block) });
        let copy = self.add(entry.op, draft);
        self.new.add_to_body(copy);
        Ok(())
    }
}

impl Padder<'_, '_> {
    /// The last of `arguments` has the variables' values.
    fn spread_arguments(
        &mut self,
        arguments: &[ValueId],
        inputs: &[Fact],
        variables: &[Variable],
    ) -> Result<Vec<Padded>> {
        let mut x = Vec::from_iter(arguments[..inputs.len()].iter().map(|&argument| self.padded(argument)));
        for (index, variable) in variables.iter().enumerate() {
            let value = self.element(arguments[inputs.len()], index)?;
            self.out.padding.variables.push(value);
            let size = Size::atom(Source::Variable(index), (variable.min.into(), variable.max.into()));
            for &(argument, axis) in &variable.sources {
                match axis {
                    Some(axis) => x[argument].dims[axis] = Dim::new(size.clone()),
                    None => self.out.set_elements(x[argument].id, vec![size.clone()]),
                }
            }
        }
        for (argument, (ty, known)) in x.iter_mut().zip(inputs) {
            if let Some(known) = known {
                argument.id = self.out.constant(self.op, ty, known)?;
            } else if !argument.dims.iter().all(Dim::is_static) {
                let dense = Dim::flattened(&argument.dims).compacted();
                let dense = Padded { id: self.reshape_static(argument.id, &[dense.capacity()])?, dims: vec![dense] };
                let mut spread = self.reshape_to(&dense, argument.dims.clone())?;
                // Stale memory often reads as subnormal numbers, which some processors are slow with.
                if matches!(self.tensor(spread.id)?.element.storage().kind(), Kind::Float | Kind::Complex) {
                    spread = self.mask_with(&spread, &Vec::from_iter(0..spread.dims.len()), 0.0)?;
                }
                argument.id = self.finish(&spread, &Type::Token)?;
            }
        }
        Ok(x)
    }

    /// Dense results, and then a vector of the sizes that depend on data.
    fn pack_results(
        &mut self,
        results: &[Padded],
        terms: &mut Terms,
        dynamic: &mut DynamicSizes,
    ) -> Result<Vec<ValueId>> {
        let none = self.out.constant(self.op, &Tensor::new([0], Scalar::I64).into(), &[])?;
        let (mut returned, mut computed, mut output) = (Vec::new(), vec![none], 0);
        for result in results {
            let mut id = result.id;
            if !result.dims.iter().all(Dim::is_static) {
                let dense = self.reshape_to(result, vec![Dim::flattened(&result.dims).compacted()])?;
                id = self.reshape_static(dense.id, &result.shape())?;
            }
            for (axis, dim) in result.dims.iter().enumerate().filter(|(_, dim)| !dim.is_static()) {
                let term = dim.size().latest_data().is_none().then(|| terms.add(&dim.size()));
                if term.is_none() {
                    let size = self.value_of(&dim.size())?;
                    computed.push(self.reshape_static(size, &[1])?);
                }
                dynamic.outputs.push(OutputSize { output, axis: axis as u32, term });
            }
            output += leaves(self.out.new.value(id).ty()).len() as u32;
            returned.push(id);
        }
        returned.push(self.concatenate_static(&computed, 0)?);
        Ok(returned)
    }
}

/// Sizes in the form that the runtime evaluates. None depends on data.
#[derive(Default)]
struct Terms {
    list: Vec<Term>,
    numbers: FxHashMap<Term, u32>,
}

impl Terms {
    fn push(&mut self, op: SizeOp, operands: Vec<u32>, value: i64) -> u32 {
        *self.numbers.entry(Term { op: op.into(), operands, value }).or_insert_with_key(|term| {
            self.list.push(term.clone());
            self.list.len() as u32 - 1
        })
    }

    fn add(&mut self, size: &Size) -> u32 {
        let mut sum = self.push(SizeOp::Constant, Vec::new(), 0);
        for (atoms, coefficient) in size.terms() {
            let mut product = self.push(SizeOp::Constant, Vec::new(), coefficient);
            for atom in atoms {
                let factor = match &atom.source {
                    Source::Variable(index) => self.push(SizeOp::Variable, Vec::new(), *index as i64),
                    Source::Apply(op, operands) => {
                        let operands = operands.iter().map(|operand| self.add(operand)).collect();
                        self.push(*op, operands, 0)
                    }
                    Source::Data(_) => unreachable!("the program itself computes sizes that depend on data"),
                };
                product = self.push(SizeOp::Multiply, vec![product, factor], 0);
            }
            sum = self.push(SizeOp::Add, vec![sum, product], 0);
        }
        sum
    }
}
