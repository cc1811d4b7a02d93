//! Prints a legal LIR program as C or C++. A language supplies a [`Syntax`]; scalars and control flow are the same in all.

mod ascend;
mod cuda;
mod expression;
mod gpu;
mod hip;
mod opencl;
mod sycl;

use std::collections::BTreeSet;
use std::fmt::Write;

pub use ascend::Ascend;
pub use cuda::Cuda;
use expression::element_name;
pub use hip::Hip;
pub use opencl::OpenCl;
pub use sycl::Sycl;
use xlac_ir::DType;
use xlac_ir::lir::{Address, Block, Inst, Memory, Program, Reg, Stmt, Type, Var};

use crate::error::Error;
use crate::legalize::Definitions;

/// The definition of an `inline` function. Only those that a kernel calls are printed, so none needs a header.
type Helper = &'static str;

const TYPES: &str = "\
using i8 = signed char; using i16 = short; using i32 = int; using i64 = long long;
using u8 = unsigned char; using u16 = unsigned short; using u32 = unsigned; using u64 = unsigned long long;";

const BIT_CAST: Helper =
    "template <class To, class From> inline To bit_cast(From x) { union { From a; To b; } u = {x}; return u.b; }";

pub trait Syntax {
    /// The whole translation unit around the printed body.
    fn unit(&self, printer: &Printer) -> String;

    /// An instruction as an expression. Nothing if the language has none, or spells it as plain C++ does.
    fn instruction(&self, printer: &Printer, inst: &Inst, ty: Type) -> Option<String>;

    /// A store, whatever its mask says.
    fn store(&self, printer: &Printer, address: &Address, value: Reg) -> String;

    /// The lines of a barrier, or of a statement for special units. Nothing if the language has none.
    fn statement(&self, printer: &Printer, stmt: &Stmt) -> Option<String>;

    // The rest are spelt as in C++, unless a language says otherwise.

    fn cast(&self, to: DType, value: &str) -> String {
        format!("{}({value})", element_name(to))
    }

    /// Between a float and an integer of its size.
    fn bit_cast(&self, to: DType, value: &str) -> String {
        format!("bit_cast<{}>({value})", element_name(to))
    }

    /// What ends a `u64` literal.
    fn wide_suffix(&self) -> &'static str {
        "ull"
    }

    /// The function of `math.h` with this name, for a type.
    fn math(&self, name: &str, dtype: DType) -> String {
        format!("{name}{}", if dtype == DType::F32 { "f" } else { "" })
    }

    fn vector_type(&self, ty: Type) -> String {
        format!("Lanes<{}, {}>", element_name(ty.dtype), ty.lanes)
    }

    fn vector(&self, ty: Type, lanes: &str) -> String {
        format!("{}{{{{{lanes}}}}}", self.vector_type(ty))
    }

    fn lane(&self, vector: &str, lane: u32) -> String {
        format!("{vector}.lane[{lane}]")
    }
}

pub fn print(program: &Program, syntax: &dyn Syntax) -> Result<String, Error> {
    let mut printer =
        Printer { program, syntax, definitions: Definitions::new(program), body: String::new(), depth: 1 };
    printer.variables();
    printer.block(&program.body)?;
    Ok(syntax.unit(&printer))
}

pub struct Printer<'a> {
    program: &'a Program,
    syntax: &'a dyn Syntax,
    definitions: Definitions<'a>,
    body: String,
    depth: usize,
}

impl Printer<'_> {
    fn lines(&mut self, text: &str) {
        for line in text.lines() {
            _ = writeln!(self.body, "{:indent$}{line}", "", indent = 4 * self.depth);
        }
    }

    fn variables(&mut self) {
        let mut vars = BTreeSet::<Var>::new();
        for stmt in &self.program.body {
            stmt.walk(&mut |stmt| match stmt {
                Stmt::Set(var, _) | Stmt::Let(_, Inst::Get(var)) => vars.extend([var]),
                Stmt::Matrix(step) => vars.extend(step.operands().1),
                _ => {}
            });
        }
        for var in vars {
            self.lines(&format!("{} {var};", self.type_name(self.program.vars[var.index()])));
        }
    }

    /// Declares a pointer to each shared array, which lies in the block's bytes at `shared`.
    fn shared_arrays(&self, space: &str) -> String {
        let starts = self.program.shared_layout().0.into_iter().enumerate();
        starts.map(|(index, start)| format!("    {space}u8* const shared{index} = shared + {start};\n")).collect()
    }

    /// The memory that an address is in, whether the program writes that, and the offset in elements.
    fn locate(&self, address: &Address) -> (String, bool, String) {
        let (memory, is_written) = match address.memory {
            Memory::Argument(index) => (format!("arg{index}"), self.program.arguments[index as usize].written),
            Memory::Shared(index) => (format!("shared{index}"), true),
        };
        let (base, displacement) = self.definitions.displaced(address);
        let rest = if displacement == 0 { String::new() } else { format!(" + {displacement}") };
        (memory, is_written, format!("{}{rest}", self.operand(base)))
    }

    /// A pointer to bytes for each argument, each on a line of its own.
    fn parameters(&self, space: &str, restrict: &str) -> String {
        let parameters = self.program.arguments.iter().zip(0..).map(|(argument, index)| match argument.written {
            true => format!("\n    {space}u8* arg{index}"),
            false if self.program.is_constant(index) => format!("\n    {space}const u8* {restrict} arg{index}"),
            false => format!("\n    {space}const u8* arg{index}"),
        });
        parameters.collect::<Vec<_>>().join(",")
    }

    fn nested(&mut self, head: &str, block: &Block) -> Result<(), Error> {
        self.lines(head);
        self.depth += 1;
        self.block(block)?;
        self.depth -= 1;
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Result<(), Error> {
        for stmt in block {
            let missing = || Error::Tool { tool: "printing C", log: format!("the language has no {stmt:?}") };
            let ending = match stmt {
                Stmt::Let(_, inst) if expression::is_inline(inst) => continue,
                Stmt::Let(reg, inst) => {
                    let ty = self.program.ty(*reg);
                    format!("const {} {reg} = {};", self.type_name(ty), self.expression(inst, ty).ok_or_else(missing)?)
                }
                Stmt::Set(var, value) => format!("{var} = {};", self.operand(*value)),
                Stmt::Store(address, value) => {
                    let guard = address.mask.map_or(String::new(), |mask| format!("if ({}) ", self.operand(mask)));
                    format!("{guard}{};", self.syntax.store(self, address, *value))
                }
                Stmt::If { condition, then, otherwise } => {
                    self.nested(&format!("if ({}) {{", self.operand(*condition)), then)?;
                    if !otherwise.is_empty() {
                        self.nested("} else {", otherwise)?;
                    }
                    "}".into()
                }
                Stmt::For { counter, start, end, step, body } => {
                    let (ty, [start, end]) =
                        (self.type_name(self.program.ty(*counter)), [start, end].map(|at| self.operand(*at)));
                    self.nested(
                        &format!("for ({ty} {counter} = {start}; {counter} < {end}; {counter} += {step}) {{"),
                        body,
                    )?;
                    "}".into()
                }
                Stmt::While { head, condition, body } => {
                    self.nested("for (;;) {", head)?;
                    self.nested(&format!("    if (!{}) break;", self.operand(*condition)), body)?;
                    "}".into()
                }
                _ => self.syntax.statement(self, stmt).ok_or_else(missing)?,
            };
            self.lines(&ending);
        }
        Ok(())
    }
}

/// Those of `helpers` that `body` needs. A helper may call the ones before it.
fn needed_helpers(body: &str, helpers: &[Helper], qualifier: &str) -> String {
    let mut needed: Vec<Helper> = Vec::new();
    for &helper in [BIT_CAST].iter().chain(helpers).rev() {
        let head = helper.split_once("inline ").and_then(|(_, rest)| rest.split('(').next()).unwrap_or(helper);
        let name = head.rsplit(' ').next().unwrap_or(head);
        if needed.iter().copied().chain([body]).any(|caller| calls(caller, name)) {
            needed.insert(0, helper);
        }
    }
    needed.iter().map(|helper| helper.replace("inline ", &format!("{qualifier} inline ")) + "\n").collect()
}

fn calls(code: &str, function: &str) -> bool {
    code.match_indices(function).any(|(start, _)| {
        let in_a_name = code[..start].ends_with(|before: char| before.is_alphanumeric() || before == '_');
        !in_a_name && code[start + function.len()..].starts_with(['(', '<'])
    })
}
