//! Errors that point into the user's file, and at the Python line that a module's locations name.

use std::fmt;
use std::io::IsTerminal;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use codespan_reporting::diagnostic as codespan;
use codespan_reporting::files::{self, Files};
use codespan_reporting::term::{self, termcolor};

/// How much of a line is shown on either side of an error. One line may hold a gigabyte of weights.
const CONTEXT_BYTES: usize = 240;

/// An input file. Bytecode has no text.
#[derive(PartialEq, Eq, Hash)]
pub struct Source {
    pub name: String,
    pub text: Bytes,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// Where the framework says an op came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DebugInfo {
    /// The framework's name for the op, such as `jit(f)/add`.
    pub name: Option<Arc<str>>,
    /// File, line and column of the innermost frame, passing over installed libraries if there are other frames.
    pub line: Option<(Arc<str>, u32, u32)>,
}

impl DebugInfo {
    /// Whether it has a line outside Python's installed packages.
    pub fn is_users(&self) -> bool {
        self.line
            .as_ref()
            .is_some_and(|(file, ..)| !file.contains("/site-packages/") && !file.contains("/dist-packages/"))
    }

    /// Of a call site, given that of the callee and a way to read the caller's.
    pub(crate) fn of_call(callee: Option<Arc<Self>>, caller: impl FnOnce() -> Option<Arc<Self>>) -> Option<Arc<Self>> {
        if callee.as_deref().is_some_and(Self::is_users) {
            return callee;
        }
        let Some(caller) = caller().filter(|caller| caller.is_users()) else { return callee };
        Some(Arc::new(Self { name: callee.and_then(|callee| callee.name.clone()), line: caller.line.clone() }))
    }
}

/// Where an op is: bytes of the input file, when that is text, and the framework's source line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    pub span: Option<Range<usize>>,
    pub debug_info: Option<Arc<DebugInfo>>,
}

/// One error.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    pub message: String,
    pub source: Option<Arc<Source>>,
    pub location: Location,
    pub notes: Vec<String>,
}

impl Diagnostic {
    /// An error that belongs to no file.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), source: None, location: Location::default(), notes: Vec::new() }
    }

    pub fn at(self, source: &Arc<Source>, location: Location) -> Self {
        Self { source: Some(source.clone()), location, ..self }
    }

    pub fn at_span(self, source: &Arc<Source>, span: Range<usize>) -> Self {
        self.at(source, Location { span: Some(span), debug_info: None })
    }

    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    fn report(&self) -> (Excerpt<'_>, codespan::Diagnostic<()>) {
        let mut report = codespan::Diagnostic::error().with_message(&self.message).with_notes(self.notes.clone());
        let mut excerpt = Excerpt::default();
        match (&self.source, &self.location.span) {
            (Some(source), Some(span)) => {
                excerpt = Excerpt::new(source, span);
                report.labels.push(codespan::Label::primary((), excerpt.span.clone()));
            }
            (Some(source), None) => report.notes.push(format!("in {}", source.name)),
            (None, _) => {}
        }
        match self.location.debug_info.as_deref() {
            Some(DebugInfo { name, line: Some((file, line, column)) }) => {
                let name = name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
                report.notes.push(format!("from {file}:{line}:{column}{name}"));
            }
            Some(DebugInfo { name: Some(name), .. }) => report.notes.push(format!("from {name}")),
            _ => {}
        }
        (excerpt, report)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (excerpt, report) = self.report();
        match term::emit_into_string(&term::Config::default(), &excerpt, &report) {
            Ok(text) => f.write_str(text.trim_end()),
            Err(_) => write!(f, "error: {}", self.message),
        }
    }
}

impl std::error::Error for Diagnostic {}

/// The errors of one run, in the order in which they were found. `Display` renders them without colour.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// `Ok` when there is no error.
    pub fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }

    /// Writes to standard error, in colour when that is a terminal.
    pub fn print(&self) {
        if !std::io::stderr().is_terminal() {
            return eprintln!("{self}");
        }
        let mut terminal = termcolor::StandardStream::stderr(termcolor::ColorChoice::Auto);
        for diagnostic in &self.0 {
            let (excerpt, report) = diagnostic.report();
            if term::emit_to_write_style(&mut terminal, &term::Config::default(), &excerpt, &report).is_err() {
                eprintln!("{diagnostic}");
            }
        }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n\n"))
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Diagnostics {}

/// The one line of a file that a diagnostic shows, clipped around the error.
#[derive(Default)]
struct Excerpt<'a> {
    name: &'a str,
    line_number: usize,
    column_number: usize,
    text: String,
    span: Range<usize>,
}

impl<'a> Excerpt<'a> {
    fn new(source: &'a Source, span: &Range<usize>) -> Self {
        let (before, after) = source.text.split_at(span.start.min(source.text.len()));
        let head = before.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let tail = after.split(|&byte| byte == b'\n' || byte == b'\r').next().unwrap_or_default();
        let shown = &tail[..tail.len().min(CONTEXT_BYTES)];
        let (marked, rest) = shown.split_at(span.len().min(shown.len()));

        let mut text = String::from(if head.len() > CONTEXT_BYTES { "…" } else { "" });
        text += &String::from_utf8_lossy(&head[head.len().saturating_sub(CONTEXT_BYTES)..]);
        let start = text.len();
        text += &String::from_utf8_lossy(marked);
        let span = start..text.len();
        text += &String::from_utf8_lossy(rest);
        text += if tail.len() > shown.len() { "…" } else { "" };
        Self {
            name: &source.name,
            line_number: 1 + before.iter().filter(|&&byte| byte == b'\n').count(),
            column_number: 1 + head.iter().filter(|&&byte| byte & 0xC0 != 0x80).count(),
            text,
            span,
        }
    }
}

impl<'a> Files<'a> for Excerpt<'_> {
    type FileId = ();
    type Name = &'a str;
    type Source = &'a str;

    fn name(&'a self, _: ()) -> Result<&'a str, files::Error> {
        Ok(self.name)
    }

    fn source(&'a self, _: ()) -> Result<&'a str, files::Error> {
        Ok(&self.text)
    }

    fn line_index(&self, _: (), _byte: usize) -> Result<usize, files::Error> {
        Ok(0)
    }

    fn line_number(&self, _: (), _line: usize) -> Result<usize, files::Error> {
        Ok(self.line_number)
    }

    fn column_number(&self, _: (), _line: usize, _byte: usize) -> Result<usize, files::Error> {
        Ok(self.column_number)
    }

    fn line_range(&self, _: (), _line: usize) -> Result<Range<usize>, files::Error> {
        Ok(0..self.text.len())
    }
}
