//! Prints a legal LIR program as C++. A language supplies a [`Syntax`]; scalars and control flow are the same in all.

mod ascend;
mod cuda;
mod expression;
mod gpu;
mod hip;

use std::collections::BTreeSet;
use std::fmt::Write;

pub use ascend::Ascend;
pub use cuda::Cuda;
use expression::type_name;
pub use hip::Hip;
use xlac_ir::lir::{Address, Block, Inst, Program, Reg, Stmt, Type, Var};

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
            self.lines(&format!("{} {var};", type_name(self.program.vars[var.index()])));
        }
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
            let missing = || Error::Tool { tool: "printing C++", log: format!("the language has no {stmt:?}") };
            let ending = match stmt {
                Stmt::Let(_, inst) if expression::is_inline(inst) => continue,
                Stmt::Let(reg, inst) => {
                    let ty = self.program.ty(*reg);
                    format!("const {} {reg} = {};", type_name(ty), self.expression(inst, ty).ok_or_else(missing)?)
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
                        (type_name(self.program.ty(*counter)), [start, end].map(|at| self.operand(*at)));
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
