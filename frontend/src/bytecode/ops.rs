//! The section that holds the ops.

use std::fmt;
use std::sync::Arc;

use super::stream::{Stream, entry};
use super::tables::OpName;
use super::{Decoder, Result, properties, version, vhlo};
use crate::diagnostics::Location;
use crate::module::{Attr, Type};

const HAS_ATTRIBUTES: u8 = 1;
const HAS_RESULTS: u8 = 2;
const HAS_OPERANDS: u8 = 4;
const HAS_SUCCESSORS: u8 = 8;
const HAS_REGIONS: u8 = 16;
const HAS_USE_ORDERS: u8 = 32;
const HAS_PROPERTIES: u8 = 64;

/// A value's name in the generic form.
#[derive(Clone, Copy)]
struct Name(usize);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

type Argument = (Name, Type);

/// The values that operands may refer to. A region reserves numbers for all of its own before any inner one does.
#[derive(Default)]
pub struct Scope {
    values: Vec<Option<(Name, Type)>>,
    next: usize,
}

impl Scope {
    fn define(&mut self, name: Name, ty: Type) -> Result<()> {
        *self.values.get_mut(self.next).ok_or("a region has more values than it declares")? = Some((name, ty));
        self.next += 1;
        Ok(())
    }

    fn get(&self, index: usize) -> Result<(Name, Type)> {
        entry(&self.values, index, "value")?.clone().ok_or_else(|| "a value is used before it is defined".into())
    }
}

/// What each op with one name becomes.
pub struct OpKind<'b> {
    encoded: OpName<'b>,
    name: String,
    properties: Option<&'static str>,
}

impl<'b> OpKind<'b> {
    pub fn new(encoded: OpName<'b>) -> Result<Self> {
        let OpName { dialect, name, .. } = encoded;
        let properties = properties::of(dialect, name);
        let name = match (dialect, vhlo::unversioned(name)) {
            ("vhlo", _) if properties.is_none() && !name.ends_with("_v1") => {
                return Err(format!("it has the unknown op `vhlo.{name}`"));
            }
            ("vhlo", base @ ("func" | "call")) => format!("func.{base}"),
            ("vhlo", base) => format!("stablehlo.{base}"),
            ("stablehlo" | "func", _) => {
                return Err(
                    "it is not a portable artifact (write one with `serialize_portable_artifact`, or text)".into()
                );
            }
            ("mhlo", _) => return Err(crate::file_format::MHLO.into()),
            _ => format!("{dialect}.{name}"),
        };
        Ok(Self { encoded, name, properties })
    }
}

/// An op up to its regions.
struct Header {
    attributes: Vec<(Arc<str>, Attr)>,
    operands: Vec<Name>,
    operand_types: Vec<Type>,
    result_types: Vec<Type>,
    location: Location,
    regions: usize,
    isolated: bool,
}

impl<'b> Decoder<'b> {
    /// `owner` is the name of the op that the block belongs to.
    pub(super) fn block(&mut self, data: &mut Stream<'b>, scope: &mut Scope, owner: &str) -> Result<()> {
        let (op_count, has_arguments) = data.flagged()?;
        let (mut arguments, mut names) = (Vec::new(), Vec::new());
        if has_arguments {
            (arguments, names) = data.list(|data| self.argument(data))?.into_iter().unzip();
            if self.tables.version >= version::USE_ORDERS && data.byte()? != 0 {
                skip_use_orders(data, arguments.len())?;
            }
        }
        if owner != "builtin.module" {
            self.writer.begin_region(&arguments)?;
        }
        if let Some(function) = self.writer.open_op().filter(|_| owner == "func.func") {
            self.writer.name_arguments(function, names);
        }
        arguments.into_iter().try_for_each(|(name, ty)| scope.define(name, ty))?;
        (0..op_count).try_for_each(|_| self.op(data, scope, owner))
    }

    /// A block's argument, and the name in its location.
    fn argument(&mut self, data: &mut Stream<'b>) -> Result<(Argument, Option<Arc<str>>)> {
        let optional = self.tables.version >= version::OPTIONAL_ARGUMENT_LOCATIONS;
        let (index, has_location) = if optional { data.flagged()? } else { (data.index()?, true) };
        let debug_info = if has_location { self.debug_info_at(data.index()?) } else { None };
        Ok(((self.fresh_name(), self.type_at(index)?), debug_info.and_then(|debug_info| debug_info.name.clone())))
    }

    fn fresh_name(&mut self) -> Name {
        self.named_values += 1;
        Name(self.named_values)
    }

    fn op(&mut self, data: &mut Stream<'b>, scope: &mut Scope, owner: &str) -> Result<()> {
        let kind = entry(self.kinds, data.index()?, "op name")?;
        let op = self.header(kind, data, scope)?;
        let name = if kind.name == "stablehlo.return" && owner == "func.func" { "func.return" } else { &kind.name };
        match (name, &op.operands[..], &op.result_types[..]) {
            ("builtin.module", ..) => {
                self.regions(&op, data, scope, name)?;
                self.writer.set_module_attributes(op.attributes.into_iter().collect())
            }
            // Between a VHLO type and the builtin one that Shardy's ops have, which are one type here.
            ("builtin.unrealized_conversion_cast", &[operand], [_]) if op.regions == 0 => {
                scope.define(operand, op.operand_types[0].clone())
            }
            _ => {
                let results: Vec<_> = op.result_types.iter().map(|_| self.fresh_name()).collect();
                self.writer.begin_op(&results, name, &op.operands, op.location.clone())?;
                self.regions(&op, data, scope, name)?;
                self.writer.end_op(&op.attributes, &op.operand_types, &op.result_types)?;
                results.into_iter().zip(op.result_types).try_for_each(|(name, ty)| scope.define(name, ty))
            }
        }
    }

    fn header(&mut self, kind: &OpKind<'b>, data: &mut Stream<'b>, scope: &Scope) -> Result<Header> {
        let mask = data.byte()?;
        let has = |part: u8| mask & part != 0;
        let location = Location { span: None, debug_info: self.debug_info_at(data.index()?) };
        let mut attributes = Vec::new();
        if has(HAS_ATTRIBUTES) {
            attributes = self.dictionary(data)?;
        }
        if has(HAS_PROPERTIES) {
            attributes.extend(self.properties(kind, *entry(&self.tables.properties, data.index()?, "property list")?)?);
        }
        if let ("vhlo", Some(own)) = (kind.encoded.dialect, kind.properties) {
            attributes = vhlo::upgrade(vhlo::unversioned(kind.encoded.name), own, attributes);
        }
        let result_types = if has(HAS_RESULTS) { self.types(data)? } else { Vec::new() };
        let operands = if has(HAS_OPERANDS) { data.list(|data| scope.get(data.index()?))? } else { Vec::new() };
        let (operands, operand_types) = operands.into_iter().unzip();
        if has(HAS_SUCCESSORS) {
            return Err(format!("`{}` branches to another block", kind.name));
        }
        if has(HAS_USE_ORDERS) {
            skip_use_orders(data, result_types.len())?;
        }
        let (regions, isolated) = if has(HAS_REGIONS) { data.flagged()? } else { (0, false) };
        Ok(Header { attributes, operands, operand_types, result_types, location, regions, isolated })
    }

    fn dictionary(&mut self, data: &mut Stream<'b>) -> Result<Vec<(Arc<str>, Attr)>> {
        Ok(self.attribute(data)?.as_dict().ok_or("an op's attributes are not a dictionary")?.iter().cloned().collect())
    }

    fn properties(&mut self, kind: &OpKind<'b>, mut data: Stream<'b>) -> Result<Vec<(Arc<str>, Attr)>> {
        let OpName { dialect, name, registered } = kind.encoded;
        if !registered {
            return self.dictionary(&mut data);
        }
        let mut attributes = Vec::new();
        for name in kind.properties.ok_or_else(|| format!("it has the unknown op `{dialect}.{name}`"))?.split(' ') {
            attributes.extend(match name.strip_suffix('?') {
                Some(name) => self.optional_attribute(&mut data)?.map(|value| (name.into(), value)),
                None => Some(self.named_attribute(name.into(), &mut data)?),
            });
        }
        Ok(attributes)
    }

    fn regions(&mut self, op: &Header, data: &mut Stream<'b>, scope: &mut Scope, owner: &str) -> Result<()> {
        let (mut section, mut own_scope);
        let (mut data, mut scope) = (data, scope);
        if op.isolated && op.regions > 0 {
            own_scope = Scope::default();
            scope = &mut own_scope;
            if self.tables.version >= version::ISOLATED_SECTIONS {
                section = data.section()?.1;
                data = &mut section;
            }
        }
        (0..op.regions).try_for_each(|_| self.nested(|decoder| decoder.region(data, scope, owner)))
    }

    fn region(&mut self, data: &mut Stream<'b>, scope: &mut Scope, owner: &str) -> Result<()> {
        match data.index()? {
            0 if owner == "builtin.module" => return Ok(()),
            0 => return self.writer.begin_region(&[] as &[Argument]),
            1 => {}
            _ => return Err(format!("a region of `{owner}` has more than one block")),
        }
        // Each value has a byte at least in the file, which bounds what a damaged count can reserve.
        let count = data.index()?;
        self.unreserved_values =
            self.unreserved_values.checked_sub(count).ok_or("a region declares too many values")?;
        let (first, outer_next) = (scope.values.len(), scope.next);
        scope.values.resize(first + count, None);
        scope.next = first;
        self.block(data, scope, owner)?;
        scope.values.truncate(first);
        scope.next = outer_next;
        Ok(())
    }
}

/// The order of a value's uses changes no result.
fn skip_use_orders(data: &mut Stream<'_>, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { data.index()? } else { 1 } {
        if values > 1 {
            data.index()?;
        }
        for _ in 0..data.flagged()?.0 {
            data.index()?;
        }
    }
    Ok(())
}
