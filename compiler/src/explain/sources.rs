//! Names ops as their user knows them.

use std::collections::{BTreeMap, BTreeSet};

use xlac_ir::commas;
use xlac_ir::graph::Origin;

use crate::attribution::Site;
use crate::stages::Planned;

/// Parts of JAX's names that say how an op was traced, and not what it is for.
const MECHANICS: [&str; 10] = [
    "while",
    "body",
    "cond",
    "closed_call",
    "eval_jaxpr",
    "checkpoint",
    "remat",
    "rematted_computation",
    "custom_jvp_call",
    "custom_vjp_call",
];

pub struct Sources<'a> {
    planned: &'a Planned,
    file: &'a str,
    line_ends: Vec<usize>,
}

/// What a command's time is put down to.
#[derive(Clone, Default)]
pub struct Place {
    /// The user's scopes and jitted functions, the outermost first.
    pub scopes: Vec<String>,
    /// It is part of a gradient's backward pass.
    pub is_backward: bool,
    pub op: String,
    /// The framework's file and line if the module has them, and otherwise the module's own.
    pub line: Option<(String, u32)>,
}

impl Place {
    pub fn short_line(&self) -> Option<String> {
        self.line.as_ref().map(|(path, line)| format!("{}:{line}", path.rsplit('/').next().unwrap_or_default()))
    }
}

impl<'a> Sources<'a> {
    pub fn new(planned: &'a Planned, file: &'a str, source: &[u8]) -> Self {
        Self { planned, file, line_ends: (0..source.len()).filter(|&at| source[at] == b'\n').collect() }
    }

    pub fn place(&self, origins: &[Origin]) -> Place {
        let Some(site) = Site::principal(self.planned, origins) else { return Place::default() };
        let name = site.scope();
        let parts = Vec::from_iter(name.split('/'));
        // The first part is the program's own name, and the last is the op's.
        let inner = parts.get(usize::from(name.starts_with("jit("))..parts.len() - 1).unwrap_or_default();
        let scopes = inner.iter().map(|part| part.rsplit('(').next().unwrap_or_default().trim_end_matches(')'));
        let is_users = |scope: &&str| {
            let is_jaxs = scope.starts_with("branch_") || scope.contains("->") || MECHANICS.contains(scope);
            !(scope.is_empty() || scope.starts_with('_') || is_jaxs)
        };
        Place {
            scopes: scopes.filter(is_users).map(Into::into).collect(),
            is_backward: name.contains("transpose("),
            op: site.name().into(),
            line: self.line(&site).map(|(file, line)| (file.unwrap_or(self.file).into(), line)),
        }
    }

    fn line(&self, site: &Site<'a>) -> Option<(Option<&'a str>, u32)> {
        let own =
            || site.op().location.span.as_ref().map(|span| self.line_ends.partition_point(|&end| end < span.start));
        site.line().map(|(file, line)| (Some(&**file), line)).or_else(|| Some((None, 1 + own()? as u32)))
    }

    /// The few ops that matter most, as in `dot_general + tanh + 3 more`.
    pub fn summarise(&self, origins: &[Origin]) -> String {
        const SHOWN: usize = 3;
        let mut sites = Vec::from_iter(origins.iter().map(|&origin| Site::of(self.planned, origin)));
        sites.sort_by_key(|site| std::cmp::Reverse(site.weight()));
        if sites.first().is_some_and(|site| !site.is_free()) {
            sites.retain(|site| !site.is_free());
        }
        let mut seen = BTreeSet::new();
        let mut names =
            Vec::from_iter(sites.iter().map(|site| site.name().to_owned()).filter(|name| seen.insert(name.clone())));
        if names.len() > SHOWN + 1 {
            let more = format!("{} more", names.len() - SHOWN);
            names.splice(SHOWN.., [more]);
        }
        names.join(" + ")
    }

    /// Each op's name with its lines, as in `add 4 9, reduce 7`.
    pub fn describe(&self, origins: &[Origin]) -> String {
        const MAX_LINES: usize = 6;
        let mut lines = BTreeMap::<&str, BTreeSet<_>>::new();
        for site in
            origins.iter().map(|&origin| Site::of(self.planned, origin)).filter(|site| site.name() != "constant")
        {
            let line = self.line(&site).map(|(file, line)| (file.and_then(|path| path.rsplit('/').next()), line));
            lines.entry(site.name()).or_default().extend(line);
        }
        commas(lines.into_iter().map(|(name, lines)| {
            let show = |&(file, line): &(Option<&str>, u32)| match file {
                Some(file) => format!(" {file}:{line}"),
                None => format!(" {line}"),
            };
            let shown: String = lines.iter().take(MAX_LINES).map(show).collect();
            format!("{name}{shown}{}", if lines.len() > MAX_LINES { " …" } else { "" })
        }))
    }
}
