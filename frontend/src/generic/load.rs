//! melior parses the generic form, and the result is read into a [`Module`].
//!
//! MLIR resolves names, checks each use of a value against the type of its definition, and reads number literals.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use melior::Context;
use melior::ir::attribute::{
    ArrayAttribute, BoolAttribute, DenseElementsAttribute, DictionaryAttribute, FlatSymbolRefAttribute, FloatAttribute,
    IntegerAttribute, StringAttribute, TypeAttribute,
};
use melior::ir::operation::OperationLike;
use melior::ir::{self as mlir, AttributeLike, BlockLike, RegionLike, ValueLike};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{LocationId, Writer, placeholder};
use crate::diagnostics::{Diagnostic, Diagnostics, Location};
use crate::limits;
use crate::module::{Attr, Dense, Dict, Module, OpData, OpId, RegionData, Scalar, Type, ValueId, commas};

/// An error in the module that melior parsed. The caller adds the op's location.
struct Fault(String);

impl From<melior::Error> for Fault {
    fn from(error: melior::Error) -> Self {
        Self(error.to_string())
    }
}

impl Writer {
    pub fn finish(mut self) -> Result<Module, Diagnostics> {
        let (text, places) = self.assemble();
        let context = Context::new_with_threading(false);
        context.set_allow_unregistered_dialects(true);
        let errors = Rc::new(RefCell::new(Vec::new()));
        let sink = errors.clone();
        context.attach_diagnostic_handler(move |error| {
            sink.borrow_mut().push((position(error.location()), error.to_string()));
            true
        });
        let locate = |line: usize| places.get(line).map(|place| self.locations[place.0].clone()).unwrap_or_default();
        let Some(parsed) = mlir::Module::parse(&context, &text) else {
            let diagnose = |((line, column), message): ((usize, usize), String)| {
                let token = text.lines().nth(line.wrapping_sub(1)).and_then(|line| line.get(column.wrapping_sub(1)..));
                at_value(Diagnostic::new(message).at(&self.source, locate(line)), token.unwrap_or_default())
            };
            return Err(Diagnostics(errors.take().into_iter().take(limits::ERRORS).map(diagnose).collect()));
        };
        let mut loader = Loader {
            module: Module::new(self.source.clone(), Dict::default()),
            locate: &locate,
            argument_names: &|line| places.get(line).and_then(|place| self.argument_names.get(place)),
            line: 0,
            names: FxHashSet::default(),
            types: FxHashMap::default(),
            // An empty string's data is a null pointer, which melior must not be asked to read.
            attributes: FxHashMap::from_iter([
                (StringAttribute::new(&context, "").into(), Attr::Str("".into())),
                (FlatSymbolRefAttribute::new(&context, "").into(), Attr::Symbol("".into())),
            ]),
            values: FxHashMap::default(),
        };
        match loader.module(&parsed, &self) {
            Ok(()) => Ok(loader.module),
            Err(Fault(message)) => Err(Diagnostic::new(message).at(&self.source, locate(loader.line)).into()),
        }
    }

    /// The whole text, and the location of each line by its number. The module's attributes list the declared types and
    /// the placeholders, which tells the loader what MLIR made of each.
    fn assemble(&mut self) -> (String, Vec<LocationId>) {
        let types = commas((0..self.types.len()).map(|id| format!("!t{id}")));
        let lifted = commas((0..self.lifted.len()).map(placeholder));
        let (mut all, body) = (std::mem::take(&mut self.aliases), std::mem::take(&mut self.body));
        all.start(LocationId(0));
        let own = &self.module_attributes;
        all.text += &format!("module attributes {{xlac.types=[{types}], xlac.lifted=[{lifted}], xlac.own={own}}} {{");
        all.text += &body.text;
        all.text += "}";
        (all.text, [&[LocationId(0); 2], &all.places[..], &body.places].concat())
    }
}

/// The line and the column in the generic form.
fn position(location: mlir::Location) -> (usize, usize) {
    if !location.is_file_line_col_range() {
        return (0, 0);
    }
    (location.file_line_col_range_start_line(), location.file_line_col_range_start_column())
}

/// Narrows an error from its op to a value, if the generic form has one at `rest`, where MLIR stopped.
fn at_value(mut error: Diagnostic, rest: &str) -> Diagnostic {
    let name = rest.split([',', ':', '=', ')', '#']).next().unwrap_or_default();
    let (Some(source), Some(span), true) = (&error.source, &mut error.location.span, name.starts_with('%')) else {
        return error;
    };
    let op = String::from_utf8_lossy(&source.text[span.clone()]);
    let is_whole = |at: &usize| !op[at + name.len()..].starts_with(|next: char| next.is_alphanumeric() || next == '_');
    if let Some(at) = op.match_indices(name).map(|(at, _)| at).find(is_whole) {
        *span = span.start + at..span.start + at + name.len();
    }
    if error.message == "use of undeclared SSA value name" {
        error.message = format!("the value `{name}` is not defined");
    }
    error
}

fn items(list: mlir::Attribute<'_>) -> Result<Vec<mlir::Attribute<'_>>, melior::Error> {
    let list = ArrayAttribute::try_from(list)?;
    (0..list.len()).map(|index| list.element(index)).collect()
}

struct Loader<'c, 'w> {
    module: Module,
    locate: &'w dyn Fn(usize) -> Location,
    argument_names: &'w dyn Fn(usize) -> Option<&'w Vec<Option<Arc<str>>>>,
    /// The line of the op that is being read.
    line: usize,
    names: FxHashSet<Arc<str>>,
    types: FxHashMap<mlir::Type<'c>, Type>,
    attributes: FxHashMap<mlir::Attribute<'c>, Attr>,
    values: FxHashMap<usize, ValueId>,
}

impl<'c> Loader<'c, '_> {
    fn module(&mut self, parsed: &mlir::Module<'c>, writer: &Writer) -> Result<(), Fault> {
        let root = parsed.as_operation();
        for (ty, declared) in items(root.attribute("xlac.types")?)?.into_iter().zip(&writer.types) {
            self.types.insert(TypeAttribute::try_from(ty)?.value(), declared.ty.clone());
        }
        self.attributes.extend(items(root.attribute("xlac.lifted")?)?.into_iter().zip(writer.lifted.iter().cloned()));
        if let Attr::Dict(attributes) = self.attribute(root.attribute("xlac.own")?)? {
            self.module.attributes = attributes;
        }
        for op in self.block(parsed.body())?.ops {
            self.module.add_to_body(op);
        }
        Ok(())
    }

    fn block(&mut self, block: mlir::BlockRef<'c, '_>) -> Result<RegionData, Fault> {
        let mut region = RegionData::default();
        for index in 0..block.argument_count() {
            region.arguments.push(self.define(block.argument(index)?.into())?);
        }
        let mut next = block.first_operation();
        while let Some(op) = next {
            region.ops.push(self.op(op)?);
            next = op.next_in_block();
        }
        Ok(region)
    }

    fn op(&mut self, op: mlir::OperationRef<'c, '_>) -> Result<OpId, Fault> {
        self.line = position(op.location()).0;
        let (location, argument_names) = ((self.locate)(self.line), (self.argument_names)(self.line));
        let name = self.name(op.name())?;
        let operand = |value: mlir::Value| self.values.get(&(value.to_raw().ptr as usize)).copied();
        let operands = op.operands().map(operand).collect::<Option<_>>();
        let operands = operands.ok_or_else(|| Fault(format!("`{name}`: an operand is used before it is defined")))?;
        let attributes = self.entries((0..op.attribute_count()).map(|index| op.attribute_at(index)))?;
        let blocks = op.regions().filter_map(|region| region.first_block());
        let regions: Vec<_> = blocks.map(|block| self.block(block)).collect::<Result<_, _>>()?;
        for (&argument, name) in
            regions.iter().flat_map(|region| &region.arguments).zip(argument_names.into_iter().flatten())
        {
            self.module.set_name(argument, name.clone());
        }
        let results = op.results().map(|result| self.define(result.into())).collect::<Result<_, _>>()?;
        Ok(self.module.add_op(OpData { name, operands, results, regions, attributes, location }))
    }

    fn define(&mut self, value: mlir::Value<'c, '_>) -> Result<ValueId, Fault> {
        let id = self.module.add_value(self.ty(value.r#type())?);
        self.values.insert(value.to_raw().ptr as usize, id);
        Ok(id)
    }

    fn ty(&self, ty: mlir::Type<'c>) -> Result<Type, Fault> {
        self.types.get(&ty).cloned().ok_or_else(|| Fault(format!("the type {ty} was never declared")))
    }

    fn name(&mut self, identifier: mlir::Identifier<'c>) -> Result<Arc<str>, Fault> {
        let text = identifier.as_string_ref();
        let text = text.as_str().map_err(|_| Fault("a name is not UTF-8".into()))?;
        if let Some(name) = self.names.get(text) {
            return Ok(name.clone());
        }
        let name = Arc::<str>::from(text);
        self.names.insert(name.clone());
        Ok(name)
    }

    fn entries(
        &mut self,
        entries: impl Iterator<Item = Result<(mlir::Identifier<'c>, mlir::Attribute<'c>), melior::Error>>,
    ) -> Result<Dict, Fault> {
        let read = |entry: Result<_, melior::Error>| {
            let (name, value) = entry?;
            Ok((self.name(name)?, self.attribute(value)?))
        };
        entries.map(read).collect()
    }

    fn attribute(&mut self, attribute: mlir::Attribute<'c>) -> Result<Attr, Fault> {
        if let Some(known) = self.attributes.get(&attribute) {
            return Ok(known.clone());
        }
        let attr = if attribute.is_bool() {
            Attr::Bool(BoolAttribute::try_from(attribute)?.value())
        } else if attribute.is_integer() {
            Attr::Int(IntegerAttribute::try_from(attribute)?.value())
        } else if attribute.is_float() {
            Attr::Float(FloatAttribute::try_from(attribute)?.value())
        } else if attribute.is_string() {
            Attr::Str(StringAttribute::try_from(attribute)?.value().into())
        } else if attribute.is_flat_symbol_ref() {
            Attr::Symbol(FlatSymbolRefAttribute::try_from(attribute)?.value().into())
        } else if attribute.is_type() {
            Attr::Type(self.ty(TypeAttribute::try_from(attribute)?.value())?)
        } else if attribute.is_array() {
            Attr::Array(items(attribute)?.into_iter().map(|item| self.attribute(item)).collect::<Result<_, _>>()?)
        } else if attribute.is_dictionary() {
            let dict = DictionaryAttribute::try_from(attribute)?;
            Attr::Dict(self.entries((0..dict.len()).map(|index| dict.element(index)))?)
        } else if attribute.is_unit() {
            Attr::Unit
        } else {
            Attr::Dense(self.dense(DenseElementsAttribute::try_from(attribute)?)?)
        };
        self.attributes.insert(attribute, attr.clone());
        Ok(attr)
    }

    fn dense(&self, dense: DenseElementsAttribute<'c>) -> Result<Dense, Fault> {
        let ty = self.ty(dense.r#type())?;
        let scalar = Dense::check_type(&ty).map_err(Fault)?.element.storage();
        let count = if dense.is_splat() { dense.len().min(1) } else { dense.len() };
        let data = if scalar == Scalar::Bool {
            // MLIR's versions differ in how they pack booleans.
            (0..count).map(|index| dense.bool_element(index).map(u8::from)).collect::<Result<_, _>>()?
        } else if count == 0 {
            Bytes::new()
        } else {
            // SAFETY: MLIR stores each element in whole bytes, and one element for a splat. The context outlives the copy.
            Bytes::copy_from_slice(unsafe {
                std::slice::from_raw_parts(dense.raw_data().cast(), count * scalar.bytes())
            })
        };
        Dense::new(&ty, data).map_err(Fault)
    }
}
