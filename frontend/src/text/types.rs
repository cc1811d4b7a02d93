//! The text of types.

use super::{Parser, Result};
use crate::module::{Attr, DYNAMIC, Element, Quantized, Scalar, Tensor, Type};

/// Builtin types that no StableHLO op computes with, beside integers and floats of other widths.
const FOREIGN_TYPES: &[&str] = &["memref", "vector", "none", "f80", "f128"];

/// Signed integers may be spelled `si32` as well as `i32`, and quantized storage `u8` as well as `ui8`.
fn scalar_named(name: &str) -> Option<Scalar> {
    Scalar::from_name(name)
        .or_else(|| Scalar::from_name(name.strip_prefix('s')?))
        .or_else(|| Scalar::from_name(&format!("ui{}", name.strip_prefix('u')?)))
}

fn is_foreign(name: &str) -> bool {
    let width = ["i", "si", "ui"].iter().find_map(|prefix| name.strip_prefix(prefix));
    FOREIGN_TYPES.contains(&name) || width.is_some_and(|width| width.parse::<u16>().is_ok())
}

impl<'s> Parser<'s> {
    pub(super) fn ty(&mut self) -> Result<Type> {
        let start = self.token_start();
        // A module repeats a few types many times, so those without nested brackets are cached by their text.
        let rest = self.rest();
        let spelling = rest.strip_prefix("tensor<").and_then(|inner| inner.bytes().position(|byte| byte == b'>'));
        let spelling = spelling.map(|length| &rest[.."tensor<>".len() + length]);
        if let Some((spelling, known)) = spelling.and_then(|spelling| self.known_types.get_key_value(spelling)) {
            self.at += spelling.len();
            return Ok(known.clone());
        }
        let ty = self.new_type()?.unwrap_or_else(|| Type::Other(self.text[start..self.at].into()));
        self.writer.declare(&ty).map_err(|message| self.error_since(start, message))?;
        if let Some(spelling) = spelling.filter(|spelling| spelling.len() == self.at - start) {
            self.known_types.insert(spelling, ty.clone());
        }
        Ok(ty)
    }

    /// `None` for a type of MLIR that is not StableHLO's.
    fn new_type(&mut self) -> Result<Option<Type>> {
        let start = self.at;
        if self.eat("tensor") {
            return self.nested(|parser| parser.tensor_type(start));
        }
        if self.eat("tuple") {
            return Ok(Some(Type::Tuple(self.list("<>", Self::ty)?.into())));
        }
        if !self.sees("!") {
            return Ok(self.scalar()?.map(Type::Scalar));
        }
        match self.name(b'!', "a type")? {
            "!stablehlo.token" | "!mhlo.token" => Ok(Some(Type::Token)),
            "!stablehlo.future" => Ok(Some(Type::Future(self.list("<>", Self::ty)?.into()))),
            name if name.starts_with("!stablehlo.") => Err(self.error_since(start, format!("unknown type `{name}`"))),
            _ if self.rest().starts_with('<') => self.skip_brackets().map(|()| None),
            name if name.contains('.') => Ok(None),
            name => match self.type_aliases.get(name) {
                Some(ty) => Ok(Some(ty.clone())),
                None => Err(self.error_since(start, format!("the type alias `{name}` is not defined"))),
            },
        }
    }

    pub(super) fn sees_type(&mut self) -> bool {
        let start = self.at;
        let is_type = |word: &str| {
            ["tensor", "tuple", "complex"].contains(&word) || scalar_named(word).is_some() || is_foreign(word)
        };
        let found = self.sees("!")
            || self.peek().is_some_and(|byte| byte.is_ascii_lowercase()) && self.word("").is_ok_and(is_type);
        self.at = start;
        found
    }

    fn scalar(&mut self) -> Result<Option<Scalar>> {
        let start = self.token_start();
        let name = self.word("a type")?;
        if name == "complex" {
            let parts = self.list("<>", Self::scalar)?;
            return Ok([Scalar::C64, Scalar::C128].into_iter().find(|complex| parts == [Some(complex.real())]));
        }
        if let Some(scalar) = scalar_named(name) {
            return Ok(Some(scalar));
        }
        if !is_foreign(name) {
            return Err(self.error_since(start, format!("unknown type `{name}`")));
        }
        if self.rest().starts_with('<') {
            self.skip_brackets()?;
        }
        Ok(None)
    }

    fn tensor_type(&mut self, start: usize) -> Result<Option<Type>> {
        self.expect("<")?;
        let ranked = !self.eat("*");
        self.at += usize::from(!ranked && self.rest().starts_with('x'));
        let mut shape = Vec::new();
        while let Some(b'0'..=b'9' | b'?') = self.peek() {
            shape.push(self.size()?);
            if self.peek() != Some(b'x') {
                return Err(self.expected("`x`"));
            }
            self.at = self.next_offset() + 1;
        }
        let element = self.element()?;
        let mut bounds = Vec::new();
        if self.eat(",") {
            // Any other encoding, such as a sparse one, does not change what a tensor means.
            let encoding = self.attribute()?;
            bounds = encoding.as_dict().and_then(|dict| dict.get("bounds")).and_then(Attr::as_ints).unwrap_or_default();
        }
        self.expect(">")?;
        let tensor = element.filter(|_| ranked).map(|element| Tensor { shape, bounds, element }.checked());
        tensor.transpose().map_err(|message| self.error_since(start, message))
    }

    /// A dimension's size or `?`.
    pub(super) fn size(&mut self) -> Result<i64> {
        if self.eat("?") {
            return Ok(DYNAMIC);
        }
        let start = self.token_start();
        let digits = self.take_while(|byte| byte.is_ascii_digit());
        digits.parse().map_err(|_| self.error_since(start, "expected a size that fits 64 bits"))
    }

    fn element(&mut self) -> Result<Option<Element>> {
        if self.sees("!quant.uniform") {
            return self.quantized().map(Some);
        }
        let start = self.token_start();
        if self.sees("!") {
            if let Some(element) = self.name(b'!', "a type").ok().and_then(|name| self.element_aliases.get(name)) {
                return Ok(Some(element.clone()));
            }
            self.at = start;
        }
        Ok(if let Some(Type::Scalar(scalar)) = self.new_type()? { Some(scalar.into()) } else { None })
    }

    /// `!quant.uniform<i8<-127:127>:f32:0, {0.5:1, 0.25}>`
    pub(super) fn quantized(&mut self) -> Result<Element> {
        let start = self.token_start();
        self.expect("!quant.uniform")?;
        self.expect("<")?;
        let storage = self.supported_scalar()?;
        let (mut min, mut max) = Quantized::full_range(storage);
        if self.eat("<") {
            min = self.integer()?;
            self.expect(":")?;
            max = self.integer()?;
            self.expect(">")?;
        }
        self.expect(":")?;
        let expressed = self.supported_scalar()?;
        let axis = self.eat(":").then(|| self.integer()).transpose()?;
        self.expect(",")?;
        let pair = |parser: &mut Self| Ok((parser.float()?, if parser.eat(":") { parser.integer()? } else { 0 }));
        let pairs = if axis.is_some() { self.list("{}", pair)? } else { vec![pair(self)?] };
        self.expect(">")?;
        let (scales, zero_points) = pairs.into_iter().unzip();
        let quantized = Quantized { storage, expressed, min, max, axis, scales, zero_points };
        quantized.checked().map_err(|message| self.error_since(start, message))
    }

    fn supported_scalar(&mut self) -> Result<Scalar> {
        let start = self.token_start();
        self.scalar()?.ok_or_else(|| self.error_since(start, "StableHLO has no such element type"))
    }

    /// What follows an arrow: one type, or a list in parentheses.
    pub(super) fn result_types(&mut self) -> Result<Vec<Type>> {
        if self.sees("(") { self.list("()", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    /// `(inputs) -> results`
    pub(super) fn function_type(&mut self) -> Result<(Vec<Type>, Vec<Type>)> {
        let inputs = self.list("()", Self::ty)?;
        self.expect("->")?;
        Ok((inputs, self.result_types()?))
    }
}
