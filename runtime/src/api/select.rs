//! Chooses the specialisation that takes some arguments, and works out the shapes of its outputs.

use super::Executable;
use crate::Result;
use crate::cli::printable;
use crate::error::{ensure, error};
use crate::format::{Constraint, ElementType, Shape, SizeSource, Specialisation};

/// A message lists this many arguments in full.
const SHORT_LIST: usize = 4;

/// The specialisation for one call.
pub struct Selection<'a> {
    pub index: usize,
    pub specialisation: &'a Specialisation,
    pub(super) variables: Vec<i64>,
    terms: Vec<i64>,
}

/// Why a specialisation does not take the arguments.
enum Mismatch<'a> {
    Count,
    Argument(usize),
    /// Two sources of one variable differ.
    Unequal([(SizeSource, i64); 2]),
    /// With the values of all terms.
    Broken(&'a Constraint, Vec<i64>),
}

impl Executable {
    /// The first specialisation that takes arguments of these shapes. `contents` gives the bytes of an integer scalar
    /// that was compiled as a range of sizes, and is not called for any other argument.
    pub fn select(&self, shapes: &[&Shape], contents: impl Fn(usize) -> Result<Vec<u8>>) -> Result<Selection<'_>> {
        let specialisations = &self.program().specialisations;
        let (mut scalars, mut mismatches) = (Vec::<(usize, i64)>::new(), Vec::new());
        for (index, specialisation) in specialisations.iter().enumerate() {
            let mut value = |parameter: usize| {
                if let Some(&(_, known)) = scalars.iter().find(|scalar| scalar.0 == parameter) {
                    return Ok(known);
                }
                scalars.push((parameter, integer(shapes[parameter].element(), &contents(parameter)?)));
                Ok(scalars[scalars.len() - 1].1)
            };
            match fit(specialisation, shapes, &mut value)? {
                Ok((variables, terms)) => return Ok(Selection { index, specialisation, variables, terms }),
                Err(_) if specialisation.is_bucket => {}
                Err(mismatch) => mismatches.push((specialisation, mismatch)),
            }
        }
        Err(error!(InvalidArgument, "{}", refusal(&mismatches, shapes, &scalars)))
    }
}

impl Selection<'_> {
    /// The outputs' shapes, unless some depend on data.
    pub fn output_shapes(&self) -> Option<Vec<Shape>> {
        self.shapes_with(&[]).ok()
    }

    /// `computed` has the sizes that depend on data.
    pub(super) fn shapes_with(&self, computed: &[i64]) -> Result<Vec<Shape>> {
        let (mut shapes, mut computed) = (self.specialisation.signature.outputs.clone(), computed.iter());
        for size in self.specialisation.dynamic.iter().flat_map(|dynamic| &dynamic.outputs) {
            let actual = size.term.map(|term| &self.terms[term as usize]).or_else(|| computed.next());
            let (actual, output) = (actual.copied().unwrap_or(-1), size.output);
            let capacity = &mut shapes[output as usize].dims[size.axis as usize];
            ensure!((0..=*capacity).contains(&actual), InvalidArgument, "output {output} would have the size {actual}");
            *capacity = actual;
        }
        Ok(shapes)
    }
}

fn integer(element: ElementType, bytes: &[u8]) -> i64 {
    let is_negative = element.name().starts_with('i') && bytes.last().is_some_and(|&last| last >= 0x80);
    i64::from_le_bytes(std::array::from_fn(|at| *bytes.get(at).unwrap_or(if is_negative { &0xFF } else { &0 })))
}

/// The values of the variables and of the terms.
type Sizes = (Vec<i64>, Vec<i64>);

fn fit<'a>(
    specialisation: &'a Specialisation,
    shapes: &[&Shape],
    value: &mut dyn FnMut(usize) -> Result<i64>,
) -> Result<Result<Sizes, Mismatch<'a>>> {
    if shapes.len() != specialisation.signature.parameters.len() {
        return Ok(Err(Mismatch::Count));
    }
    if let Some(position) = (0..shapes.len()).find(|&at| !specialisation.accepts(at, shapes[at])) {
        return Ok(Err(Mismatch::Argument(position)));
    }
    let Some(dynamic) = &specialisation.dynamic else { return Ok(Ok(Sizes::default())) };
    let mut variables = Vec::with_capacity(dynamic.variables.len());
    for variable in &dynamic.variables {
        let mut first = None;
        for &source in &variable.sources {
            let parameter = source.parameter as usize;
            let size = match source.axis {
                Some(axis) => shapes[parameter].dims.get(axis as usize).copied().unwrap_or(-1),
                None => value(parameter)?,
            };
            if !(variable.min..=variable.max).contains(&size) {
                return Ok(Err(Mismatch::Argument(parameter)));
            }
            let first = *first.get_or_insert((source, size));
            if first.1 != size {
                return Ok(Err(Mismatch::Unequal([first, (source, size)])));
            }
        }
        variables.extend(first.map(|first| first.1));
    }
    let terms = dynamic.evaluate(&variables);
    Ok(match dynamic.constraints.iter().find(|constraint| terms[constraint.holds as usize] == 0) {
        Some(constraint) => Err(Mismatch::Broken(constraint, terms)),
        None => Ok((variables, terms)),
    })
}

fn refusal(mismatches: &[(&Specialisation, Mismatch)], shapes: &[&Shape], scalars: &[(usize, i64)]) -> String {
    let given = |position: usize| match scalars.iter().find(|scalar| scalar.0 == position) {
        Some((_, value)) => format!("{} = {value}", shapes[position]),
        None => shapes[position].to_string(),
    };
    // A specialisation whose ranges hold the arguments has the most to say.
    let nearest = mismatches.iter().find(|(_, why)| matches!(why, Mismatch::Unequal(_) | Mismatch::Broken(..)));
    let Some((specialisation, mismatch)) = nearest.or(mismatches.first()) else { return "it has no plan".into() };
    let signature = &specialisation.signature;
    let called = |position: usize| match signature.parameter_name(position) {
        Some(name) => format!("argument {position} (`{}`)", printable(name)),
        None => format!("argument {position}"),
    };
    let count = |specialisation: &Specialisation| specialisation.signature.parameters.len();
    match *mismatch {
        Mismatch::Count if mismatches.iter().all(|(other, _)| count(other) == count(specialisation)) => {
            format!("the program takes {} arguments, but was given {}", count(specialisation), shapes.len())
        }
        Mismatch::Unequal(sources) => {
            let [(first, first_size), (second, second_size)] = sources.map(|(source, size)| {
                let dimension = source.axis.map(|axis| format!("dimension {axis} of ")).unwrap_or_default();
                (dimension + &called(source.parameter as usize), size)
            });
            format!("{first} and {second} must be equal, but are {first_size} and {second_size}")
        }
        Mismatch::Broken(constraint, ref terms) => {
            let fill = |message: String, (index, &term): (usize, &u32)| {
                message.replace(&format!("{{{index}}}"), &terms[term as usize].to_string())
            };
            printable(&constraint.details.iter().enumerate().fold(constraint.message.clone(), fill))
        }
        Mismatch::Argument(at) if mismatches.len() == 1 => {
            format!("{} must be {}, but is {}", called(at), specialisation.parameter_type(at), given(at))
        }
        Mismatch::Count | Mismatch::Argument(_) => {
            // In a long list, the arguments that suit every specialisation would drown the few that matter.
            let is_fine = |at: usize| {
                let is_same = |other: &Specialisation| at < count(other) && other.parameter_type(at) == given(at);
                shapes.len() > SHORT_LIST && at < shapes.len() && mismatches.iter().all(|(other, _)| is_same(other))
            };
            let list = |length: usize, describe: &dyn Fn(usize) -> String| {
                let entry = |at: usize| match signature.parameter_name(at) {
                    Some(name) => format!("{}: {}", printable(name), describe(at)),
                    None if shapes.len() > SHORT_LIST => format!("argument {at}: {}", describe(at)),
                    None => describe(at),
                };
                Vec::from_iter((0..length).filter(|&at| !is_fine(at)).map(entry)).join(", ")
            };
            let line = |other: &Specialisation| format!("\n  ({})", list(count(other), &|at| other.parameter_type(at)));
            let known = String::from_iter(mismatches.iter().map(|(other, _)| line(other)));
            format!("the program was not compiled for ({}), only for:{known}", list(shapes.len(), &given))
        }
    }
}
