//! MLIR's generic form, which both readers write and melior parses.
//!
//! Each op starts a line, so a line number leads back to the user's file. Each type and literal is declared once, as
//! an alias. Constants that arrive as bytes stay in a side table, and the text holds a placeholder for each.

mod load;

use std::fmt::{Display, Write};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::limits;
use super::module::{Attr, Dict, Type};
use crate::diagnostics::{Location, Source};

/// The reader adds the location to an error.
type Result<T> = std::result::Result<T, String>;

/// Appends to a `String`, which cannot fail.
macro_rules! put {
    ($text:expr, $($format:tt)*) => {{ let _ = write!($text, $($format)*); }};
}

/// The index of a [`Location`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LocationId(usize);

/// Text with the source location of each of its lines.
#[derive(Default)]
struct Lines {
    text: String,
    places: Vec<LocationId>,
}

impl Lines {
    fn start(&mut self, place: LocationId) {
        self.text.push('\n');
        self.places.push(place);
    }
}

struct DeclaredType {
    ty: Type,
    depth: usize,
    leaves: usize,
}

/// Builds the generic form of one module.
///
/// It writes an [`Attr::Other`] verbatim, so a reader gets those from [`Writer::literal`] and [`Writer::lift`].
pub struct Writer {
    pub source: Arc<Source>,
    budget: usize,
    aliases: Lines,
    body: Lines,
    locations: Vec<Location>,
    types: Vec<DeclaredType>,
    type_by_text: FxHashMap<String, usize>,
    /// Holds each type, so that its address is not reused.
    type_by_address: FxHashMap<*const (), (usize, Type)>,
    lifted: Vec<Attr>,
    /// By the location of their function.
    argument_names: FxHashMap<LocationId, Vec<Option<Arc<str>>>>,
    module_attributes: String,
    /// The ops that have begun and not ended, and how many regions each has had.
    open: Vec<(LocationId, usize)>,
}

impl Writer {
    pub fn new(source: Arc<Source>, input_bytes: usize) -> Self {
        Self {
            source,
            budget: limits::expansion(input_bytes),
            aliases: Lines::default(),
            body: Lines::default(),
            locations: vec![Location::default()],
            types: Vec::new(),
            type_by_text: FxHashMap::default(),
            type_by_address: FxHashMap::default(),
            lifted: Vec::new(),
            argument_names: FxHashMap::default(),
            module_attributes: "{}".into(),
            open: Vec::new(),
        }
    }

    pub fn location_mut(&mut self, place: LocationId) -> &mut Location {
        &mut self.locations[place.0]
    }

    pub fn name_arguments(&mut self, function: LocationId, names: Vec<Option<Arc<str>>>) {
        self.argument_names.insert(function, names);
    }

    /// The innermost op that has begun and not ended.
    pub fn open_op(&self) -> Option<LocationId> {
        self.open.last().map(|&(place, _)| place)
    }

    /// Starts an op. Its regions may follow, and then [`Writer::end_op`].
    pub fn begin_op(
        &mut self,
        results: &[impl Display],
        name: &str,
        operands: &[impl Display],
        location: Location,
    ) -> Result<LocationId> {
        if self.open.len() >= limits::NESTING {
            return Err(limits::too_deep());
        }
        if self.locations.len() > limits::OPS {
            return Err(format!("the module has more than {} ops, which is the limit", limits::OPS));
        }
        let place = self.add_location(location);
        self.body.start(place);
        self.open.push((place, 0));
        let text = &mut self.body.text;
        separated(text, results);
        text.push_str(if results.is_empty() { "" } else { "=" });
        quote(text, name);
        text.push('(');
        separated(text, operands);
        text.push(')');
        self.check_budget().map(|()| place)
    }

    /// Starts the next region of the innermost open op.
    pub fn begin_region(&mut self, arguments: &[(impl Display, Type)]) -> Result<()> {
        let (place, regions) = self.open.last_mut().expect("a region belongs to an op");
        self.body.start(*place);
        self.body.text.push_str(if *regions == 0 { "({^b(" } else { "},{^b(" });
        *regions += 1;
        for (index, (name, ty)) in arguments.iter().enumerate() {
            let id = self.declare(ty)?;
            put!(self.body.text, "{}{name}:!t{id}", comma(index));
        }
        self.body.text.push_str("):");
        Ok(())
    }

    pub fn end_op(&mut self, attributes: &[(Arc<str>, Attr)], operands: &[Type], results: &[Type]) -> Result<()> {
        let (place, regions) = self.open.pop().expect("an op ends after it begins");
        if regions > 0 {
            self.body.start(place);
            self.body.text.push_str("})");
        }
        if !attributes.is_empty() {
            self.write_entries(attributes.iter(), 0)?;
        }
        for (prefix, types) in [(":(", operands), (")->(", results)] {
            self.body.text.push_str(prefix);
            for (index, ty) in types.iter().enumerate() {
                let id = self.declare(ty)?;
                put!(self.body.text, "{}!t{id}", comma(index));
            }
        }
        self.body.text.push(')');
        self.check_budget()
    }

    pub fn set_module_attributes(&mut self, attributes: Dict) -> Result<()> {
        self.module_attributes = self.render(&Attr::Dict(attributes))?;
        Ok(())
    }

    /// An attribute that MLIR reads from `text : ty`. It knows how each float type rounds.
    pub fn literal(&mut self, text: &str, ty: &Type, span: Option<Range<usize>>) -> Result<Attr> {
        let id = self.declare(ty)?;
        let place = self.add_location(Location { span, debug_info: None });
        self.aliases.start(place);
        put!(self.aliases.text, "#l{}={text}:!t{id}", place.0);
        Ok(Attr::Other(format!("#l{}", place.0).into()))
    }

    /// A placeholder that is read back as `attr`.
    pub fn lift(&mut self, attr: Attr) -> Attr {
        self.lifted.push(attr);
        Attr::Other(placeholder(self.lifted.len() - 1).into())
    }

    /// The text of `attr`, which must be within the limits.
    pub fn render(&mut self, attr: &Attr) -> Result<String> {
        let start = self.body.text.len();
        self.write_attr(attr, 0)?;
        let text = self.body.text.split_off(start);
        self.budget = self.budget.saturating_sub(text.len());
        Ok(text)
    }

    /// The number in the alias of `ty`, which must be within the limits.
    pub fn declare(&mut self, ty: &Type) -> Result<usize> {
        let address = match ty {
            Type::Tensor(tensor) => Some(Arc::as_ptr(tensor).cast::<()>()),
            Type::Tuple(members) | Type::Future(members) => Some(Arc::as_ptr(members).cast()),
            Type::Other(text) => Some(Arc::as_ptr(text).cast()),
            Type::Token | Type::Scalar(_) => None,
        };
        if let Some((id, _)) = address.and_then(|address| self.type_by_address.get(&address)) {
            return Ok(*id);
        }
        let (mut text, mut depth, mut leaves) = (String::new(), 0, 1);
        match ty {
            Type::Tuple(members) | Type::Future(members) => {
                text.push_str(if matches!(ty, Type::Tuple(_)) { "tuple<" } else { "!stablehlo.future<" });
                for (index, member) in members.iter().enumerate() {
                    let id = self.declare(member)?;
                    depth = depth.max(self.types[id].depth + 1);
                    leaves += self.types[id].leaves;
                    put!(text, "{}!t{id}", comma(index));
                }
                text.push('>');
            }
            Type::Other(spelling) => {
                text.push_str("!xlac.other<");
                quote(&mut text, spelling);
                text.push('>');
            }
            _ => put!(text, "{ty}"),
        }
        if depth > limits::NESTING {
            return Err(limits::too_deep());
        }
        if leaves > limits::TUPLE_LEAVES {
            return Err(format!("a tuple has more than {} members, which is the limit", limits::TUPLE_LEAVES));
        }
        let id = *self.type_by_text.entry(text).or_insert_with_key(|text| {
            self.aliases.start(LocationId(0));
            put!(self.aliases.text, "!t{}={text}", self.types.len());
            self.types.push(DeclaredType { ty: ty.clone(), depth, leaves });
            self.types.len() - 1
        });
        self.type_by_address.extend(address.map(|address| (address, (id, ty.clone()))));
        self.check_budget().map(|()| id)
    }

    fn add_location(&mut self, location: Location) -> LocationId {
        self.locations.push(location);
        LocationId(self.locations.len() - 1)
    }

    fn check_budget(&self) -> Result<()> {
        if self.aliases.text.len() + self.body.text.len() > self.budget {
            return Err("the module's shared attributes and types expand past the limit".into());
        }
        Ok(())
    }

    fn write_entries<'a>(&mut self, entries: impl Iterator<Item = &'a (Arc<str>, Attr)>, depth: usize) -> Result<()> {
        self.body.text.push('{');
        for (index, (name, value)) in entries.enumerate() {
            self.body.text.push_str(comma(index));
            quote(&mut self.body.text, name);
            self.body.text.push('=');
            self.write_attr(value, depth + 1)?;
        }
        self.body.text.push('}');
        Ok(())
    }

    fn write_attr(&mut self, attr: &Attr, depth: usize) -> Result<()> {
        if depth > limits::NESTING {
            return Err(limits::too_deep());
        }
        let text = &mut self.body.text;
        match attr {
            Attr::Unit => text.push_str("unit"),
            Attr::Bool(value) => put!(text, "{value}"),
            Attr::Int(value) => put!(text, "{value}"),
            Attr::Float(value) => put!(text, "0x{:016X}:f64", value.to_bits()),
            Attr::Str(string) => quote(text, string),
            Attr::Symbol(name) => {
                text.push('@');
                quote(text, name);
            }
            Attr::Other(verbatim) => text.push_str(verbatim),
            Attr::Bytes(_) | Attr::Dense(_) => {
                text.push_str(&placeholder(self.lifted.len()));
                self.lifted.push(attr.clone());
            }
            Attr::Type(ty) => {
                let id = self.declare(ty)?;
                put!(self.body.text, "!t{id}");
            }
            Attr::Array(items) => {
                text.push('[');
                for (index, item) in items.iter().enumerate() {
                    self.body.text.push_str(comma(index));
                    self.write_attr(item, depth + 1)?;
                }
                self.body.text.push(']');
            }
            Attr::Dict(dict) => self.write_entries(dict.iter(), depth)?,
        }
        self.check_budget()
    }
}

fn placeholder(index: usize) -> String {
    format!("#xlac.lifted<{index}>")
}

fn comma(index: usize) -> &'static str {
    if index == 0 { "" } else { "," }
}

fn separated(text: &mut String, items: &[impl Display]) {
    for (index, item) in items.iter().enumerate() {
        put!(text, "{}{item}", comma(index));
    }
}

fn quote(text: &mut String, string: &str) {
    text.push('"');
    for character in string.chars() {
        match character {
            '"' | '\\' | '\0'..' ' => put!(text, "\\{:02X}", u32::from(character)),
            _ => text.push(character),
        }
    }
    text.push('"');
}
