//! Reads an op by its row of the table of formats.

use super::formats::{Signature, Step};
use super::{ParsedOp, Parser, Result};
use crate::module::{Attr, Kind, Tensor, Type};

const WINDOW_KEYWORDS: &[(&str, &str)] = &[
    ("stride", "window_strides"),
    ("pad", "padding"),
    ("lhs_dilate", "lhs_dilation"),
    ("rhs_dilate", "rhs_dilation"),
    ("reverse", "window_reversal"),
];

const DOT_KEYWORDS: [(&str, [&str; 2]); 2] = [
    ("batching_dims", ["lhs_batching_dimensions", "rhs_batching_dimensions"]),
    ("contracting_dims", ["lhs_contracting_dimensions", "rhs_contracting_dimensions"]),
];

impl<'s> Parser<'s> {
    pub(super) fn run(&mut self, format: &[Step], op: &mut ParsedOp<'s>) -> Result<()> {
        for &step in format {
            // Ops with regions recurse, so they bypass `step`, whose stack frame is large.
            match step {
                Step::Function => self.function(op)?,
                Step::Reduce => self.reduce(op)?,
                Step::While => self.while_loop(op)?,
                Step::Scan => self.scan(op)?,
                Step::Computation => self.computation(op)?,
                Step::Regions => self.optional_regions(op)?,
                _ => self.step(step, op)?,
            }
        }
        Ok(())
    }

    fn step(&mut self, step: Step, op: &mut ParsedOp<'s>) -> Result<()> {
        match step {
            Step::Operands => self.operands(op)?,
            Step::Token(token) => self.expect(token)?,
            Step::Value(name) => op.set(name, self.attribute()?),
            Step::OptionalValue(name) if self.eat(",") => op.set(name, self.attribute()?),
            Step::Name(name) => op.set(name, Attr::Str(self.symbol()?.into())),
            Step::Keywords(keywords) => self.keywords(keywords, op)?,
            Step::Attributes => self.optional_attributes(&mut op.attributes)?,
            Step::Types(signature) => self.types(signature, op)?,
            Step::Constant if self.sees("(") => self.generic_op(op)?,
            Step::Constant | Step::Expected => {
                self.optional_attributes(&mut op.attributes)?;
                let (value, ty) = self.constant()?;
                op.set("value", value);
                if matches!(step, Step::Constant) { op.result_types.push(ty) } else { op.operand_types.push(ty) }
            }
            Step::SliceRanges => self.slice_ranges(op)?,
            Step::FloatFormat => self.float_format(op)?,
            Step::DotDimensions => self.dot_dimensions(op)?,
            Step::ConvolutionWindow => self.convolution_window(op)?,
            Step::Mesh => op.set("mesh", self.mesh()?),
            Step::Sharding(name) => op.set(name, self.sharding()?),
            _ => {}
        }
        Ok(())
    }

    fn operands(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        let mut before = self.at;
        while self.sees("%") {
            op.operands.push(self.operand()?);
            before = self.at;
            if !self.eat(",") {
                break;
            }
        }
        self.at = before;
        Ok(())
    }

    fn keywords(&mut self, keywords: &[(&str, &str)], op: &mut ParsedOp<'s>) -> Result<()> {
        loop {
            let comma = self.eat(",");
            match keywords.iter().find(|(keyword, _)| self.eat_all(&[keyword, "="])) {
                Some((_, name)) => op.set(name, self.attribute()?),
                None if comma => {
                    let choices = keywords.iter().map(|(keyword, _)| format!("`{keyword} =`"));
                    return Err(self.expected(&choices.collect::<Vec<_>>().join(" or ")));
                }
                None => return Ok(()),
            }
        }
    }

    fn types(&mut self, signature: Signature, op: &mut ParsedOp<'s>) -> Result<()> {
        let count = op.operands.len();
        if count == 0 && matches!(signature, Signature::OperandsOnly | Signature::Pairwise) {
            self.eat_all(&["(", ")"]);
            return Ok(());
        }
        self.expect(":")?;
        self.optional_attributes(&mut op.attributes)?;
        if self.sees("(") {
            (op.operand_types, op.result_types) = self.function_type()?;
            return Ok(());
        }
        let start = self.token_start();
        let types = self.separated(Self::ty)?;
        (op.operand_types, op.result_types) = match (signature, &types[..]) {
            _ if self.eat("->") || self.eat("to") => (types, self.result_types()?),
            (Signature::Same, [ty]) => (vec![ty.clone(); count], types),
            (Signature::OperandsOnly, [ty]) => (vec![ty.clone(); count], Vec::new()),
            (Signature::OperandsOnly, _) => (types, Vec::new()),
            (Signature::Pairwise, _) => (types.clone(), types),
            (Signature::Select, [predicate, ty]) => (vec![predicate.clone(), ty.clone(), ty.clone()], vec![ty.clone()]),
            (Signature::Tuple, [Type::Tuple(members)]) => (members.to_vec(), types),
            (Signature::Complex, [Type::Tensor(tensor)]) if tensor.element.storage().kind() == Kind::Complex => {
                let part = Tensor { element: tensor.element.storage().real().into(), ..Tensor::clone(tensor) };
                (vec![part.into(); count], types)
            }
            _ => return Err(self.error_since(start, format!("`{}`: expected `(operands) -> results`", op.name))),
        };
        Ok(())
    }

    fn slice_ranges(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        let ranges = self.list("[]", |parser| {
            let start = parser.integer()?;
            parser.expect(":")?;
            Ok([start, parser.integer()?, if parser.eat(":") { parser.integer()? } else { 1 }])
        })?;
        for (index, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            op.set(name, Attr::from_ints(ranges.iter().map(|range| range[index])));
        }
        Ok(())
    }

    fn float_format(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        let start = self.token_start();
        let parts = self.word("a format")?.strip_prefix('e').and_then(|rest| rest.split_once('m'));
        let bits =
            parts.and_then(|(exponent, mantissa)| exponent.parse::<i32>().ok().zip(mantissa.parse::<i32>().ok()));
        let (exponent, mantissa) = bits.ok_or_else(|| self.error_since(start, "expected a format such as `e8m23`"))?;
        op.set("exponent_bits", Attr::Int(exponent.into()));
        op.set("mantissa_bits", Attr::Int(mantissa.into()));
        Ok(())
    }

    fn dot_dimensions(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        let mut fields = Vec::new();
        for (keyword, [lhs, rhs]) in DOT_KEYWORDS {
            if self.eat_all(&[",", keyword, "="]) {
                fields.push((lhs, Attr::from_ints(self.list("[]", Self::integer)?)));
                self.expect("x")?;
                fields.push((rhs, Attr::from_ints(self.list("[]", Self::integer)?)));
            }
        }
        op.set("dot_dimension_numbers", Attr::from_fields(fields));
        Ok(())
    }

    fn convolution_window(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        ["dim_numbers", "="].into_iter().try_for_each(|token| self.expect(token))?;
        op.set("dimension_numbers", self.convolution_numbers()?);
        [",", "window", "=", "{"].into_iter().try_for_each(|token| self.expect(token))?;
        self.keywords(WINDOW_KEYWORDS, op)?;
        self.expect("}")
    }
}
