//! Checks that library calls stay inside their slices.

use super::validate::{check, shape_bytes};
use super::*;
use crate::Result;
use crate::error::ensure;

impl Tensor {
    pub(super) fn validate(&self) -> Result<()> {
        check!(shape_bytes(&self.shape)? <= self.slice.size, "{} does not fit its slice", self.shape);
        let alignment = self.shape.element().real().bytes().max(1);
        check!(self.slice.offset.is_multiple_of(alignment), "{} is misaligned", self.shape);
        Ok(())
    }
}

/// Whether an array with these (size, stride) pairs, none of them empty, lies within `slice`.
fn fits(slice: Slice, element: i32, axes: impl IntoIterator<Item = (u64, u64)>) -> bool {
    let extend = |last: u64, (size, stride): (u64, u64)| last.checked_add(size.checked_sub(1)?.checked_mul(stride)?);
    let elements = axes.into_iter().try_fold(1, extend);
    let bytes = elements
        .zip(ElementType::try_from(element).ok())
        .and_then(|(count, element)| count.checked_mul(element.bytes()));
    bytes.is_some_and(|bytes| 0 < bytes && bytes <= slice.size)
}

impl Matmul {
    pub(super) fn validate(&self) -> Result<()> {
        let &Self { batch, m, n, k, .. } = self;
        check!(
            [batch, m, n, k].iter().all(|&size| size <= i32::MAX as u64),
            "a matmul has a size above 2^31 - 1, which is the limit"
        );
        let matrices = [(Some(self.lhs), m, k), (Some(self.rhs), k, n), (Some(self.result), m, n), (self.addend, m, n)];
        for (matrix, rows, columns) in matrices {
            let Some(matrix) = matrix else { continue };
            let axes = [(batch, matrix.batch_stride), (rows, matrix.row_stride), (columns, matrix.column_stride)];
            check!(fits(matrix.slice, matrix.element, axes), "a matrix is empty or does not fit its slice");
        }
        check!(self.bias.is_none_or(|bias| fits(bias, self.result.element, [(n, 1)])), "a bias does not fit its slice");
        check!(Activation::is_valid(self.activation), "an unknown activation");
        Ok(())
    }
}

impl Convolution {
    pub(super) fn validate(&self) -> Result<()> {
        check!(
            ConvolutionKind::is_valid(self.kind) && Activation::is_valid(self.activation),
            "an unknown kind of convolution"
        );
        let spatial = self.strides.len();
        let window = [(&self.padding_low, 0), (&self.padding_high, 0), (&self.strides, 1), (&self.dilations, 1)];
        let in_range = |values: &[i64], least| values.iter().all(|value| (least..=i32::MAX as i64).contains(value));
        let valid = window.iter().all(|&(values, least)| values.len() == spatial && in_range(values, least));
        check!(valid && (1..=3).contains(&spatial), "a convolution's window is malformed");
        let fits = |slice, StridedTensor { shape, strides, .. }: &StridedTensor| {
            let axes = shape.dims.iter().zip(strides).map(|(&size, &stride)| (size as u64, stride as u64));
            let ranked = shape.dims.len() == spatial + 2 && strides.len() == spatial + 2;
            ranked && in_range(&shape.dims, 1) && fits(slice, shape.element, axes)
        };
        let tensors = [&self.input, &self.filter, &self.output];
        check!(
            tensors.iter().all(|tensor| fits(tensor.slice, tensor)),
            "a convolution's tensor does not fit its slice"
        );
        let [input, filter, output] = tensors.map(|tensor| &tensor.shape.dims);
        let grouped = filter[1].checked_mul(self.groups) == Some(input[1]) && filter[0] % self.groups == 0;
        check!(grouped && input[0] == output[0] && filter[0] == output[1], "a convolution's features do not match");
        let bias_bytes = output[1] as u64 * self.output.shape.element().bytes();
        let epilogue_fits = self.bias.is_none_or(|bias| bias.size >= bias_bytes)
            && self.addend.is_none_or(|addend| fits(addend, &self.output));
        check!(epilogue_fits, "a convolution's epilogue does not fit its slices");
        check!(!self.has_epilogue() || self.kind() == ConvolutionKind::Forward, "a gradient has an epilogue");
        Ok(())
    }

    pub(crate) fn has_epilogue(&self) -> bool {
        self.bias.is_some() || self.addend.is_some() || self.activation() != Activation::None
    }
}

impl Fft {
    pub(super) fn validate(&self) -> Result<()> {
        check!(FftKind::is_valid(self.kind), "an unknown kind of FFT");
        self.operand.validate()?;
        self.result.validate()?;
        let (signal, spectrum) = match self.kind() {
            FftKind::Fft | FftKind::Rfft => (&self.operand.shape, &self.result.shape),
            FftKind::Ifft | FftKind::Irfft => (&self.result.shape, &self.operand.shape),
        };
        check!(
            (1..=3).contains(&self.lengths.len()) && signal.dims.ends_with(&self.lengths),
            "an FFT's lengths do not match"
        );
        let mut expected = spectrum.clone();
        expected.dims.clone_from(&signal.dims);
        let mut signal_element = spectrum.element();
        if let (FftKind::Rfft | FftKind::Irfft, Some(last)) = (self.kind(), expected.dims.last_mut()) {
            *last = if *last == 0 { 0 } else { *last / 2 + 1 };
            signal_element = signal_element.real();
        }
        let typed = spectrum.element().is_complex() && signal.element() == signal_element;
        check!(typed && expected == *spectrum, "an FFT's shapes do not match");
        Ok(())
    }
}

impl LinAlg {
    pub(super) fn validate(&self) -> Result<()> {
        check!(Routine::is_valid(self.routine) && Transpose::is_valid(self.transpose), "an unknown routine");
        self.operands.iter().chain(&self.results).try_for_each(Tensor::validate)?;
        check!(self.shapes_match().unwrap_or(false), "the shapes do not suit {:?}", self.routine());
        Ok(())
    }

    fn shapes_match(&self) -> Option<bool> {
        let a = &self.operands.first()?.shape;
        let (batch, &[m, n]) = a.dims.split_last_chunk()?;
        let (element, k) = (a.element(), m.min(n));
        let of = |element, dims: &[i64]| Shape::new(element, [batch, dims].concat());
        let like = |dims: &[i64]| of(element, dims);
        let shapes = |tensors: &[Tensor]| tensors.iter().map(|tensor| tensor.shape.clone()).collect::<Vec<_>>();
        let (others, results) = (shapes(&self.operands[1..]), shapes(&self.results));
        let matches = match (self.routine(), &others[..]) {
            (Routine::Cholesky, []) => m == n && results == [a.clone()],
            (Routine::TriangularSolve, [b]) => {
                let &[rows, columns] = b.dims.last_chunk()?;
                m == n
                    && m == if self.left_side { rows } else { columns }
                    && *b == like(&[rows, columns])
                    && results == others
            }
            (Routine::Lu, []) => {
                results.len() >= 2
                    && [a.clone(), of(ElementType::I32, &[k]), of(ElementType::I32, &[m])].starts_with(&results)
            }
            (Routine::Qr, []) => results == [a.clone(), like(&[k])],
            (Routine::HouseholderProduct, [scales]) => {
                let &count = scales.dims.last()?;
                count <= n && n <= m && *scales == like(&[count]) && results == [a.clone()]
            }
            (Routine::Eigh, []) => {
                m == n && !results.is_empty() && [a.clone(), of(element.real(), &[n])].ends_with(&results)
            }
            (Routine::Svd, []) => {
                let (values, vectors) = results.split_first()?;
                let (thin, full) = ([like(&[m, k]), like(&[k, n])], [like(&[m, m]), like(&[n, n])]);
                *values == of(element.real(), &[k]) && (vectors.is_empty() || vectors == thin || vectors == full)
            }
            (Routine::Eig, []) => {
                let complex = if element.real() == ElementType::F32 { ElementType::C64 } else { ElementType::C128 };
                let (values, vectors) = results.split_first()?;
                m == n
                    && *values == of(complex, &[n])
                    && vectors.len().checked_sub(self.left_side.into())? <= 1
                    && vectors.iter().all(|vectors| *vectors == of(complex, &[n, n]))
            }
            (Routine::Schur, []) => m == n && !results.is_empty() && [a.clone(), a.clone()].starts_with(&results),
            (Routine::Hessenberg, []) => m == n && results == [a.clone(), like(&[n - 1])],
            (Routine::Tridiagonal, []) => {
                m == n && results == [a.clone(), of(element.real(), &[n]), of(element.real(), &[n - 1]), like(&[n - 1])]
            }
            (Routine::PivotedQr, [marks]) => {
                *marks == of(ElementType::I32, &[n]) && results == [a.clone(), marks.clone(), like(&[k])]
            }
            (Routine::HouseholderMultiply, [scales, c]) => {
                let (&count, &[rows, columns]) = (scales.dims.last()?, c.dims.last_chunk()?);
                count <= k
                    && *scales == like(&[count])
                    && m == if self.left_side { rows } else { columns }
                    && *c == like(&[rows, columns])
                    && results == [c.clone()]
            }
            (Routine::TridiagonalSolve, diagonals @ [_, _, _]) => {
                diagonals.iter().all(|diagonal| *diagonal == like(&[m])) && results == [a.clone()]
            }
            (Routine::CholeskyUpdate, [w]) => {
                m == n && !element.is_complex() && *w == like(&[n]) && results == [a.clone()]
            }
            _ => false,
        };
        Some(matches && matches!(element.real(), ElementType::F32 | ElementType::F64) && m.max(n) <= i32::MAX as i64)
    }
}

impl Host {
    pub(super) fn validate(&self) -> Result<()> {
        check!(HostKind::is_valid(self.kind), "an unknown kind of host command");
        self.operands.iter().chain(&self.results).try_for_each(Tensor::validate)
    }
}

impl CustomCall {
    pub(super) fn validate(&self) -> Result<()> {
        let mut pending: Vec<_> = self.attributes.iter().collect();
        while let Some(Attribute { name, value }) = pending.pop() {
            match value {
                Some(AttributeValue::Dictionary(dictionary)) => pending.extend(&dictionary.attributes),
                Some(AttributeValue::Numbers(Numbers { shape, data })) => {
                    check!(shape_bytes(shape)? == data.len() as u64, "attribute {name:?} has the wrong size");
                }
                _ => check!(value.is_some(), "attribute {name:?} has no value"),
            }
        }
        self.operands.iter().chain(&self.results).try_for_each(Tensor::validate)
    }
}
