//! Links the object file of one function into an image that runs wherever it is mapped.

use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionFlags, SymbolKind, elf,
};
use rustc_hash::FxHashMap;

/// Gives the image, and the offset of its function.
pub fn link(bytes: &[u8]) -> Result<(Vec<u8>, u64), String> {
    let file = object::File::parse(bytes).map_err(|error| error.to_string())?;
    let is_loaded =
        |flags| matches!(flags, SectionFlags::Elf { sh_flags } if sh_flags & u64::from(elf::SHF_ALLOC) != 0);
    let sections: Vec<_> = file.sections().filter(|section| is_loaded(section.flags())).collect();
    let (mut image, mut starts) = (Vec::new(), FxHashMap::default());
    for section in &sections {
        image.resize(image.len().next_multiple_of(section.align().max(1) as usize), 0);
        starts.insert(section.index(), image.len() as i64);
        image.extend(section.data().map_err(|error| error.to_string())?);
    }
    let locate = |symbol: object::Symbol| match symbol.section_index().and_then(|section| starts.get(&section)) {
        Some(start) => Ok(start + symbol.address() as i64),
        None => Err(format!("the code needs `{}` from a library", symbol.name().unwrap_or_default())),
    };
    for section in &sections {
        for (offset, relocation) in section.relocations() {
            let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                return Err(format!("unknown relocation {relocation:?}"));
            };
            let target =
                locate(file.symbol_by_index(symbol).map_err(|error| error.to_string())?)? + relocation.addend();
            let place = starts[&section.index()] + offset as i64;
            let word = image[place as usize..].first_chunk_mut().ok_or("a relocation lies outside the code")?;
            let patched = patch(file.architecture(), r_type, u32::from_le_bytes(*word), place, target);
            *word = patched.ok_or_else(|| format!("cannot apply {relocation:?}"))?.to_le_bytes();
        }
    }
    let function = file.symbols().find(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_global());
    let entry = locate(function.ok_or("the object has no function")?)? as u64;
    Ok((image, entry))
}

fn patch(architecture: Architecture, kind: u32, word: u32, place: i64, target: i64) -> Option<u32> {
    if architecture == Architecture::X86_64 {
        return matches!(kind, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32).then_some((target - place) as u32);
    }
    let scale = match kind {
        // The image need not start on a page, so `adrp` becomes an `adr` of the page as counted from the image's start.
        elf::R_AARCH64_ADR_PREL_PG_HI21 => {
            let distance = Some((target & !0xfff) - place).filter(|distance| distance.abs() < 1 << 20)? as u32;
            return Some(word & !(1 << 31) | (distance & 3) << 29 | (distance >> 2 & 0x7ffff) << 5);
        }
        elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => 0,
        elf::R_AARCH64_LDST16_ABS_LO12_NC => 1,
        elf::R_AARCH64_LDST32_ABS_LO12_NC => 2,
        elf::R_AARCH64_LDST64_ABS_LO12_NC => 3,
        elf::R_AARCH64_LDST128_ABS_LO12_NC => 4,
        _ => return None,
    };
    Some(word | (target as u32 & 0xfff) >> scale << 10)
}
