//! The text of attributes. StableHLO's structs become dictionaries and its enums strings, which stock MLIR can read.

use std::sync::Arc;

use super::{Entries, Parser, Result};
use crate::module::{Attr, HANDLER_ATTRIBUTES, Kind, Scalar, Tensor, Type};

/// For each tensor of a convolution: the letters of its two special dimensions, and the fields that it fills.
const CONVOLUTION_LAYOUTS: [([&str; 2], [&str; 3]); 3] = [
    (["b", "f"], ["input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"]),
    (["i", "o"], ["kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions"]),
    (["b", "f"], ["output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"]),
];

/// The fields of the structs in which a misspelled one would silently take its default.
const STRUCT_FIELDS: &[(&str, &str)] = &[
    ("dot", "lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions rhs_contracting_dimensions"),
    (
        "gather",
        "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map \
         index_vector_dim",
    ),
    (
        "scatter",
        "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims \
         scatter_dims_to_operand_dims index_vector_dim",
    ),
];

impl<'s> Parser<'s> {
    pub(super) fn attribute(&mut self) -> Result<Attr> {
        let start = self.token_start();
        Ok(match self.peek() {
            Some(b'-' | b'0'..=b'9') => self.number_attribute()?,
            Some(b'"') => Attr::from_bytes(&self.string_bytes()?),
            Some(b'@') => Attr::Symbol(self.symbol()?.into()),
            Some(b'[') => Attr::Array(self.list("[]", Self::attribute)?.into()),
            Some(b'{') => Attr::Dict(self.entries("{}")?.into_iter().collect()),
            Some(b'<') => Attr::Dict(self.entries("<>")?.into_iter().collect()),
            Some(b'#') => self.dialect_attribute()?,
            Some(b'?') => Attr::Int(self.size()?),
            Some(b'(') => {
                let (inputs, results) = self.function_type()?;
                Attr::from_signature(inputs, results)
            }
            _ if self.sees("dense") || self.sees("dense_resource") => self.constant()?.0,
            _ if self.sees_type() => Attr::Type(self.ty()?),
            _ => match self.word("an attribute")? {
                "true" => Attr::Bool(true),
                "false" => Attr::Bool(false),
                "unit" => Attr::Unit,
                "array" => self.typed_array()?,
                _ if self.rest().starts_with(['<', '(']) => self.foreign_attribute(start)?,
                case => Attr::Str(case.into()),
            },
        })
    }

    /// `name = value` pairs between `brackets`. A name alone is a unit attribute.
    pub(super) fn entries(&mut self, brackets: &str) -> Result<Entries> {
        let close = &brackets[1..];
        let entries =
            self.list(brackets, |parser| if parser.sees(close) { Ok(None) } else { parser.entry().map(Some) })?;
        Ok(entries.into_iter().flatten().collect())
    }

    fn entry(&mut self) -> Result<(Arc<str>, Attr)> {
        let name = self.word_or_string("an attribute's name")?;
        let value = match &*name {
            _ if !self.eat("=") => Attr::Unit,
            "sub_axis_info" => self.sub_axis()?,
            name if HANDLER_ATTRIBUTES.contains(&name) && !self.keeps_types => {
                self.keeps_types = true;
                let value = self.attribute();
                self.keeps_types = false;
                value?
            }
            _ => self.attribute()?,
        };
        Ok((name.into(), value))
    }

    fn number_attribute(&mut self) -> Result<Attr> {
        let start = self.at;
        let text = self.number()?;
        let end = self.at;
        // In `tolerance = 0.1 : tensor<f32>` the type is the op's.
        if !(self.eat(":") && !self.sees("tensor") && self.sees_type()) {
            self.at = end;
            return self.number_of_type(start, text, None);
        }
        let ty = self.ty()?;
        self.number_of_type(start, text, Some(&ty))
    }

    pub(super) fn number_of_type(&mut self, start: usize, text: &str, ty: Option<&Type>) -> Result<Attr> {
        if self.keeps_types {
            let is_float = !text.starts_with("0x") && text.contains(['.', 'e', 'E']);
            let default = Type::Scalar(if is_float { Scalar::F64 } else { Scalar::I64 });
            return self.typed_numbers(start, text, &[], ty.unwrap_or(&default));
        }
        if let Some(ty @ Type::Scalar(scalar)) = ty
            && scalar.kind() == Kind::Float
        {
            return self.writer.literal(text, ty, Some(start..self.at)).map_err(|error| self.error_since(start, error));
        }
        let value = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok().map(|bits| Attr::Int(bits as i64)),
            None if ty.is_none() && text.contains(['.', 'e', 'E']) => text.parse().ok().map(Attr::Float),
            None => text.parse().ok().or_else(|| text.parse::<u64>().ok().map(|bits| bits as i64)).map(Attr::Int),
        };
        value.ok_or_else(|| self.error_since(start, "expected an integer that fits 64 bits"))
    }

    /// The rest of `array<i64: 1, 2>`.
    fn typed_array(&mut self) -> Result<Attr> {
        let start = self.token_start();
        self.expect("<")?;
        let element = self.ty()?;
        if self.keeps_types {
            let number = |parser: &mut Self| parser.word("").or_else(|_| parser.number());
            let numbers = if self.eat(":") { self.separated(number)? } else { Vec::new() };
            self.expect(">")?;
            return self.typed_numbers(start, &format!("[{}]", numbers.join(",")), &[numbers.len() as i64], &element);
        }
        let items = if self.eat(":") { self.nested(|parser| parser.separated(Self::attribute))? } else { Vec::new() };
        self.expect(">")?;
        Ok(Attr::Array(items.into()))
    }

    fn typed_numbers(&mut self, start: usize, text: &str, shape: &[i64], element: &Type) -> Result<Attr> {
        let scalar = match element {
            Type::Scalar(scalar) if scalar.kind() != Kind::Complex => *scalar,
            _ => return Err(self.error_since(start, format!("{element} is not a type of numbers"))),
        };
        let literal =
            self.writer.literal(&format!("dense<{text}>"), &Tensor::new(shape, scalar).into(), Some(start..self.at));
        literal.map_err(|message| self.error_since(start, message))
    }

    fn dialect_attribute(&mut self) -> Result<Attr> {
        let start = self.at;
        let name = self.name(b'#', "an attribute")?;
        let (dialect, mnemonic) = name[1..].split_once('.').unwrap_or((&name[1..], ""));
        if mnemonic.is_empty() && !self.rest().starts_with('<') {
            let undefined = || self.error_since(start, format!("the attribute alias `{name}` is not defined"));
            return self.attribute_aliases.get(name).cloned().ok_or_else(undefined);
        }
        match (dialect, mnemonic) {
            ("stablehlo" | "chlo", "" | "result_accuracy_mode") => {
                self.expect("<")?;
                let first = self.word("an enum")?;
                let case = if self.sees(">") { first } else { self.word("an enum's case")? };
                self.expect(">")?;
                Ok(Attr::Str(case.into()))
            }
            ("stablehlo", "bounds") => {
                Ok(Attr::from_fields([("bounds", Attr::from_ints(self.list("<>", Self::size)?))]))
            }
            ("stablehlo", "conv") => {
                self.expect("<")?;
                let numbers = self.convolution_numbers()?;
                self.expect(">")?;
                Ok(numbers)
            }
            ("stablehlo" | "chlo", _) => {
                let fields = self.entries("<>")?;
                if let Some((_, known)) = STRUCT_FIELDS.iter().find(|row| row.0 == mnemonic)
                    && let Some((field, _)) =
                        fields.iter().find(|(field, _)| !known.split(' ').any(|name| name == &**field))
                {
                    return Err(self.error_since(start, format!("`{name}` has no field `{field}`")));
                }
                Ok(Attr::Dict(fields.into_iter().collect()))
            }
            ("sdy", "mesh") => self.mesh(),
            ("sdy", "sharding") => self.sharding(),
            ("sdy", "sharding_per_value") => Ok(self.list("<>", Self::shardings)?.pop().unwrap_or(Attr::Unit)),
            ("sdy", "") if self.eat_all(&["<", "manual_axes"]) => {
                let axes = self.manual_axes()?;
                self.expect(">").map(|()| axes)
            }
            _ => self.foreign_attribute(start),
        }
    }

    /// An attribute of another dialect, whose name has been read. It is kept as text.
    fn foreign_attribute(&mut self, start: usize) -> Result<Attr> {
        if self.rest().starts_with(['<', '(']) {
            self.skip_brackets()?;
        }
        let attr = self.writer.lift(Attr::Other(self.text[start..self.at].into()));
        if self.eat(":") {
            self.ty()?;
        }
        Ok(attr)
    }

    /// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`, or `raw` and the fields.
    pub(super) fn convolution_numbers(&mut self) -> Result<Attr> {
        if self.eat("raw") {
            let mut fields = Vec::new();
            while fields.is_empty() || self.eat(",") && !self.sees(">") {
                fields.push(self.nested(Self::entry)?);
            }
            return Ok(Attr::Dict(fields.into_iter().collect()));
        }
        let mut fields = Vec::new();
        for ((letters, names), before) in CONVOLUTION_LAYOUTS.into_iter().zip(["", "x", "->"]) {
            self.expect(before)?;
            let start = self.token_start();
            let labels = self.list("[]", |parser| {
                parser.token_start();
                Ok(parser.take_while(|byte| byte.is_ascii_alphanumeric()))
            })?;
            let position = |label: &str| labels.iter().position(|other| *other == label).map(|index| index as i64);
            let spatial = (0..labels.len().saturating_sub(2)).map(|number| position(&number.to_string()));
            let within_limit = labels.len() <= crate::limits::RANK;
            let spatial = within_limit.then(|| spatial.collect::<Option<Vec<_>>>()).flatten();
            let ([Some(first), Some(second)], Some(spatial)) = (letters.map(position), spatial) else {
                let [first, second] = letters;
                let message = format!("expected `{first}`, `{second}` and the spatial dimensions from 0 up, once each");
                return Err(self.error_since(start, message));
            };
            fields.extend(names.into_iter().zip([Attr::Int(first), Attr::Int(second), Attr::from_ints(spatial)]));
        }
        Ok(Attr::from_fields(fields))
    }
}
