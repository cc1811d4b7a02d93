//! `loc(...)`. Its aliases may be defined after their use, so locations are read last.

use std::sync::Arc;

use super::{Named, Parser, Result};
use crate::diagnostics::DebugInfo;

impl Parser<'_> {
    /// Skips a location, if one is next, and gives the offset of its contents.
    pub(super) fn skip_location(&mut self) -> Result<Option<usize>> {
        if !self.eat_all(&["loc", "("]) {
            return Ok(None);
        }
        let contents = self.at;
        self.at -= 1;
        self.skip_brackets()?;
        Ok(Some(contents))
    }

    pub(super) fn resolve_locations(&mut self) {
        for (place, offset) in std::mem::take(&mut self.unresolved) {
            self.writer.location_mut(place).debug_info = self.debug_info_at(offset);
        }
        for (place, arguments) in std::mem::take(&mut self.functions) {
            let names = arguments.into_iter().map(|argument| self.argument_name(argument)).collect();
            self.writer.name_arguments(place, names);
        }
    }

    /// The name in the argument's location, or else its SSA name, unless a printer made that up as it does `%arg0`.
    fn argument_name(&mut self, (value, location): Named) -> Option<Arc<str>> {
        let value = value.trim_start_matches('%');
        let is_made_up = value.trim_start_matches("arg").parse::<u64>().is_ok();
        let located = location.and_then(|offset| self.debug_info_at(offset)?.name.clone());
        located.or_else(|| (!is_made_up).then(|| value.into()))
    }

    /// An unreadable location is ignored, since it only adds a note to diagnostics.
    fn debug_info_at(&mut self, offset: usize) -> Option<Arc<DebugInfo>> {
        if let Some(known) = self.debug_infos.get(&offset) {
            return known.clone();
        }
        self.at = offset;
        let debug_info = self.nested(Self::debug_info).ok().flatten();
        self.debug_infos.insert(offset, debug_info.clone());
        debug_info
    }

    /// Reads only as far as it needs, so a call site's caller is seen only after a callee that is an alias.
    fn debug_info(&mut self) -> Result<Option<Arc<DebugInfo>>> {
        if self.sees("#") {
            let name = self.name(b'#', "a location")?;
            let (after, offset) = (self.at, self.location_aliases.get(name).copied());
            let aliased = offset.and_then(|offset| self.debug_info_at(offset));
            self.at = after;
            return Ok(aliased);
        }
        if self.eat("fused") && self.sees("<") {
            self.skip_brackets()?;
        }
        if self.eat("[") {
            return self.nested(Self::debug_info);
        }
        if self.eat_all(&["callsite", "("]) {
            let callee = self.nested(Self::debug_info)?;
            return Ok(DebugInfo::of_call(callee, || self.eat("at").then(|| self.nested(Self::debug_info).ok())??));
        }
        if !self.sees("\"") {
            return Ok(None);
        }
        let text = Arc::from(self.word_or_string("a location")?);
        if self.eat(":") {
            let line = self.integer()? as u32;
            let column = if self.eat(":") { self.integer()? as u32 } else { 0 };
            return Ok(Some(Arc::new(DebugInfo { name: None, line: Some((text, line, column)) })));
        }
        let inner = if self.eat("(") { self.nested(Self::debug_info)? } else { None };
        Ok(Some(Arc::new(DebugInfo { name: Some(text), line: inner.and_then(|inner| inner.line.clone()) })))
    }
}
