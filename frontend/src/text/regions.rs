//! Regions, and the custom forms of the ops that have them.

use super::{Entries, ParsedOp, Parser, Result};
use crate::module::{Attr, Tensor, Type};

type Argument<'s> = (&'s str, Type);

impl<'s> Parser<'s> {
    /// `{ ops }`, whose arguments are given here or by its block's label.
    pub(super) fn region(&mut self, op: &mut ParsedOp<'s>, arguments: &[Argument<'s>]) -> Result<()> {
        self.expect("{")?;
        let labelled = self.block_arguments()?;
        self.begin_region(op, labelled.as_deref().unwrap_or(arguments))?;
        while !self.eat("}") {
            if self.sees("^") {
                return Err(self.expected("an op (a StableHLO region has one block)"));
            }
            self.nested(Self::op)?;
        }
        Ok(())
    }

    /// `({ ops }, { ops })`, if it is there.
    pub(super) fn optional_regions(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        if self.eat("(") {
            self.separated(|parser| parser.region(op, &[]))?;
            self.expect(")")?;
        }
        Ok(())
    }

    fn begin_region(&mut self, op: &mut ParsedOp<'s>, arguments: &[Argument<'s>]) -> Result<()> {
        let (place, named) = (self.begin_op(op)?, std::mem::take(&mut self.arguments));
        if op.name == "func.func" {
            self.functions.push((place, named));
        }
        self.writer.begin_region(arguments).map_err(|message| self.error_since(op.start, message))
    }

    /// `^label(arguments):`, if it is there.
    pub(super) fn block_arguments(&mut self) -> Result<Option<Vec<Argument<'s>>>> {
        if !self.sees("^") {
            return Ok(None);
        }
        self.name(b'^', "a block's label")?;
        let arguments = if self.sees("(") { self.list("()", Self::argument)? } else { Vec::new() };
        self.expect(":")?;
        Ok(Some(arguments))
    }

    fn argument(&mut self) -> Result<Argument<'s>> {
        let name = self.name(b'%', "an argument")?;
        self.expect(":")?;
        Ok((name, self.annotated_type(Some(name))?.0))
    }

    /// A type, with the attributes and the location that may follow it, and the argument that has it.
    fn annotated_type(&mut self, argument: Option<&'s str>) -> Result<(Type, Attr)> {
        let (ty, mut attributes) = (self.ty()?, Entries::new());
        self.optional_attributes(&mut attributes)?;
        let location = self.skip_location()?;
        self.arguments.extend(argument.map(|name| (name, location)));
        Ok((ty, Attr::Dict(attributes.into_iter().collect())))
    }

    /// `private @name(%a: type {attributes}) -> (type {attributes}) attributes {...} { ops }`
    pub(super) fn function(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        if let Some(visibility) = ["public", "private", "nested"].into_iter().find(|word| self.eat(word)) {
            op.set("sym_visibility", Attr::Str(visibility.into()));
        }
        op.set("sym_name", Attr::Str(self.symbol()?.into()));
        let mut names = Vec::new();
        let inputs = self.list("()", |parser| {
            if !parser.sees("%") {
                return parser.annotated_type(None);
            }
            let name = parser.name(b'%', "an argument")?;
            names.push(name);
            parser.expect(":")?;
            parser.annotated_type(Some(name))
        })?;
        let results = match self.eat("->") {
            true if self.sees("(") => self.list("()", |parser| parser.annotated_type(None))?,
            true => vec![(self.ty()?, Attr::from_fields([]))],
            false => Vec::new(),
        };
        let [inputs, results] = [("arg_attrs", inputs), ("res_attrs", results)].map(|(name, annotated)| {
            let (types, attributes): (Vec<_>, Vec<_>) = annotated.into_iter().unzip();
            if attributes.iter().filter_map(Attr::as_dict).any(|dict| dict.iter().next().is_some()) {
                op.set(name, Attr::Array(attributes.into()));
            }
            types
        });
        let arguments: Vec<_> = names.into_iter().zip(inputs.iter().cloned()).collect();
        op.set("function_type", Attr::from_signature(inputs, results));
        self.keyword_attributes(&mut op.attributes)?;
        if self.sees("{") && !self.sees("{-#") { self.region(op, &arguments) } else { self.begin_region(op, &[]) }
    }

    /// `(%x init: %zero), ... [applies op] across dimensions = [...] : types [reducer (arguments)... { ops }]`
    pub(super) fn reduce(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        let pairs = self.separated(|parser| {
            parser.expect("(")?;
            let input = parser.operand()?;
            parser.expect("init")?;
            parser.expect(":")?;
            let initial = parser.operand()?;
            parser.expect(")").map(|()| (input, initial))
        })?;
        op.operands = pairs.iter().map(|pair| pair.0).chain(pairs.iter().map(|pair| pair.1)).collect();
        let applied = self.eat("applies").then(|| self.word("an op")).transpose()?;
        ["across", "dimensions", "="].into_iter().try_for_each(|token| self.expect(token))?;
        op.set("dimensions", Attr::from_ints(self.list("[]", Self::integer)?));
        self.trailing_signature(op)?;
        if let Some(name) = applied {
            return self.applied_region(op, name);
        }
        self.expect("reducer")?;
        let (mut accumulators, mut elements) = (Vec::new(), Vec::new());
        while self.eat("(") {
            accumulators.push(self.argument()?);
            self.expect(",")?;
            elements.push(self.argument()?);
            self.expect(")")?;
        }
        self.region(op, &[accumulators, elements].concat())
    }

    /// The region that `applies name` stands for.
    fn applied_region(&mut self, op: &mut ParsedOp<'s>, name: &'s str) -> Result<()> {
        const NAMES: [&str; 3] = ["%applies$lhs", "%applies$rhs", "%applies$result"];
        let Some(input) = op.operand_types.first().and_then(Type::as_tensor) else {
            return Err(self.error_since(op.start, "`stablehlo.reduce`: expected a ranked tensor as its input"));
        };
        let scalar = Type::from(Tensor::new([], input.element.clone()));
        self.begin_region(op, &[(NAMES[0], scalar.clone()), (NAMES[1], scalar.clone())])?;
        for (name, operands, results) in [(name, &NAMES[..2], &NAMES[2..]), ("stablehlo.return", &NAMES[2..], &[])] {
            self.end_op(&mut ParsedOp {
                start: op.start,
                name,
                operand_types: vec![scalar.clone(); operands.len()],
                result_types: vec![scalar.clone(); results.len()],
                operands: operands.to_vec(),
                results: results.to_vec(),
                ..ParsedOp::default()
            })?;
        }
        Ok(())
    }

    /// `(%i = %start, ...) : types attributes {...} cond { ops } do { ops }`
    pub(super) fn while_loop(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        let names = self.list("()", |parser| {
            let name = parser.name(b'%', "an argument")?;
            parser.expect("=")?;
            op.operands.push(parser.operand()?);
            Ok(name)
        })?;
        if !names.is_empty() {
            self.expect(":")?;
            op.operand_types = self.separated(Self::ty)?;
            op.result_types = op.operand_types.clone();
        }
        self.keyword_attributes(&mut op.attributes)?;
        let arguments: Vec<_> = names.into_iter().zip(op.operand_types.iter().cloned()).collect();
        for keyword in ["cond", "do"] {
            self.expect(keyword)?;
            self.region(op, &arguments)?;
        }
        Ok(())
    }

    /// `(inputs) inits (carries) dimension = 0 attributes {...} { ops } : types`
    pub(super) fn scan(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        let inputs = self.list("()", Self::operand)?;
        self.expect("inits")?;
        let carries = self.list("()", Self::operand)?;
        let (input_count, carry_count) = (inputs.len() as i64, carries.len() as i64);
        op.operands = [inputs, carries].concat();
        self.expect("dimension")?;
        self.expect("=")?;
        op.set("dimension", Attr::Int(self.integer()?));
        self.keyword_attributes(&mut op.attributes)?;
        self.region(op, &[])?;
        self.trailing_signature(op)?;
        op.set("operandSegmentSizes", Attr::from_ints([input_count, carry_count]));
        op.set("resultSegmentSizes", Attr::from_ints([op.result_types.len() as i64 - carry_count, carry_count]));
        Ok(())
    }

    /// Shardy's `(operands) in_shardings=[...] out_shardings=[...] manual_axes={...} (arguments) { ops } : types`
    pub(super) fn computation(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        op.operands = self.list("()", Self::operand)?;
        for name in ["in_shardings", "out_shardings"] {
            if self.eat_all(&[name, "="]) {
                op.set(name, self.shardings()?);
            }
        }
        if self.eat_all(&["manual_axes", "="]) {
            op.set("manual_axes", self.manual_axes()?);
        }
        let arguments = self.list("()", Self::argument)?;
        self.region(op, &arguments)?;
        self.trailing_signature(op)
    }

    fn trailing_signature(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        self.optional_attributes(&mut op.attributes)?;
        self.expect(":")?;
        (op.operand_types, op.result_types) = self.function_type()?;
        Ok(())
    }
}
