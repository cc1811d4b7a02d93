//! The sizes that a specialisation leaves open, and the buckets that their ranges are cut into.
//!
//! A program with padding takes as long as its capacities do. So a range is compiled for a ladder of capacities, and
//! the runtime takes the smallest that holds the arguments.

use super::padding::Equality;
use super::{Argument, Fact, Result, Specializer, argument};
use crate::diagnostics::Diagnostics;
use crate::module::{Function, Module, Tensor};

/// With fewer padded elements than this, a program runs as quickly at its bounds as at any size.
const FEW_ELEMENTS: i64 = 1 << 14;

/// Capacities below this part of the bound only double, since they cost little whatever their padding.
const SPARSE_BELOW: i64 = 64;

/// A size that is known only at run time.
#[derive(Clone, Debug)]
pub struct Variable {
    pub min: i64,
    pub max: i64,
    /// Pairs of an argument and its axis. An integer scalar has none.
    pub sources: Vec<(usize, Option<usize>)>,
    /// Without this, the module must tie it to another size.
    pub is_given: bool,
}

/// A module with what one `--shapes` says of its arguments.
pub struct Specialization<'m> {
    module: &'m Module,
    inputs: Vec<Fact>,
    variables: Vec<Variable>,
    /// How many elements its padded tensors have at the bounds.
    elements: i64,
}

impl<'m> Specialization<'m> {
    pub fn new(module: &'m Module, arguments: &[Argument]) -> Result<Self, Diagnostics> {
        let entry = module.entry()?;
        let (inputs, variables) = argument::bind(entry, arguments)?;
        let mut this = Self { module, inputs, variables, elements: 0 };
        while !this.variables.is_empty() && this.merge_variables(entry)? {}
        match this.variables.iter().find(|variable| !variable.is_given) {
            Some(open) => Err(argument::fault(entry, open.sources[0].0, "and needs a shape").into()),
            None => Ok(this),
        }
    }

    /// Makes one variable of those that the module needs to be equal. Says whether there were any.
    fn merge_variables(&mut self, entry: Function<'m>) -> Result<bool> {
        let mut probe = Specializer::new(self.module);
        // An error is met again when the module is specialised, if it outlasts the merging.
        _ = probe.padded_entry(entry, &self.inputs_within(&self.variables), &self.variables);
        self.elements = probe.padding.elements();
        let (count, mut leaders) = (self.variables.len(), Vec::from_iter(0..self.variables.len()));
        for equality in probe.padding.equalities() {
            match equality {
                Equality::Constant(index, value) if !self.variables[leaders[index]].is_given => {
                    let variable = &mut self.variables[leaders[index]];
                    (variable.min, variable.max, variable.is_given) = (value, value, true);
                }
                Equality::Variables(a, b) if leaders[a] != leaders[b] => {
                    let (kept, merged) = (leaders[a].min(leaders[b]), leaders[a].max(leaders[b]));
                    leaders.iter_mut().filter(|leader| **leader == merged).for_each(|leader| *leader = kept);
                    let Variable { min, max, sources, is_given } = self.variables[merged].clone();
                    self.variables[merged].sources.clear();
                    let kept = &mut self.variables[kept];
                    if min > kept.max || max < kept.min {
                        let fault = format!("whose range {min}..{max} must meet {}..{}", kept.min, kept.max);
                        return Err(argument::fault(entry, sources[0].0, &fault));
                    }
                    (kept.min, kept.max) = (kept.min.max(min), kept.max.min(max));
                    kept.is_given |= is_given;
                    kept.sources.extend(sources);
                }
                _ => {}
            }
        }
        // A dimension that has only one size left is static.
        self.inputs = self.inputs_within(&self.variables);
        let is_open = |variable: &Variable| {
            variable.min < variable.max || variable.sources.iter().any(|source| source.1.is_none())
        };
        self.variables.retain(|variable| !variable.sources.is_empty() && (is_open(variable) || !variable.is_given));
        Ok(self.variables.len() < count)
    }

    /// The arguments' types at the capacities of `variables`.
    fn inputs_within(&self, variables: &[Variable]) -> Vec<Fact> {
        let mut inputs = self.inputs.clone();
        for variable in variables {
            for &(argument, axis) in &variable.sources {
                if let (Some(axis), Some(tensor)) = (axis, inputs[argument].0.as_tensor()) {
                    let mut tensor = Tensor::clone(tensor);
                    tensor.shape[axis] = variable.max;
                    inputs[argument].0 = tensor.into();
                }
            }
        }
        inputs
    }

    /// The greatest value of each variable.
    pub fn bounds(&self) -> Vec<i64> {
        self.variables.iter().map(|variable| variable.max).collect()
    }

    /// At most `most` lists of a capacity for each variable. A list comes before those that hold it, and the last is
    /// the bounds.
    pub fn buckets(&self, most: usize) -> Vec<Vec<i64>> {
        let ladders = |density: i32| Vec::from_iter(self.variables.iter().map(|variable| ladder(variable, density)));
        let fits = |ladders: &Vec<Vec<i64>>| ladders.iter().map(Vec::len).fold(1, usize::saturating_mul) <= most;
        let Some(ladders) = (-4..=2).rev().map(ladders).find(fits).filter(|_| self.elements >= FEW_ELEMENTS) else {
            return vec![self.bounds()];
        };
        ladders.iter().fold(vec![Vec::new()], |buckets, ladder| {
            buckets.iter().flat_map(|bucket| ladder.iter().map(move |&rung| [&bucket[..], &[rung]].concat())).collect()
        })
    }

    /// The static module that takes every size up to `capacities`.
    pub fn module(&self, capacities: &[i64]) -> Result<Module, Diagnostics> {
        let within = |(variable, &max): (&Variable, &i64)| Variable { max, ..variable.clone() };
        let variables = Vec::from_iter(self.variables.iter().zip(capacities).map(within));
        let (entry, mut specializer) = (self.module.entry()?, Specializer::new(self.module));
        if variables.is_empty() && !specializer.padding.is_possible {
            specializer.function(entry, &self.inputs, true)?;
        } else {
            specializer.padded_entry(entry, &self.inputs_within(&variables), &variables)?;
        }
        specializer.finish()
    }
}

/// The capacities of one variable, ascending: `2^density` of them for each doubling.
fn ladder(variable: &Variable, density: i32) -> Vec<i64> {
    let (mut rungs, mut rung) = (Vec::new(), 1i64);
    while rung < variable.max {
        rungs.extend((rung >= variable.min).then_some(rung));
        rung = match density {
            ..0 => rung.saturating_mul(1 << (1 << -density)),
            _ if rung < variable.max / SPARSE_BELOW => 2 * rung,
            _ => rung + ((1 << rung.ilog2()) >> density).max(1),
        };
    }
    rungs.push(variable.max);
    rungs
}
