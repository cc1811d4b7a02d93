//! Decides which array of the input files goes to which parameter.
//!
//! Names come first. The arrays that are left fill the parameters that are left, file after file. The order of named
//! arrays within a file is never trusted, because safetensors sorts them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::printable;
use crate::Result;
use crate::error::{ensure, error};
use crate::tensor_file::{self, NamedArray};

/// How many names a message lists.
const MAX_LISTED: usize = 24;

/// The arrays of a command's input files.
#[derive(Default)]
pub struct Inputs {
    files: Vec<(PathBuf, Vec<NamedArray>)>,
    by_position: bool,
}

/// The components of a name. `params.3`, `params/3` and `params[3]` all have `params` and `3`.
type Key<'a> = Vec<&'a str>;

fn key(name: &str) -> Key<'_> {
    name.split(['.', '/', '[', ']', '\'', '"']).filter(|component| !component.is_empty()).collect()
}

/// The position of `wanted` among `names`, which are those of a program's arguments or outputs, as `what` says.
///
/// `params.w`, `params/w` and `params['w']` are one name. Leading parts may be left out while only one name matches.
pub fn find_name(what: &str, names: &[String], wanted: &str) -> Result<usize> {
    let wanted_key = key(wanted);
    let tests: [&dyn Fn(&str) -> bool; 3] =
        [&|name| name == wanted, &|name| key(name) == wanted_key, &|name| key(name).ends_with(&wanted_key)];
    for matches in tests.into_iter().filter(|_| !wanted_key.is_empty()) {
        match Vec::from_iter((0..names.len()).filter(|&at| matches(&names[at])))[..] {
            [] => {}
            [only] => return Ok(only),
            ref several => {
                let several = list(several.iter().map(|&at| &*names[at]));
                return Err(error!(InvalidArgument, "{} could be any of {several}", list([wanted])));
            }
        }
    }
    let known = match names.iter().all(String::is_empty) {
        true => "they have no names".into(),
        false => format!("there are {}", list(names.iter().map(String::as_str))),
    };
    Err(error!(InvalidArgument, "no {what} is named {}: {known}", list([wanted])))
}

impl Inputs {
    /// With `by_position`, the arrays count in the order in which they are stored, whatever their names.
    pub fn read(paths: &[PathBuf], by_position: bool) -> Result<Self> {
        let files = paths.iter().map(|path| Ok((path.clone(), tensor_file::read(path)?)));
        Ok(Self { files: files.collect::<Result<_>>()?, by_position })
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn files(&self) -> &[(PathBuf, Vec<NamedArray>)] {
        &self.files
    }

    /// The array that has the name of each of the parameters called `names`, if any has.
    pub fn bind_by_name(&self, names: &[&str]) -> Result<Vec<Option<&NamedArray>>> {
        let (mut binder, mut offset) = (Binder::new(names), 0);
        for (path, arrays) in &self.files {
            binder.by_name(path, arrays, offset)?;
            offset += arrays.len();
        }
        Ok(binder.bound)
    }

    /// The array for each of the parameters called `names`, of which the unnamed are empty. `suits` says whether an
    /// array has the type of the parameter at a position.
    pub fn bind(&self, names: &[&str], suits: impl Fn(usize, &NamedArray) -> bool) -> Result<Vec<&NamedArray>> {
        let mut binder = Binder::new(names);
        let (mut left, mut offset) = (Vec::new(), 0);
        for (path, arrays) in &self.files {
            let rest = if self.by_position { arrays.iter().collect() } else { binder.by_name(path, arrays, offset)? };
            offset += arrays.len();
            left.push(rest);
        }
        let free: Vec<_> = (0..names.len()).filter(|&position| binder.bound[position].is_none()).collect();
        let count = |left: &[Vec<_>]| left.iter().map(Vec::len).sum::<usize>();
        if count(&left) > free.len() {
            // JAX drops the arguments that a function does not use, so a checkpoint may hold more than is needed.
            for (rest, _) in left.iter_mut().zip(&self.files).filter(|(rest, file)| rest.len() < file.1.len()) {
                rest.retain(|array| array.position().is_some());
            }
        }
        if count(&left) != free.len() {
            let missing = list(free.iter().map(|&position| names[position]));
            let detail = match names.iter().any(|name| !name.is_empty()) {
                true if free.len() < names.len() && count(&left) == 0 => format!(": there is none for {missing}"),
                true => format!(": {}", binder.expected()),
                false => String::new(),
            };
            let expected = names.len();
            return Err(error!(
                InvalidArgument,
                "the program takes {expected} arrays, but --inputs has {offset}{detail}"
            ));
        }
        let mut free = &free[..];
        for (rest, (path, _)) in left.into_iter().zip(&self.files) {
            let (span, later) = free.split_at(rest.len());
            free = later;
            let (named, positional): (Vec<_>, Vec<_>) =
                rest.into_iter().partition(|array| array.position().is_none() && !self.by_position);
            let unsuited = binder.by_type(path, &named, span, &suits)?;
            binder.in_order(positional.into_iter().chain(unsuited), span);
        }
        Ok(binder.bound.into_iter().flatten().collect())
    }
}

struct Binder<'a, 'n> {
    names: &'n [&'n str],
    keys: Vec<Key<'n>>,
    bound: Vec<Option<&'a NamedArray>>,
}

impl<'a, 'n> Binder<'a, 'n> {
    fn new(names: &'n [&'n str]) -> Self {
        let mut counts = HashMap::<Key, usize>::new();
        names.iter().for_each(|name| *counts.entry(key(name)).or_default() += 1);
        // A name that two parameters share identifies neither.
        let keys = names.iter().map(|name| Some(key(name)).filter(|key| counts[key] == 1).unwrap_or_default());
        Self { names, keys: keys.collect(), bound: vec![None; names.len()] }
    }

    /// Binds the arrays whose names match, and gives the others. `offset` arrays came before this file's.
    ///
    /// A file may hold a subtree, as a checkpoint has `h.0.w` for `params['h.0.w']`. Its arrays then share a prefix, so
    /// the prefix that explains the most of them is taken first. Among equals, the file's own name decides, then a
    /// whole name, then the file's place on the command line.
    fn by_name(&mut self, path: &Path, arrays: &'a [NamedArray], offset: usize) -> Result<Vec<&'a NamedArray>> {
        let mut unbound = HashMap::new();
        for array in arrays.iter().filter(|array| array.position().is_none()) {
            let Some(twin) = unbound.insert(key(&array.name), array) else { continue };
            let is_wanted = self.keys.iter().any(|wanted| wanted.ends_with(&key(&array.name)));
            let both = list([&*twin.name, &*array.name]);
            ensure!(!is_wanted, InvalidArgument, "{}: {both} name the same argument", path.display());
        }
        let stem = key(path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default());
        let mut matches = BTreeMap::<&[&str], Vec<(usize, &[&str])>>::new();
        for (position, wanted) in self.keys.iter().enumerate() {
            for (prefix, suffix) in (0..wanted.len()).map(|length| wanted.split_at(length)) {
                if unbound.contains_key(suffix) {
                    matches.entry(prefix).or_default().push((position, suffix));
                }
            }
        }
        let mut matches = Vec::from_iter(matches);
        matches.sort_by_key(|(prefix, found)| {
            (Reverse(found.len()), *prefix != stem, !prefix.is_empty(), found[0].0.abs_diff(offset))
        });
        let mut taken = HashMap::new();
        for &(position, suffix) in matches.iter().flat_map(|(_, found)| found) {
            if self.bound[position].is_none() && !taken.contains_key(suffix) {
                self.bound[position] = Some(unbound[suffix]);
                taken.insert(suffix, position);
            }
        }
        let mut all = matches.iter().flat_map(|(_, found)| found);
        if let Some(&(position, _)) = all.find(|(_, suffix)| !taken.contains_key(suffix)) {
            let name = list([self.names[position]]);
            return Err(error!(InvalidArgument, "{}: an earlier array is already given for {name}", path.display()));
        }
        Ok(arrays
            .iter()
            .filter(|array| array.position().is_some() || !taken.contains_key(&*key(&array.name)))
            .collect())
    }

    /// Binds arrays whose names match nothing, each to the one parameter of `span` that has its type. Gives those that
    /// suit none, which the check of types then reports.
    fn by_type(
        &mut self,
        path: &Path,
        arrays: &[&'a NamedArray],
        span: &[usize],
        suits: impl Fn(usize, &NamedArray) -> bool,
    ) -> Result<Vec<&'a NamedArray>> {
        let mut unsuited = Vec::new();
        for &array in arrays {
            let mut suited = span.iter().filter(|&&position| suits(position, array));
            match (suited.next(), suited.next()) {
                (None, _) => unsuited.push(array),
                (Some(&position), None) if self.bound[position].is_none() => self.bound[position] = Some(array),
                _ => {
                    let names = list(arrays.iter().map(|array| &*array.name));
                    let (path, expected) = (path.display(), self.expected());
                    return Err(error!(
                        InvalidArgument,
                        "{path}: no argument is named {names}, and the types do not tell the order: {expected}. \
                         To bind by position, name the arrays arr_0, arr_1, … or give --by-position"
                    ));
                }
            }
        }
        Ok(unsuited)
    }

    fn in_order(&mut self, mut arrays: impl Iterator<Item = &'a NamedArray>, span: &[usize]) {
        for &position in span {
            self.bound[position] = self.bound[position].or_else(|| arrays.next());
        }
    }

    fn expected(&self) -> String {
        if self.names.iter().all(|name| name.is_empty()) {
            return "the program's arguments have no names (JAX writes them with `as_text(debug_info=True)`)".into();
        }
        format!("the program's arguments are {}", list(self.names.iter().copied()))
    }
}

fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let quoted = |name: &str| if name.is_empty() { "(unnamed)".into() } else { format!("`{}`", printable(name)) };
    let mut names = names.into_iter();
    let shown = names.by_ref().take(MAX_LISTED).map(quoted).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
