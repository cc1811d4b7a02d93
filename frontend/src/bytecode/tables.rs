//! The sections of a bytecode file, split into their entries.

use super::stream::{Stream, entry};
use super::{Result, version};

const STRINGS: usize = 0;
const DIALECTS: usize = 1;
const ENTRIES: usize = 2;
const ENTRY_SIZES: usize = 3;
const OPS: usize = 4;
const RESOURCES: usize = 5;
const RESOURCE_SIZES: usize = 6;
const PROPERTIES: usize = 8;

/// An attribute or a type that has not been decoded.
#[derive(Clone, Copy)]
pub struct Encoded<'b> {
    pub dialect: &'b str,
    /// Whether it is held as its text.
    pub is_text: bool,
    pub data: Stream<'b>,
}

#[derive(Clone, Copy)]
pub struct OpName<'b> {
    pub dialect: &'b str,
    pub name: &'b str,
    /// Whether the writer knew the op. The properties of any other are one dictionary.
    pub registered: bool,
}

#[derive(Default)]
pub struct Tables<'b> {
    /// Of the container, not of StableHLO.
    pub version: u64,
    pub strings: Vec<&'b [u8]>,
    pub op_names: Vec<OpName<'b>>,
    pub attributes: Vec<Encoded<'b>>,
    pub types: Vec<Encoded<'b>>,
    pub properties: Vec<Stream<'b>>,
    pub resources: Vec<Stream<'b>>,
    pub ops: Stream<'b>,
    dialects: Vec<&'b str>,
}

impl<'b> Tables<'b> {
    /// `file` stands at the first section.
    pub fn read(mut file: Stream<'b>, version: u64) -> Result<Self> {
        if version > version::NEWEST {
            return Err(format!("its container has version {version}, and the newest known is {}", version::NEWEST));
        }
        let mut sections = [Stream::default(); PROPERTIES + 1];
        while !file.is_empty() {
            let (number, contents) = file.section()?;
            *sections.get_mut(usize::from(number)).ok_or("it has an unknown section")? = contents;
        }
        let mut tables = Self { version, ops: sections[OPS], ..Self::default() };
        tables.read_strings(sections[STRINGS])?;
        tables.read_dialects(sections[DIALECTS])?;
        tables.read_entries(sections[ENTRY_SIZES], sections[ENTRIES])?;
        if !sections[RESOURCE_SIZES].is_empty() {
            tables.read_resources(sections[RESOURCE_SIZES], sections[RESOURCES])?;
        }
        if !sections[PROPERTIES].is_empty() {
            tables.properties = sections[PROPERTIES].list(Stream::blob)?;
        }
        Ok(tables)
    }

    fn read_strings(&mut self, mut section: Stream<'b>) -> Result<()> {
        for length in section.list(Stream::index)?.into_iter().rev() {
            let with_terminator = section.take(length)?.rest();
            self.strings.push(&with_terminator[..length.saturating_sub(1)]);
        }
        Ok(())
    }

    fn name(&self, index: usize) -> Result<&'b str> {
        str::from_utf8(entry(&self.strings, index, "string")?).map_err(|_| "a name is not UTF-8".into())
    }

    /// An index, which has had a flag since the version `flagged_since`.
    fn name_and_flag(&self, section: &mut Stream<'b>, flagged_since: u64) -> Result<(&'b str, bool)> {
        let (index, flag) = if self.version >= flagged_since { section.flagged()? } else { (section.index()?, false) };
        Ok((self.name(index)?, flag))
    }

    fn read_dialects(&mut self, mut section: Stream<'b>) -> Result<()> {
        self.dialects = section.list(|section| {
            let (name, has_version) = self.name_and_flag(section, version::DIALECT_VERSIONS)?;
            if has_version {
                section.section()?;
            }
            Ok(name)
        })?;
        if self.version >= version::OPTIONAL_ARGUMENT_LOCATIONS {
            let _op_count = section.index()?;
        }
        while !section.is_empty() {
            let dialect = *entry(&self.dialects, section.index()?, "dialect")?;
            let names = section.list(|section| self.name_and_flag(section, version::PROPERTIES))?;
            self.op_names.extend(names.into_iter().map(|(name, registered)| OpName { dialect, name, registered }));
        }
        Ok(())
    }

    fn read_entries(&mut self, mut sizes: Stream<'b>, mut data: Stream<'b>) -> Result<()> {
        let (attribute_count, _type_count) = (sizes.index()?, sizes.index()?);
        while !sizes.is_empty() {
            let dialect = *entry(&self.dialects, sizes.index()?, "dialect")?;
            for (size, is_binary) in sizes.list(Stream::flagged)? {
                let table =
                    if self.attributes.len() < attribute_count { &mut self.attributes } else { &mut self.types };
                table.push(Encoded { dialect, is_text: !is_binary, data: data.take(size)? });
            }
        }
        Ok(())
    }

    /// The groups of tools come first. Attributes refer to the resources of dialects.
    fn read_resources(&mut self, mut sizes: Stream<'b>, mut data: Stream<'b>) -> Result<()> {
        let mut group = |sizes: &mut Stream<'b>| {
            let _owner = sizes.index()?;
            sizes.list(|sizes| {
                let (_key, size, _kind) = (sizes.index()?, sizes.index()?, sizes.byte()?);
                data.take(size)
            })
        };
        sizes.list(&mut group)?;
        while !sizes.is_empty() {
            self.resources.extend(group(&mut sizes)?);
        }
        Ok(())
    }
}
