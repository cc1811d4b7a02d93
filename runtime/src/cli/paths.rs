//! The paths on a command line: what `-` means, and the checks that keep an output from destroying another file.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::Result;
use crate::error::{ensure, error};
use crate::files::Target;
pub use crate::files::{STANDARD_INPUT, STANDARD_OUTPUT};

/// Extensions that tell a reader what a file holds. Any other may name any output.
const FORMATS: &str = "pjx npy npz safetensors mlir mlirbc hlo pb onnx pt pth h5 pkl mat parquet csv tsv xlsx json yaml \
                       txt html svg png pdf zip gz py ptx cubin ll s cu hip cpp c so o";

/// Parses the path of an input, where `-` is standard input.
pub fn input_path() -> impl TypedValueParser<Value = PathBuf> {
    dash_means(STANDARD_INPUT)
}

/// Parses the path of an output, where `-` is standard output.
pub fn output_path() -> impl TypedValueParser<Value = PathBuf> {
    dash_means(STANDARD_OUTPUT)
}

fn dash_means(stream: &'static str) -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(move |path| if path.as_os_str() == "-" { stream.into() } else { path })
}

/// Refuses an output whose extension promises another format than `content`, whose own extensions are `own`.
pub fn check_extension(path: &Path, content: &str, own: &[&str]) -> Result<()> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let misleads = FORMATS.split(' ').any(|format| format == extension) && !own.contains(&&*extension);
    ensure!(!misleads, InvalidArgument, "{} would hold {content}: end its name with .{}", path.display(), own[0]);
    Ok(())
}

/// Refuses a command line on which an output is an input or another output, under whatever names.
pub fn check_outputs(inputs: &[&Path], outputs: &[&Path]) -> Result<()> {
    let from_standard_input = inputs.iter().filter(|input| **input == Path::new(STANDARD_INPUT));
    ensure!(from_standard_input.count() <= 1, InvalidArgument, "standard input can be read only once");
    for (position, output) in outputs.iter().enumerate() {
        let Some(identity) = Identity::of(output) else { continue };
        let is_same = |other: &&&Path| Identity::of(other).as_ref() == Some(&identity);
        let output = output.display();
        // A socket carries one stream in each direction.
        if let Some(input) = inputs.iter().filter(|input| !is_socket(input)).find(is_same) {
            return Err(error!(InvalidArgument, "writing {output} would overwrite the input {}", input.display()));
        }
        if let Some(other) = outputs[..position].iter().find(is_same) {
            return Err(error!(InvalidArgument, "the outputs {} and {output} are the same file", other.display()));
        }
    }
    Ok(())
}

/// Whether text on standard output would end up within the output `path`.
pub fn is_standard_output(path: &Path) -> bool {
    Identity::of(path).is_some_and(|identity| Some(identity) == Identity::of(STANDARD_OUTPUT.as_ref()))
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.file_type().is_socket())
}

#[derive(PartialEq)]
enum Identity {
    Inode { device: u64, number: u64 },
    NotYetCreated(PathBuf),
}

impl Identity {
    /// A terminal or `/dev/null` has none, since it holds nothing that could be lost.
    fn of(path: &Path) -> Option<Self> {
        match (path.metadata(), Target::of(path)) {
            (Ok(file), _) if file.file_type().is_char_device() => None,
            (Ok(file), _) => Some(Self::Inode { device: file.dev(), number: file.ino() }),
            (Err(_), Ok(Target::File(path))) => Some(Self::NotYetCreated(path)),
            (Err(_), _) => None,
        }
    }
}
