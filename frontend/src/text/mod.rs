//! Rewrites MLIR text, in custom or generic form, to the generic form that stock MLIR parses.

mod attributes;
mod constants;
mod cursor;
mod formats;
mod locations;
mod regions;
mod sharding;
mod steps;
mod types;

use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::generic::{LocationId, Writer};
use super::module::{Attr, Element, Type};
use crate::diagnostics::{DebugInfo, Diagnostic, Location, Source};

type Result<T> = std::result::Result<T, Diagnostic>;
type Entries = Vec<(Arc<str>, Attr)>;
/// An argument's SSA name, and the offset of its location.
type Named<'s> = (&'s str, Option<usize>);

/// Writes the module whose text is that of the writer's source.
pub fn rewrite(text: &str, writer: &mut Writer) -> Result<()> {
    let mut parser = Parser::new(text, writer);
    parser.file()?;
    parser.resolve_locations();
    Ok(())
}

/// One attribute or type. Bytecode holds the text of those that have no encoding of their own.
pub fn fragment(text: &str, writer: &mut Writer) -> std::result::Result<Attr, String> {
    Parser::new(text, writer).attribute().map_err(|error| error.message)
}

struct Parser<'s> {
    source: Arc<Source>,
    text: &'s str,
    at: usize,
    depth: usize,
    /// Whether this is inside one of the `HANDLER_ATTRIBUTES`.
    keeps_types: bool,
    writer: &'s mut Writer,
    known_types: FxHashMap<&'s str, Type>,
    known_literals: FxHashMap<&'s str, Attr>,
    type_aliases: FxHashMap<&'s str, Type>,
    element_aliases: FxHashMap<&'s str, Element>,
    attribute_aliases: FxHashMap<&'s str, Attr>,
    /// The offset of each location alias's contents.
    location_aliases: FxHashMap<&'s str, usize>,
    resources: Option<FxHashMap<String, Bytes>>,
    /// Ops, with the offsets of their locations.
    unresolved: Vec<(LocationId, usize)>,
    /// The arguments that have been read for the next region.
    arguments: Vec<Named<'s>>,
    functions: Vec<(LocationId, Vec<Named<'s>>)>,
    debug_infos: FxHashMap<usize, Option<Arc<DebugInfo>>>,
}

/// What has been read of an op.
#[derive(Default)]
struct ParsedOp<'s> {
    start: usize,
    name: &'s str,
    results: Vec<&'s str>,
    operands: Vec<&'s str>,
    attributes: Entries,
    operand_types: Vec<Type>,
    result_types: Vec<Type>,
    /// Set once the writer has begun the op, which its first region needs.
    place: Option<LocationId>,
}

impl ParsedOp<'_> {
    fn set(&mut self, name: &str, value: Attr) {
        self.attributes.push((name.into(), value));
    }
}

impl<'s> Parser<'s> {
    fn new(text: &'s str, writer: &'s mut Writer) -> Self {
        Self {
            source: writer.source.clone(),
            text,
            at: 0,
            depth: 0,
            keeps_types: false,
            writer,
            known_types: FxHashMap::default(),
            known_literals: FxHashMap::default(),
            type_aliases: FxHashMap::default(),
            element_aliases: FxHashMap::default(),
            attribute_aliases: FxHashMap::default(),
            location_aliases: FxHashMap::default(),
            resources: None,
            unresolved: Vec::new(),
            arguments: Vec::new(),
            functions: Vec::new(),
            debug_infos: FxHashMap::default(),
        }
    }

    fn file(&mut self) -> Result<()> {
        while let Some(next) = self.peek() {
            match next {
                b'#' => self.attribute_alias()?,
                b'!' => self.type_alias()?,
                b'{' if self.sees("{-#") => self.skip_brackets()?,
                _ => self.module_item()?,
            }
        }
        Ok(())
    }

    fn attribute_alias(&mut self) -> Result<()> {
        let start = self.token_start();
        let name = self.name(b'#', "an alias")?;
        self.expect("=")?;
        if let Some(offset) = self.skip_location()? {
            self.location_aliases.insert(name, offset);
            return Ok(());
        }
        let attr = self.attribute()?;
        self.writer.render(&attr).map_err(|message| self.error_since(start, message))?;
        self.attribute_aliases.insert(name, attr);
        Ok(())
    }

    fn type_alias(&mut self) -> Result<()> {
        let name = self.name(b'!', "an alias")?;
        self.expect("=")?;
        if self.sees("!quant.uniform") {
            let element = self.quantized()?;
            self.element_aliases.insert(name, element);
        } else {
            let ty = self.ty()?;
            self.type_aliases.insert(name, ty);
        }
        Ok(())
    }

    /// An op, or a module, whose ops join those around it.
    fn module_item(&mut self) -> Result<()> {
        let start = self.token_start();
        let mut attributes = Entries::new();
        if self.eat("module") || self.eat("builtin.module") {
            if self.sees("@") {
                attributes.push(("sym_name".into(), Attr::Str(self.symbol()?.into())));
            }
            self.keyword_attributes(&mut attributes)?;
            self.module_body()?;
        } else if self.eat_all(&["\"builtin.module\"", "(", ")"]) {
            self.properties(&mut attributes)?;
            self.list("()", Self::module_body)?;
            self.optional_attributes(&mut attributes)?;
            self.expect(":")?;
            self.function_type()?;
        } else {
            return self.op();
        }
        self.skip_location()?;
        self.writer
            .set_module_attributes(attributes.into_iter().collect())
            .map_err(|error| self.error_since(start, error))
    }

    fn module_body(&mut self) -> Result<()> {
        self.expect("{")?;
        self.block_arguments()?;
        while !self.eat("}") {
            self.nested(Self::module_item)?;
        }
        Ok(())
    }

    fn op(&mut self) -> Result<()> {
        let mut op = ParsedOp { start: self.token_start(), ..ParsedOp::default() };
        if self.sees("%") {
            op.results = self.separated(|parser| parser.value(':'))?;
            self.expect("=")?;
        }
        self.token_start();
        if self.rest().trim_start_matches('"').starts_with("mhlo.") {
            return Err(self.error_since(op.start, crate::file_format::MHLO));
        }
        if self.sees("\"") {
            op.name = self.raw_string()?;
            self.generic_op(&mut op)?;
        } else {
            let start = self.token_start();
            op.name = match self.word("an op")? {
                "return" => "func.return",
                "call" => "func.call",
                name => name,
            };
            let unknown = || self.error_since(start, format!("unknown op `{}`", op.name));
            self.run(formats::format_of(op.name).ok_or_else(unknown)?, &mut op)?;
        }
        let place = self.end_op(&mut op)?;
        if let Some(offset) = self.skip_location()? {
            self.unresolved.push((place, offset));
        }
        Ok(())
    }

    fn generic_op(&mut self, op: &mut ParsedOp<'s>) -> Result<()> {
        op.operands = self.list("()", Self::operand)?;
        self.properties(&mut op.attributes)?;
        self.optional_regions(op)?;
        self.optional_attributes(&mut op.attributes)?;
        self.expect(":")?;
        (op.operand_types, op.result_types) = self.function_type()?;
        Ok(())
    }

    fn begin_op(&mut self, op: &mut ParsedOp<'s>) -> Result<LocationId> {
        if let Some(place) = op.place {
            return Ok(place);
        }
        let begun = self.writer.begin_op(&op.results, op.name, &op.operands, Location::default());
        Ok(*op.place.insert(begun.map_err(|message| self.error_since(op.start, message))?))
    }

    fn end_op(&mut self, op: &mut ParsedOp<'s>) -> Result<LocationId> {
        let place = self.begin_op(op)?;
        self.writer.location_mut(place).span = Some(op.start..self.at);
        let ended = self.writer.end_op(&op.attributes, &op.operand_types, &op.result_types);
        ended.map(|()| place).map_err(|message| self.error_since(op.start, message))
    }

    /// A value's name, with the number that may follow `separator`: `%0:2` binds two results, `%0#1` uses the second.
    fn value(&mut self, separator: char) -> Result<&'s str> {
        let start = self.token_start();
        self.name(b'%', "a value")?;
        if self.rest().strip_prefix(separator).is_some_and(|rest| rest.starts_with(|next: char| next.is_ascii_digit()))
        {
            self.at += 1;
            // MLIR allocates a slot for each number up to this one.
            if self.size()? > super::limits::RESULTS {
                return Err(self.error_since(start, format!("an op has at most {} results", super::limits::RESULTS)));
            }
        }
        Ok(&self.text[start..self.at])
    }

    fn operand(&mut self) -> Result<&'s str> {
        self.value('#')
    }

    fn optional_attributes(&mut self, attributes: &mut Entries) -> Result<()> {
        if self.sees("{") {
            attributes.extend(self.entries("{}")?);
        }
        Ok(())
    }

    fn keyword_attributes(&mut self, attributes: &mut Entries) -> Result<()> {
        if self.eat("attributes") { self.optional_attributes(attributes) } else { Ok(()) }
    }

    fn properties(&mut self, attributes: &mut Entries) -> Result<()> {
        if self.eat("<") {
            self.optional_attributes(attributes)?;
            self.expect(">")?;
        }
        Ok(())
    }
}
