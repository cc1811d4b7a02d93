//! The statements for matrix units as PTX, for any emitter that has inline assembly.

use std::fmt::Write;

use xlac_ir::lir::matrix::{Left, Matrix, Mma, PANEL, Tile, WARP_ROWS};
use xlac_ir::lir::{Address, Program, Reg, Var};
use xlac_ir::{DType, commas};

use crate::machine::{AMPERE, HOPPER};

/// In `text`, `$0`, `$1`, … name the variables and then the operands. It must keep its place among memory accesses.
#[derive(Default)]
pub struct Assembly {
    pub text: String,
    /// Each has 32 bits and is written, and whether it is read too.
    pub variables: Vec<(Var, bool)>,
    pub operands: Vec<Operand>,
}

pub enum Operand {
    /// A 32-bit integer.
    Word(Reg),
    /// 1 or 0, in 32 bits.
    Flag(Reg),
    /// The address of an element of this type: 32 bits in shared memory, and otherwise 64.
    Pointer(Address, DType),
    /// The generic address of one of the program's tensor maps.
    TensorMap(u32),
}

const ROW_BYTES: i64 = 2 * PANEL;
/// The instructions' steps along K in a panel.
const STEPS: i64 = PANEL / WARP_ROWS;

/// For operands of `dtype`: the K of one instruction, and PTX's names for their type and for that of the accumulators.
fn instruction(dtype: DType) -> (usize, &'static str, &'static str) {
    match dtype {
        DType::F32 => (8, "tf32", "f32"),
        DType::F16 => (16, "f16", "f32"),
        DType::BF16 => (16, "bf16", "f32"),
        DType::F8E4M3FN => (32, "e4m3", "f32"),
        DType::F8E5M2 => (32, "e5m2", "f32"),
        DType::I8 => (32, "s8", "s32"),
        DType::U8 => (32, "u8", "s32"),
        _ => unreachable!("no target multiplies {dtype}"),
    }
}

pub fn assembly(statement: &Matrix, sm: u32, program: &Program) -> Assembly {
    // With `wgmma` a warpgroup multiplies straight from shared memory, without waiting.
    let (mut code, warpgroups) = (Assembly::default(), sm == HOPPER);
    match statement {
        Matrix::Copy { from, to, dtype, bytes } if sm < AMPERE => {
            code.copy_through_registers([to, from], *dtype, *bytes)
        }
        Matrix::CommitCopies | Matrix::AwaitCopies(_) if sm < AMPERE => {}
        Matrix::Copy { from, to, dtype, bytes } => {
            let [target, source] = [to, from].map(|address| code.operand(Operand::Pointer(*address, *dtype)));
            let copy = format!(
                "cp.async.{}.shared.global [{target}], [{source}], {bytes}",
                if *bytes == 16 { "cg" } else { "ca" }
            );
            code.text = match from.mask.map(|mask| code.operand(Operand::Flag(mask))) {
                Some(flag) => format!("{{ .reg .pred skip; setp.eq.u32 skip, {flag}, 0; {copy}, skip; }}"),
                None => copy + ";",
            };
        }
        Matrix::WarpMma { dtype, left, right, accumulators } => {
            code.variables = accumulators.iter().map(|&sum| (sum, true)).collect();
            let [left, right] = [&left[..], right].map(|words| code.words(words));
            code.warp_instruction(*dtype, sm, "$0, $1, $2, $3", [&left, &right], true);
            code.copy_words_first();
        }
        Matrix::Mfma { .. } => unreachable!("a warp has 32 threads here"),
        Matrix::CommitCopies => code.line("cp.async.commit_group"),
        Matrix::AwaitCopies(unfinished) => {
            code.line(format!("cp.async.wait_group {unfinished}"));
            if warpgroups {
                code.line("fence.proxy.async.shared::cta");
            }
        }
        Matrix::Rendezvous => code.line(format!("bar.sync 1, {}", program.threads)),
        Matrix::Pipeline(statement) => code.pipeline(statement, program.cluster),
        Matrix::Multiply(mmas) => {
            let accumulators = mmas.iter().flat_map(|mma| mma.accumulators.iter().map(|&sum| (sum, mma.accumulate)));
            code.variables = accumulators.collect();
            if warpgroups {
                code.line("wgmma.fence.sync.aligned");
            }
            mmas.iter().fold(0, |first, mma| {
                let accumulators: Vec<String> =
                    (first..first + mma.accumulators.len()).map(|number| format!("${number}")).collect();
                code.text += "{\n";
                if warpgroups {
                    code.by_group(mma, &accumulators)
                } else {
                    code.by_warp(mma, &accumulators, sm)
                }
                code.text += "}\n";
                first + accumulators.len()
            });
            if warpgroups {
                code.line("wgmma.commit_group.sync.aligned");
            }
            code.copy_words_first();
        }
        Matrix::AwaitMma(accumulators) if warpgroups => {
            code.variables = accumulators.iter().map(|&sum| (sum, true)).collect();
            code.line("wgmma.wait_group.sync.aligned 0");
        }
        Matrix::AwaitEarlierMma if warpgroups => code.line("wgmma.wait_group.sync.aligned 1"),
        Matrix::AwaitMma(_) | Matrix::AwaitEarlierMma => {}
    }
    code
}

impl Assembly {
    pub(super) fn operand(&mut self, operand: Operand) -> String {
        self.operands.push(operand);
        format!("${}", self.variables.len() + self.operands.len() - 1)
    }

    fn line(&mut self, instruction: impl AsRef<str>) {
        let _ = writeln!(self.text, "{};", instruction.as_ref());
    }

    fn tile(&mut self, tile: &Tile) -> String {
        self.operand(Operand::Pointer(Address::new(tile.memory, tile.offset), DType::U16))
    }

    /// A copy that has ended when the next statement starts, for a card without asynchronous ones.
    fn copy_through_registers(&mut self, addresses @ [_, from]: [&Address; 2], dtype: DType, bytes: i64) {
        let [target, source] = addresses.map(|address| self.operand(Operand::Pointer(*address, dtype)));
        let words: Vec<_> = (0..bytes / 4).map(|word| format!("copied{word}")).collect();
        let (vector, list) = (if bytes == 16 { ".v4" } else { "" }, commas(&words));
        self.text += "{\n";
        self.line(".reg .b32 copied<4>");
        let flag = from.mask.map(|mask| self.operand(Operand::Flag(mask)));
        if let Some(flag) = &flag {
            self.line(format!(".reg .pred wanted; setp.ne.u32 wanted, {flag}, 0"));
            words.iter().for_each(|word| self.line(format!("mov.b32 {word}, 0")));
        }
        let guard = if flag.is_some() { "@wanted " } else { "" };
        self.line(format!("{guard}ld.global{vector}.b32 {{{list}}}, [{source}]"));
        self.line(format!("st.shared{vector}.b32 [{target}], {{{list}}}"));
        self.text += "}\n";
    }

    /// The four words of a warp's left operand at one step of K.
    fn pairs(&mut self, pairs: &[Reg], step: i64) -> Vec<String> {
        self.words(&pairs[4 * step as usize..][..4])
    }

    fn words(&mut self, words: &[Reg]) -> Vec<String> {
        let first = self.operands.len();
        self.operands.extend(words.iter().map(|&word| Operand::Word(word)));
        (first..self.operands.len()).map(|number| format!("word{number}")).collect()
    }

    /// A compiler may give a word the register of a sum that starts from the same bits, such as zero. So all words are
    /// read before any sum is written.
    fn copy_words_first(&mut self) {
        let words = self.operands.iter().enumerate().filter(|(_, operand)| matches!(operand, Operand::Word(_)));
        let copy = |(at, _)| format!(".reg .b32 word{at}; mov.b32 word{at}, ${};\n", self.variables.len() + at);
        let copies: String = words.map(copy).collect();
        if !copies.is_empty() {
            self.text = format!("{{\n{copies}{}}}\n", self.text);
        }
    }

    /// Declares `name` as the low word of a tile's descriptor: its address and the distance between its panels.
    fn describe(&mut self, name: &str, tile: &Tile) {
        let address = self.tile(tile);
        self.line(format!(".reg .b32 {name}; .reg .b64 {name}_at"));
        self.line(format!(
            "bfe.u32 {name}, {address}, 4, 14; or.b32 {name}, {name}, {}",
            (tile.rows * ROW_BYTES / 16) << 16
        ));
    }

    /// The descriptor of `name` from some `bytes` further on. Its high word has the distance between groups of eight
    /// rows, and says that rows of 128 bytes are swizzled.
    fn descriptor(&mut self, name: &str, bytes: i64) -> String {
        let high = 1 << 30 | (8 * ROW_BYTES / 16);
        self.line(format!("add.u32 low, {name}, {}; mov.b64 {name}_at, {{low, {high}}}", bytes / 16));
        format!("{name}_at")
    }

    fn by_group(&mut self, mma: &Mma, accumulators: &[String]) {
        let Mma { dtypes: [dtype, other], left, right, transposed, .. } = mma;
        self.line(".reg .b32 low");
        self.describe("right", right);
        if let Left::Shared(tile) | Left::Transposed(tile) = left {
            self.describe("left", tile);
        }
        for step in 0..mma.k / WARP_ROWS {
            let along_row = |tile: &Tile| {
                let step = tile.column / WARP_ROWS + step;
                step / STEPS * tile.rows * ROW_BYTES + step % STEPS * 2 * WARP_ROWS
            };
            let down = step * WARP_ROWS * ROW_BYTES;
            let (a, a_is_transposed) = match left {
                Left::Pairs(pairs) => (format!("{{{}}}", commas(self.pairs(pairs, step))), ""),
                Left::Shared(tile) => (self.descriptor("left", along_row(tile)), "0, "),
                Left::Transposed(_) => (self.descriptor("left", down), "1, "),
            };
            let b = self.descriptor("right", if *transposed { along_row(right) } else { down });
            // The instruction's own order for the right operand is the transposed one.
            let (adds, across) = (u8::from(mma.accumulate || step > 0), u8::from(!transposed));
            let signs = if dtype.is_float() { ", 1, 1" } else { "" };
            let layouts = if dtype.bits() == 16 { format!(", {a_is_transposed}{across}") } else { String::new() };
            let (columns, (depth, operand, sum)) = (2 * accumulators.len(), instruction(*dtype));
            let other = instruction(*other).1;
            let operation = format!("wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.{sum}.{operand}.{other}");
            self.line(format!("{operation} {{{}}}, {a}, {b}, {adds}{signs}{layouts}", commas(accumulators)));
        }
    }

    /// Declares `name` as the address from which this thread gives `ldmatrix` a row of a tile's first 16 by 16
    /// square. One bit of the thread's number picks the lower eight rows, and another the later eight columns.
    fn point(&mut self, name: &str, tile: &Tile, lower_bit: u32, later_bit: u32) {
        let address = self.tile(tile);
        self.line(format!(".reg .b32 {name}; and.b32 row, thread, 7"));
        self.line(format!(
            "bfe.u32 at, thread, {later_bit}, 1; xor.b32 at, at, row; mad.lo.u32 {name}, at, 16, {address}"
        ));
        self.line(format!("bfe.u32 at, thread, {lower_bit}, 1; mad.lo.u32 row, at, 8, row"));
        self.line(format!("mad.lo.u32 {name}, row, {ROW_BYTES}, {name}"));
    }

    /// Loads the square of 16 by 16 that is `down` and `across` so many from `name`, and gives its four words.
    fn square(
        &mut self,
        into: &str,
        name: &str,
        tile: &Tile,
        (down, across): (i64, i64),
        modifier: &str,
    ) -> Vec<String> {
        let across = tile.column / WARP_ROWS + across;
        let rest = (across / STEPS * tile.rows + down * WARP_ROWS) * ROW_BYTES;
        let words: Vec<_> = (0..4).map(|word| format!("{into}{word}")).collect();
        self.line(format!("xor.b32 at, {name}, {}", across % STEPS * 2 * WARP_ROWS));
        self.line(format!("ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{{}}}, [at+{rest}]", commas(&words)));
        words
    }

    fn by_warp(&mut self, mma: &Mma, accumulators: &[String], sm: u32) {
        let Mma { dtypes: [dtype, _], left, right, transposed, .. } = mma;
        self.line(".reg .b32 thread, row, at, a<4>, b<4>; mov.u32 thread, %tid.x");
        let (lower_bit, later_bit, modifier) = if *transposed { (4, 3, "") } else { (3, 4, ".trans") };
        self.point("right", right, lower_bit, later_bit);
        if let Left::Shared(tile) = left {
            self.point("left", tile, 3, 4);
            self.line(format!("bfe.u32 at, thread, 5, 2; mad.lo.u32 left, at, {}, left", WARP_ROWS * ROW_BYTES));
        }
        if let Left::Transposed(tile) = left {
            self.point("left", tile, 4, 3);
            self.line(format!(
                "bfe.u32 at, thread, 5, 2; mul.lo.u32 at, at, {}; xor.b32 left, left, at",
                2 * WARP_ROWS
            ));
        }
        for step in 0..mma.k / WARP_ROWS {
            let a = match left {
                Left::Pairs(pairs) => self.pairs(pairs, step),
                Left::Shared(tile) => self.square("a", "left", tile, (0, step), ""),
                Left::Transposed(tile) => self.square("a", "left", tile, (step, 0), ".trans"),
            };
            for (part, accumulators) in (0..).zip(accumulators.chunks(8)) {
                let b =
                    self.square("b", "right", right, if *transposed { (part, step) } else { (step, part) }, modifier);
                for (accumulators, b) in accumulators.chunks(4).map(commas).zip(b.chunks(2)) {
                    self.warp_instruction(*dtype, sm, &accumulators, [&a, b], mma.accumulate || step > 0);
                }
            }
        }
    }

    /// One step of K, on four words of the left operand and two of the right.
    fn warp_instruction(&mut self, dtype: DType, sm: u32, accumulators: &str, [a, b]: [&[String]; 2], adds: bool) {
        let (depth, operand, sum) = instruction(dtype);
        // Turing's instruction takes half a step.
        let turns = if sm < AMPERE { 2 } else { 1 };
        let operation = format!("mma.sync.aligned.m16n8k{}.row.col.{sum}.{operand}.{operand}.{sum}", depth / turns);
        for (turn, (a, b)) in a.chunks(4 / turns).zip(b.chunks(2 / turns)).enumerate() {
            let old = if adds || turn > 0 { accumulators.into() } else { commas(["0f00000000"; 4]) };
            self.line(format!("{operation} {{{accumulators}}}, {{{}}}, {{{}}}, {{{old}}}", commas(a), commas(b)));
        }
    }
}
