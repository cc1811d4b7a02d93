//! Keeps from NVIDIA's assembler the 16-bit instructions that it gets wrong, as of CUDA 13.0.
//!
//! It widens the operand of a negation and not its result, so that -32768 becomes positive. And on `sm_90` it takes
//! `max(x, 5) == 5` from the wrong half of a paired instruction. Compilers form these from many other operations, so
//! the PTX itself is rewritten. The hardware computes in 32 bits either way.

use std::fmt::Write;

const MISTRUSTED: [&str; 7] = ["neg.s16", "abs.s16", "sub.s16", "min.s16", "max.s16", "min.u16", "max.u16"];

/// `ptx` with those instructions done in 32 bits, if it has any.
pub fn widen_short_integers(ptx: &str) -> Option<String> {
    let is_affected = MISTRUSTED.iter().any(|name| ptx.contains(name));
    is_affected.then(|| ptx.lines().map(|line| widen_line(line).unwrap_or_else(|| line.into()) + "\n").collect())
}

/// Neither LLVM nor NVRTC gives such an instruction a predicate, or a neighbour on its line.
fn widen_line(line: &str) -> Option<String> {
    let (name, operands) = line.trim().strip_suffix(';')?.split_once(char::is_whitespace)?;
    let (op, short) = MISTRUSTED.contains(&name).then_some(name)?.split_once('.')?;
    let (wide, (result, sources)) = (short.replace("16", "32"), operands.split_once(',')?);
    let (mut text, mut widened) = (String::from("\t{ .reg .b16 narrow; .reg .b32 wide<2>;"), String::new());
    for (number, source) in sources.split(',').map(str::trim).enumerate() {
        write!(text, " mov.b16 narrow, {source}; cvt.{wide}.{short} wide{number}, narrow;").ok()?;
        write!(widened, ", wide{number}").ok()?;
    }
    Some(format!("{text} {op}.{wide} wide0{widened}; cvt.u16.u32 {}, wide0; }}", result.trim()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_mistrusted_are_widened() {
        assert_eq!(super::widen_short_integers("\tadd.s16 \t%rs1, %rs2, 1;\n\tmax.s32 \t%r1, %r2, 0;\n"), None);
        let widened =
            super::widen_short_integers("\tmin.u16 \t%rs3, %rs2, -5;\n\tmax.s16x2 \t%r1, %r2, %r3;\n").unwrap();
        let expected = "\t{ .reg .b16 narrow; .reg .b32 wide<2>; mov.b16 narrow, %rs2; cvt.u32.u16 wide0, narrow; \
            mov.b16 narrow, -5; cvt.u32.u16 wide1, narrow; min.u32 wide0, wide0, wide1; cvt.u16.u32 %rs3, wide0; }\n\
            \tmax.s16x2 \t%r1, %r2, %r3;\n";
        assert_eq!(widened, expected);
    }
}
