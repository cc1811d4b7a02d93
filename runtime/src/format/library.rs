//! Commands that call a library or the host. Results do not overlap operands, except where a field says so.

use super::{ElementType, Shape, Slice};

/// A dense row-major array.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Tensor {
    #[prost(message, required, tag = "1")]
    pub slice: Slice,
    #[prost(message, required, tag = "2")]
    pub shape: Shape,
}

/// A batch of matrices. Strides count elements. The row or the column stride is 1, unless that dimension is;
/// an operand's batch stride may be 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub struct Matrix {
    #[prost(message, required, tag = "1")]
    pub slice: Slice,
    #[prost(enumeration = "ElementType", tag = "2")]
    pub element: i32,
    #[prost(uint64, tag = "3")]
    pub batch_stride: u64,
    /// From one row to the next.
    #[prost(uint64, tag = "4")]
    pub row_stride: u64,
    #[prost(uint64, tag = "5")]
    pub column_stride: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum Activation {
    None = 0,
    Relu = 1,
    /// The tanh approximation.
    Gelu = 2,
}

/// `result[b, m, n] = activation(scale * lhs[b, m, k] · rhs[b, k, n] + addend + bias[n])`, on a GPU. No size is 0.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Matmul {
    #[prost(uint64, tag = "1")]
    pub batch: u64,
    #[prost(uint64, tag = "2")]
    pub m: u64,
    #[prost(uint64, tag = "3")]
    pub n: u64,
    #[prost(uint64, tag = "4")]
    pub k: u64,
    #[prost(message, required, tag = "5")]
    pub lhs: Matrix,
    #[prost(message, required, tag = "6")]
    pub rhs: Matrix,
    #[prost(message, required, tag = "7")]
    pub result: Matrix,
    /// With the result's type and order of dimensions. It may be the result itself.
    #[prost(message, optional, tag = "8")]
    pub addend: Option<Matrix>,
    /// `n` elements of the result's type; the result's column stride must then be 1.
    #[prost(message, optional, tag = "9")]
    pub bias: Option<Slice>,
    #[prost(enumeration = "Activation", tag = "10")]
    pub activation: i32,
    /// f32 operands may be rounded to TF32.
    #[prost(bool, tag = "11")]
    pub tf32: bool,
    /// Aligned to 256. It may be empty; more lets the library choose among more algorithms.
    #[prost(message, required, tag = "12")]
    pub workspace: Slice,
    /// 1 if absent.
    #[prost(double, optional, tag = "13")]
    pub scale: Option<f64>,
}

/// An array with its dimensions in the order that the command states, laid out by strides that count elements.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct StridedTensor {
    #[prost(message, required, tag = "1")]
    pub slice: Slice,
    #[prost(message, required, tag = "2")]
    pub shape: Shape,
    #[prost(int64, repeated, tag = "3")]
    pub strides: Vec<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum ConvolutionKind {
    /// Writes `output`.
    Forward = 0,
    /// Writes `input`, the gradient for the gradient in `output`.
    BackwardData = 1,
    /// Writes `filter`, the gradient for the gradient in `output`.
    BackwardFilter = 2,
}

/// A cross-correlation over 1 to 3 spatial dimensions, or one of its gradients, on a GPU. Every field describes the
/// forward one. The three tensors are dense, and all channels-last (the fast way) or all channels-first.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Convolution {
    #[prost(enumeration = "ConvolutionKind", tag = "1")]
    pub kind: i32,
    /// Batch, input features, spatial.
    #[prost(message, required, tag = "2")]
    pub input: StridedTensor,
    /// Output features, input features of one group, spatial.
    #[prost(message, required, tag = "3")]
    pub filter: StridedTensor,
    /// Batch, output features, spatial.
    #[prost(message, required, tag = "4")]
    pub output: StridedTensor,
    #[prost(int64, tag = "5")]
    pub groups: i64,
    /// Not negative.
    #[prost(int64, repeated, tag = "6")]
    pub padding_low: Vec<i64>,
    #[prost(int64, repeated, tag = "7")]
    pub padding_high: Vec<i64>,
    #[prost(int64, repeated, tag = "8")]
    pub strides: Vec<i64>,
    /// Of the filter.
    #[prost(int64, repeated, tag = "9")]
    pub dilations: Vec<i64>,
    #[prost(bool, tag = "10")]
    pub tf32: bool,
    /// Aligned to 256.
    #[prost(message, required, tag = "11")]
    pub workspace: Slice,
    /// Forward only: `output = activation(convolution + addend + bias[feature])`, all in the output's type.
    #[prost(message, optional, tag = "12")]
    pub bias: Option<Slice>,
    /// Laid out like the output.
    #[prost(message, optional, tag = "13")]
    pub addend: Option<Slice>,
    #[prost(enumeration = "Activation", tag = "14")]
    pub activation: i32,
}

impl Convolution {
    pub fn operands_and_result(&self) -> ([&StridedTensor; 2], &StridedTensor) {
        match self.kind() {
            ConvolutionKind::Forward => ([&self.input, &self.filter], &self.output),
            ConvolutionKind::BackwardData => ([&self.output, &self.filter], &self.input),
            ConvolutionKind::BackwardFilter => ([&self.input, &self.output], &self.filter),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum FftKind {
    Fft = 0,
    Ifft = 1,
    Rfft = 2,
    Irfft = 3,
}

/// StableHLO's `fft`, over the last dimensions. The inverse transforms are normalised.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Fft {
    #[prost(enumeration = "FftKind", tag = "1")]
    pub kind: i32,
    /// One to three.
    #[prost(int64, repeated, tag = "2")]
    pub lengths: Vec<i64>,
    #[prost(message, required, tag = "3")]
    pub operand: Tensor,
    #[prost(message, required, tag = "4")]
    pub result: Tensor,
    /// It may be empty: the runtime allocates what it lacks.
    #[prost(message, required, tag = "5")]
    pub workspace: Slice,
}

/// With `a` of `[.., m, n]` and `k = min(m, n)`. A factorisation that fails gives NaNs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum Routine {
    /// `a` → the factor, with zeros in its other triangle. Reads the triangle that `lower` names.
    Cholesky = 0,
    /// `a`, `b` → `x`, as in StableHLO.
    TriangularSolve = 1,
    /// `a` → packed L and U, pivots (`i32[.., k]`, from 0), and optionally the permutation (`i32[.., m]`).
    Lu = 2,
    /// `a` → R with the reflectors below it, and their scales `[.., k]`: LAPACK's `geqrf`.
    Qr = 3,
    /// Reflectors `[.., m, n]` with `m ≥ n`, and scales → Q `[.., m, n]`: LAPACK's `orgqr`.
    HouseholderProduct = 4,
    /// `a` → optionally eigenvectors as columns, and real eigenvalues in rising order. Reads the triangle that `lower`
    /// names.
    Eigh = 5,
    /// `a` → singular values `[.., k]`, and optionally U and Vᴴ, which are thin or full as their shapes say.
    Svd = 6,
    /// `a` → complex eigenvalues, then left eigenvectors if `left_side`, then optionally right ones: LAPACK's `geev`.
    Eig = 7,
    /// `a` → the Schur form, and optionally the Schur vectors: LAPACK's `gees`.
    Schur = 8,
    /// `a` → H with the reflectors below it, and their scales `[.., n - 1]`: LAPACK's `gehrd`.
    Hessenberg = 9,
    /// `a` → the reflectors, the real diagonal and off-diagonal, and the scales: LAPACK's `sytrd`. It reads `lower`.
    Tridiagonal = 10,
    /// `a`, `i32[.., n]` that is not 0 for columns that go first → R with the reflectors, each column's number from 1,
    /// and the scales: LAPACK's `geqp3`.
    PivotedQr = 11,
    /// Reflectors, scales, `c` → `Q · c` if `left_side`, else `c · Q`. Any `transpose` takes Qᴴ: LAPACK's `ormqr`.
    HouseholderMultiply = 12,
    /// `b`, and the lower, main and upper diagonals, each `[.., m]` → `x`: LAPACK's `gtsv`. It reads `perturb`.
    TridiagonalSolve = 13,
    /// A real upper Cholesky factor `r`, and `w` of `[.., n]` → the factor of `rᵀ · r + w · wᵀ`.
    CholeskyUpdate = 14,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum Transpose {
    None = 0,
    Transpose = 1,
    Adjoint = 2,
}

/// Dense linear algebra in f32, f64 or complex, batched over the leading dimensions.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct LinAlg {
    #[prost(enumeration = "Routine", tag = "1")]
    pub routine: i32,
    #[prost(message, repeated, tag = "2")]
    pub operands: Vec<Tensor>,
    #[prost(message, repeated, tag = "3")]
    pub results: Vec<Tensor>,
    #[prost(bool, tag = "4")]
    pub lower: bool,
    #[prost(bool, tag = "5")]
    pub left_side: bool,
    #[prost(bool, tag = "6")]
    pub unit_diagonal: bool,
    #[prost(enumeration = "Transpose", tag = "7")]
    pub transpose: i32,
    /// It may be empty: the runtime allocates what it lacks.
    #[prost(message, required, tag = "8")]
    pub workspace: Slice,
    /// Tiny pivots are enlarged, so that a singular system has a finite solution.
    #[prost(bool, tag = "9")]
    pub perturb: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum HostKind {
    Send = 0,
    Recv = 1,
    Infeed = 2,
    Outfeed = 3,
    Callback = 4,
}

/// Hands `operands` to the execution's host handler, which fills `results`. Host commands keep their order.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Host {
    #[prost(enumeration = "HostKind", tag = "1")]
    pub kind: i32,
    #[prost(int64, tag = "2")]
    pub channel: i64,
    #[prost(message, repeated, tag = "3")]
    pub operands: Vec<Tensor>,
    #[prost(message, repeated, tag = "4")]
    pub results: Vec<Tensor>,
}

/// Calls the handler registered for `target`. Custom calls keep their order. A result may be an operand's slice.
#[derive(Clone, PartialEq, prost::Message)]
pub struct CustomCall {
    #[prost(string, tag = "1")]
    pub target: String,
    #[prost(message, repeated, tag = "2")]
    pub operands: Vec<Tensor>,
    #[prost(message, repeated, tag = "3")]
    pub results: Vec<Tensor>,
    #[prost(message, repeated, tag = "4")]
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(oneof = "AttributeValue", tags = "2, 3, 4")]
    pub value: Option<AttributeValue>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum AttributeValue {
    #[prost(bytes, tag = "2")]
    String(Vec<u8>),
    #[prost(message, tag = "3")]
    Numbers(Numbers),
    #[prost(message, tag = "4")]
    Dictionary(Dictionary),
}

/// A scalar, or an array of rank 1.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Numbers {
    #[prost(message, required, tag = "1")]
    pub shape: Shape,
    /// Little-endian.
    #[prost(bytes = "vec", tag = "2")]
    pub data: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Dictionary {
    #[prost(message, repeated, tag = "1")]
    pub attributes: Vec<Attribute>,
}
