//! Matmuls (GEMM) through cuBLASLt, which thinks in column-major order.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use cudarc::cublaslt::sys::{
    self, cublasComputeType_t::*, cublasLtMatmulDescAttributes_t::*, cublasLtMatmulPreferenceAttributes_t::*,
    cublasLtMatrixLayoutAttribute_t::*, cudaDataType_t, cudaDataType_t::*,
};
use parking_lot::Mutex;

use super::{Libraries, alignment, anonymise, anonymise_workspace, status};
use crate::Result;
use crate::driver::cuda::Handle;
use crate::driver::cuda::context::Stream;
use crate::error::{ensure, error};
use crate::format::{Activation, ElementType, Matmul, Matrix};

/// `CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE`: the partial sums of split-K are not rounded to the result's type.
const REDUCE_IN_COMPUTE_TYPE: u32 = 2;

/// Sets an attribute with one of the library's three setters.
macro_rules! set {
    ($setter:ident, $handle:expr, $attribute:expr, $value:expr) => {{
        let value = $value;
        status!($setter($handle.0, $attribute, (&raw const value).cast(), size_of_val(&value)))
    }};
}

fn data_type(element: ElementType) -> Result<cudaDataType_t> {
    Ok(match element {
        ElementType::I8 => CUDA_R_8I,
        ElementType::I32 => CUDA_R_32I,
        ElementType::F8E4M3FN => CUDA_R_8F_E4M3,
        ElementType::F8E5M2 => CUDA_R_8F_E5M2,
        ElementType::BF16 => CUDA_R_16BF,
        ElementType::F16 => CUDA_R_16F,
        ElementType::F32 => CUDA_R_32F,
        ElementType::F64 => CUDA_R_64F,
        ElementType::C64 => CUDA_C_32F,
        ElementType::C128 => CUDA_C_64F,
        _ => return Err(error!(Unimplemented, "cuBLASLt has no {element}")),
    })
}

/// A matrix, or the transpose of one, as sizes and strides.
#[derive(Clone, Copy)]
struct View {
    matrix: Matrix,
    rows: (u64, u64),
    columns: (u64, u64),
}

impl View {
    fn new(matrix: Matrix, rows: u64, columns: u64) -> Self {
        Self { matrix, rows: (rows, matrix.row_stride), columns: (columns, matrix.column_stride) }
    }

    fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    /// A single row is column-major too, but contiguous columns give the library more to work with.
    fn prefers_transpose(self) -> bool {
        let contiguous = |(size, stride): (u64, u64)| size > 1 && stride == 1;
        !contiguous(self.rows) && (self.rows.0 > 1 || contiguous(self.columns))
    }

    fn layout(self, batch: u64) -> Result<Handle<sys::cublasLtMatrixLayoutOpaque_t>> {
        let Self { matrix, rows: (rows, row_stride), columns: (columns, column_stride) } = self;
        let leading = if columns == 1 { rows } else { column_stride };
        ensure!(
            (rows == 1 || row_stride == 1) && leading >= rows,
            InvalidArgument,
            "cuBLASLt cannot take a matrix's strides"
        );
        let element = data_type(matrix.element())?;
        // SAFETY: `Handle` passes valid handles, and each attribute has the type that the library documents.
        unsafe {
            let create = |raw| status!(cublasLtMatrixLayoutCreate(raw, element, rows, columns, leading as i64));
            let layout = Handle::new(create, |raw| _ = status!(cublasLtMatrixLayoutDestroy(raw)))?;
            if batch > 1 {
                set!(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch as i32)?;
                set!(
                    cublasLtMatrixLayoutSetAttribute,
                    layout,
                    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                    matrix.batch_stride as i64
                )?;
            }
            Ok(layout)
        }
    }

    fn alignment(self, batch: u64) -> u32 {
        let step = if batch > 1 { self.matrix.batch_stride * self.matrix.element().bytes() } else { 0 };
        alignment(self.matrix.slice.offset | step) as u32
    }
}

/// A number in the type that the product is scaled in. Imaginary parts are the zeros that follow.
#[repr(C, align(16))]
struct Scalar([u64; 2]);

impl Scalar {
    fn new(value: f64, scale_type: cudaDataType_t) -> Self {
        let bits = match scale_type {
            CUDA_R_32I => (value as i32 as u32).into(),
            CUDA_R_64F | CUDA_C_64F => value.to_bits(),
            _ => (value as f32).to_bits().into(),
        };
        Self([bits, 0])
    }
}

pub struct MatmulPlan {
    /// Each call puts its bias's address here.
    description: Mutex<Handle<sys::cublasLtMatmulDescOpaque_t>>,
    /// Of the library's A, B, C and D.
    layouts: [Handle<sys::cublasLtMatrixLayoutOpaque_t>; 4],
    algorithm: sys::cublasLtMatmulAlgo_t,
    alpha: Scalar,
    beta: Scalar,
    /// The library computes the transposed product, `rhsᵀ · lhsᵀ`, because the result is row-major.
    transposed: bool,
    has_addend: bool,
    has_bias: bool,
    pub workspace_bytes: u64,
}

impl MatmulPlan {
    pub fn key(matmul: &Matmul) -> Matmul {
        let mut key = *matmul;
        let matrices = [&mut key.lhs, &mut key.rhs, &mut key.result].into_iter().chain(&mut key.addend);
        matrices.map(|matrix| &mut matrix.slice).chain(&mut key.bias).for_each(anonymise);
        anonymise_workspace(&mut key.workspace);
        key
    }

    pub fn new(libraries: &Libraries, matmul: &Matmul) -> Result<Self> {
        let &Matmul { batch, m, n, k, lhs, rhs, result, addend, bias, .. } = matmul;
        let library = libraries.matmul()?;
        let mut views = [
            View::new(lhs, m, k),
            View::new(rhs, k, n),
            View::new(addend.unwrap_or(result), m, n),
            View::new(result, m, n),
        ];
        // The library adds a bias along its columns' length, which must be our `n`.
        let transposed = bias.is_some() || views[3].prefers_transpose();
        if transposed {
            views = [views[1], views[0], views[2], views[3]].map(View::transposed);
        }
        let flipped = [views[0].prefers_transpose(), views[1].prefers_transpose()];
        let stored =
            |index: usize| if flipped.get(index) == Some(&true) { views[index].transposed() } else { views[index] };
        let layout = |index| stored(index).layout(batch);
        let layouts = [layout(0)?, layout(1)?, layout(2)?, layout(3)?];

        let single = if matmul.tf32 { CUBLAS_COMPUTE_32F_FAST_TF32 } else { CUBLAS_COMPUTE_32F };
        let (compute_type, scale_type) = match (lhs.element(), result.element()) {
            (ElementType::F32, _) => (single, CUDA_R_32F),
            (ElementType::C64, _) => (single, CUDA_C_32F),
            (ElementType::F64, _) => (CUBLAS_COMPUTE_64F, CUDA_R_64F),
            (ElementType::C128, _) => (CUBLAS_COMPUTE_64F, CUDA_C_64F),
            (_, ElementType::I32) => (CUBLAS_COMPUTE_32I, CUDA_R_32I),
            _ => (CUBLAS_COMPUTE_32F, CUDA_R_32F),
        };
        use sys::cublasLtEpilogue_t::*;
        let epilogue = match (matmul.activation(), bias.is_some()) {
            (Activation::None, false) => CUBLASLT_EPILOGUE_DEFAULT,
            (Activation::None, true) => CUBLASLT_EPILOGUE_BIAS,
            (Activation::Relu, false) => CUBLASLT_EPILOGUE_RELU,
            (Activation::Relu, true) => CUBLASLT_EPILOGUE_RELU_BIAS,
            (Activation::Gelu, false) => CUBLASLT_EPILOGUE_GELU,
            (Activation::Gelu, true) => CUBLASLT_EPILOGUE_GELU_BIAS,
        };

        // SAFETY: `Handle` passes valid handles, each attribute has the type that the library documents, and the
        // heuristic's result is read only if there is one.
        let (description, choice) = unsafe {
            let create = |raw| status!(cublasLtMatmulDescCreate(raw, compute_type, scale_type));
            let description = Handle::new(create, |raw| _ = status!(cublasLtMatmulDescDestroy(raw)))?;
            set!(cublasLtMatmulDescSetAttribute, description, CUBLASLT_MATMUL_DESC_TRANSA, i32::from(flipped[0]))?;
            set!(cublasLtMatmulDescSetAttribute, description, CUBLASLT_MATMUL_DESC_TRANSB, i32::from(flipped[1]))?;
            set!(cublasLtMatmulDescSetAttribute, description, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue as u32)?;
            if let Some(bias) = bias {
                // The heuristic looks only at this address's alignment.
                set!(
                    cublasLtMatmulDescSetAttribute,
                    description,
                    CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                    alignment(bias.offset)
                )?;
            }

            let create = |raw| status!(cublasLtMatmulPreferenceCreate(raw));
            let preference = Handle::new(create, |raw| _ = status!(cublasLtMatmulPreferenceDestroy(raw)))?;
            set!(
                cublasLtMatmulPreferenceSetAttribute,
                preference,
                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                matmul.workspace.size
            )?;
            if result.element().bytes() < 4 {
                set!(
                    cublasLtMatmulPreferenceSetAttribute,
                    preference,
                    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                    REDUCE_IN_COMPUTE_TYPE
                )?;
            }
            let alignments = [
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
            ];
            for (attribute, view) in alignments.into_iter().zip(views) {
                set!(cublasLtMatmulPreferenceSetAttribute, preference, attribute, view.alignment(batch))?;
            }

            let ([a, b, c, d], mut choice, mut count) =
                (layouts.each_ref().map(|layout| layout.0), MaybeUninit::zeroed(), 0);
            status!(cublasLtMatmulAlgoGetHeuristic(
                library.0,
                description.0,
                a,
                b,
                c,
                d,
                preference.0,
                1,
                choice.as_mut_ptr(),
                &mut count
            ))?;
            ensure!(count > 0, Unimplemented, "cuBLASLt has no algorithm for it");
            (description, choice.assume_init())
        };
        Ok(Self {
            description: description.into(),
            layouts,
            algorithm: choice.algo,
            alpha: Scalar::new(matmul.scale.unwrap_or(1.0), scale_type),
            beta: Scalar::new(addend.map_or(0.0, |_| 1.0), scale_type),
            transposed,
            has_addend: addend.is_some(),
            has_bias: bias.is_some(),
            workspace_bytes: choice.workspaceSize as u64,
        })
    }

    /// # Safety
    /// `addresses` are those of the accesses of a command with this plan's key.
    pub unsafe fn enqueue(&self, libraries: &Libraries, stream: &Stream, addresses: &[usize]) -> Result<()> {
        let &[lhs, rhs, ref optional @ .., result, workspace] = addresses else {
            unreachable!("a matmul has four slices or more")
        };
        let (a, b) = if self.transposed { (rhs, lhs) } else { (lhs, rhs) };
        let c = if self.has_addend { optional[0] } else { result };
        let [a, b, c, d, workspace] = [a, b, c, result, workspace].map(|address| address as *mut c_void);
        let workspace = if self.workspace_bytes == 0 { std::ptr::null_mut() } else { workspace };
        let [a_layout, b_layout, c_layout, d_layout] = self.layouts.each_ref().map(|layout| layout.0);
        let (alpha, beta) = (self.alpha.0.as_ptr().cast(), self.beta.0.as_ptr().cast());
        let (library, description) = (libraries.matmul()?, self.description.lock());
        // SAFETY: the layouts describe the caller's memory, and the scalars are read before the call returns.
        unsafe {
            if self.has_bias {
                set!(
                    cublasLtMatmulDescSetAttribute,
                    description,
                    CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                    optional[optional.len() - 1]
                )?;
            }
            status!(cublasLtMatmul(
                library.0,
                description.0,
                alpha,
                a,
                a_layout,
                b,
                b_layout,
                beta,
                c,
                c_layout,
                d,
                d_layout,
                &self.algorithm,
                workspace,
                self.workspace_bytes as usize,
                stream.raw().cast(),
            ))
        }
    }
}
