//! Convolutions through cuDNN. Its heuristics choose the engine, so nothing is timed and every load chooses alike.

use std::sync::Arc;

use cudarc::cudnn::sys::{
    cudnnBackendAttributeName_t::*, cudnnBackendAttributeType_t::*, cudnnBackendBehaviorNote_t::*,
    cudnnBackendDescriptorType_t::*, cudnnBackendHeurMode_t::*, cudnnBackendNumericalNote_t::*,
    cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION, cudnnDataType_t::*, cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN,
    cudnnPointwiseMode_t, cudnnPointwiseMode_t::*,
};

use super::cudnn::{Cudnn, Descriptor, Value, Value::*};
use super::{Libraries, alignment, anonymise, anonymise_workspace};
use crate::Result;
use crate::allocator::{Allocator, Contents, Memory, Writer};
use crate::driver::cuda::context::Stream;
use crate::error::error;
use crate::format::{Activation, Convolution, ConvolutionKind, ElementType, Shape, Slice, StridedTensor};

const MAX_CANDIDATES: usize = 64;

/// The ids that tensors have in the library's graph. Those between operations come after these.
const INPUT: i64 = 1;
const FILTER: i64 = 2;
const OUTPUT: i64 = 3;
const BIAS: i64 = 4;
const ADDEND: i64 = 5;

pub struct ConvolutionPlan {
    plan: Descriptor,
    /// Each tensor's id, and which of the command's accesses it is.
    tensors: Vec<(i64, usize)>,
    pub workspace_bytes: u64,
    /// Only where no engine fits the workspace that the compiler reserved.
    own_workspace: Option<Memory>,
}

/// One way to ask the library.
#[derive(Clone, Copy)]
struct Attempt {
    /// Its precompiled fusions all add a tensor. Without one to add, the output stands in, scaled by 0 and so not read.
    stand_in_addend: bool,
    /// Engines that are compiled now take seconds.
    may_compile: bool,
    most_workspace: u64,
}

impl ConvolutionPlan {
    pub fn key(convolution: &Convolution) -> Convolution {
        let mut key = convolution.clone();
        let tensors = [&mut key.input, &mut key.filter, &mut key.output].map(|tensor| &mut tensor.slice);
        tensors.into_iter().chain(&mut key.bias).chain(&mut key.addend).for_each(anonymise);
        anonymise_workspace(&mut key.workspace);
        key
    }

    pub fn new(libraries: &Libraries, convolution: &Convolution, allocator: &Arc<Allocator>) -> Result<Self> {
        let (library, convolution) = (libraries.convolution()?.lock(), &normalised(convolution));
        let lacks_addend = convolution.has_epilogue() && convolution.addend.is_none();
        let quick = |most_workspace| Attempt { stand_in_addend: lacks_addend, may_compile: false, most_workspace };
        let slow = |most_workspace| Attempt { stand_in_addend: false, may_compile: true, most_workspace };
        let reserved = convolution.workspace.size;
        let mut failure = error!(Unimplemented, "cuDNN has no engine for it");
        for attempt in [quick(reserved), quick(u64::MAX), slow(reserved), slow(u64::MAX)] {
            let graph = Builder { convolution, operations: Vec::new() }.graph(&library, attempt);
            match graph.and_then(|graph| choose(&library, &graph, convolution, attempt)) {
                Ok(Some((plan, workspace_bytes))) => {
                    let own = || {
                        allocator.allocate(workspace_bytes, Writer::ComputeStream, Contents::Other("cuDNN's workspace"))
                    };
                    let own_workspace = (workspace_bytes > reserved).then(own).transpose()?;
                    return Ok(Self {
                        plan,
                        tensors: tensor_ids(convolution, attempt),
                        workspace_bytes,
                        own_workspace,
                    });
                }
                Ok(None) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub fn has_own_workspace(&self) -> bool {
        self.own_workspace.is_some()
    }

    /// # Safety
    /// `addresses` are those of the accesses of a command with this plan's key.
    pub unsafe fn enqueue(&self, libraries: &Libraries, stream: &Stream, addresses: &[usize]) -> Result<()> {
        let (ids, pointers): (Vec<_>, Vec<_>) =
            self.tensors.iter().map(|&(id, access)| (id, addresses[access])).unzip();
        let workspace = self.own_workspace.as_ref().map_or(addresses[addresses.len() - 1], |memory| memory.address);
        let attributes = [
            (CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Integers(&ids)),
            (CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, Addresses(&pointers)),
            (CUDNN_ATTR_VARIANT_PACK_WORKSPACE, Addresses(&[if self.workspace_bytes == 0 { 0 } else { workspace }])),
        ];
        let pack = Descriptor::new(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &attributes)?;
        // SAFETY: passed on from the caller.
        unsafe { libraries.convolution()?.lock().execute(stream, &self.plan, &pack) }
    }
}

fn tensor_ids(convolution: &Convolution, attempt: Attempt) -> Vec<(i64, usize)> {
    let [first, second, result] = match convolution.kind() {
        ConvolutionKind::Forward => [INPUT, FILTER, OUTPUT],
        ConvolutionKind::BackwardData => [OUTPUT, FILTER, INPUT],
        ConvolutionKind::BackwardFilter => [INPUT, OUTPUT, FILTER],
    };
    let optional = [convolution.bias.map(|_| BIAS), convolution.addend.map(|_| ADDEND)].into_iter().flatten();
    let mut ids: Vec<_> = [first, second].into_iter().chain(optional).chain([result]).zip(0..).collect();
    if attempt.stand_in_addend {
        ids.push((ADDEND, ids.len() - 1));
    }
    ids
}

fn dense_strides(dims: &[i64], channels_last: bool) -> Vec<i64> {
    let mut order: Vec<_> = (0..dims.len()).collect();
    order[1..].rotate_left(channels_last.into());
    let (mut strides, mut stride) = (vec![0; dims.len()], 1);
    for axis in order.into_iter().rev() {
        strides[axis] = stride;
        stride *= dims[axis];
    }
    strides
}

/// The library wants two spatial dimensions or three, and tells the layout by the strides of even one-element ones.
fn normalised(convolution: &Convolution) -> Convolution {
    let mut convolution = convolution.clone();
    let Convolution { input, filter, output, padding_low, padding_high, strides, dilations, .. } = &mut convolution;
    let mut tensors = [input, filter, output];
    if strides.len() == 1 {
        for (values, unit) in [(padding_low, 0), (padding_high, 0), (strides, 1), (dilations, 1)] {
            values.insert(0, unit);
        }
        for StridedTensor { shape, strides, .. } in &mut tensors {
            strides.insert(2, strides[2] * shape.dims[2]);
            shape.dims.insert(2, 1);
        }
    }
    let has_layout = |tensor: &StridedTensor, channels_last| {
        let dense = dense_strides(&tensor.shape.dims, channels_last);
        (0..dense.len()).all(|axis| tensor.shape.dims[axis] == 1 || tensor.strides[axis] == dense[axis])
    };
    if let Some(channels_last) =
        [true, false].into_iter().find(|&last| tensors.iter().all(|tensor| has_layout(tensor, last)))
    {
        tensors.into_iter().for_each(|tensor| tensor.strides = dense_strides(&tensor.shape.dims, channels_last));
    }
    convolution
}

/// The best engine, by the library's heuristics, that keeps xlac's numerical rules. Returns its plan and workspace size.
fn choose(
    library: &Cudnn,
    graph: &Descriptor,
    convolution: &Convolution,
    attempt: Attempt,
) -> Result<Option<(Descriptor, u64)>> {
    let mut refused = vec![
        CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
        CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
    ];
    if convolution.input.shape.element() == ElementType::F32 && !convolution.tf32 {
        // Transforms lose digits too, and spread one NaN over its whole tile.
        refused.extend([CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_FFT]);
    }
    for mode in [CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK] {
        let query = [
            (CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, One(graph)),
            (CUDNN_ATTR_ENGINEHEUR_MODE, Choice(CUDNN_TYPE_HEUR_MODE, mode as u32)),
        ];
        let candidates = Descriptor::new(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, &query).and_then(|found| {
            found.descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, MAX_CANDIDATES)
        });
        for candidate in candidates.unwrap_or_default() {
            let Some(engine) =
                candidate.descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)?.pop()
            else {
                continue;
            };
            let numerics = engine.choices(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE)?;
            let behaviour = engine.choices(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE)?;
            let compiles = behaviour.contains(&(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION as u32));
            if refused.iter().any(|&note| numerics.contains(&(note as u32))) || (compiles && !attempt.may_compile) {
                continue;
            }
            // The heuristics also name engines that turn out not to support the problem.
            let attributes = [
                (CUDNN_ATTR_EXECUTION_PLAN_HANDLE, Library(library)),
                (CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, One(&candidate)),
            ];
            let Ok(plan) = Descriptor::new(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &attributes) else { continue };
            let workspace = plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)? as u64;
            if workspace <= attempt.most_workspace {
                return Ok(Some((plan, workspace)));
            }
        }
    }
    Ok(None)
}

fn data_type(element: ElementType) -> Result<Value<'static>> {
    let known = match element {
        ElementType::I8 => CUDNN_DATA_INT8,
        ElementType::I32 => CUDNN_DATA_INT32,
        ElementType::BF16 => CUDNN_DATA_BFLOAT16,
        ElementType::F16 => CUDNN_DATA_HALF,
        ElementType::F32 => CUDNN_DATA_FLOAT,
        ElementType::F64 => CUDNN_DATA_DOUBLE,
        _ => return Err(error!(Unimplemented, "cuDNN has no {element}")),
    };
    Ok(Choice(CUDNN_TYPE_DATA_TYPE, known as u32))
}

fn tensor(id: i64, StridedTensor { slice, shape, strides }: &StridedTensor) -> Result<Descriptor> {
    let attributes = [
        (CUDNN_ATTR_TENSOR_UNIQUE_ID, Integer(id)),
        (CUDNN_ATTR_TENSOR_DATA_TYPE, data_type(shape.element())?),
        (CUDNN_ATTR_TENSOR_DIMENSIONS, Integers(&shape.dims)),
        (CUDNN_ATTR_TENSOR_STRIDES, Integers(strides)),
        (CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Integer(alignment(slice.offset) as i64)),
        (CUDNN_ATTR_TENSOR_IS_VIRTUAL, Boolean(id > ADDEND)),
    ];
    Descriptor::new(CUDNN_BACKEND_TENSOR_DESCRIPTOR, &attributes)
}

struct Builder<'a> {
    convolution: &'a Convolution,
    operations: Vec<Descriptor>,
}

impl Builder<'_> {
    fn graph(mut self, library: &Cudnn, attempt: Attempt) -> Result<Descriptor> {
        let Convolution { output, bias, addend, .. } = self.convolution;
        let mut epilogue = Vec::new();
        if let Some(slice) = addend.or(attempt.stand_in_addend.then_some(output.slice)) {
            let scale = if attempt.stand_in_addend { 0.0 } else { 1.0 };
            epilogue.push((
                CUDNN_POINTWISE_ADD,
                Some((tensor(ADDEND, &StridedTensor { slice, ..output.clone() })?, scale)),
            ));
        }
        if let &Some(slice) = bias {
            let mut dims = vec![1; output.shape.dims.len()];
            dims[1] = output.shape.dims[1];
            let strides = dense_strides(&dims, output.strides[1] == 1);
            let bias = StridedTensor { slice, shape: Shape::new(output.shape.element(), dims), strides };
            epilogue.push((CUDNN_POINTWISE_ADD, Some((tensor(BIAS, &bias)?, 1.0))));
        }
        match self.convolution.activation() {
            Activation::None => {}
            Activation::Relu => epilogue.push((CUDNN_POINTWISE_RELU_FWD, None)),
            Activation::Gelu => epilogue.push((CUDNN_POINTWISE_GELU_APPROX_TANH_FWD, None)),
        }

        let wide = StridedTensor {
            slice: Slice::default(),
            shape: Shape::new(self.compute_type(), output.shape.dims.clone()),
            ..output.clone()
        };
        let result_with =
            |left: usize| if left == 0 { tensor(OUTPUT, output) } else { tensor(ADDEND + left as i64, &wide) };
        let mut value = result_with(epilogue.len())?;
        self.convolve(&value)?;
        for (index, (mode, operand)) in epilogue.iter().enumerate() {
            let result = result_with(epilogue.len() - index - 1)?;
            self.pointwise(*mode, &value, operand.as_ref(), &result)?;
            value = result;
        }
        let attributes = [
            (CUDNN_ATTR_OPERATIONGRAPH_OPS, Many(&self.operations)),
            (CUDNN_ATTR_OPERATIONGRAPH_HANDLE, Library(library)),
        ];
        Descriptor::new(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, &attributes)
    }

    fn compute_type(&self) -> ElementType {
        match self.convolution.input.shape.element() {
            ElementType::F64 => ElementType::F64,
            ElementType::I8 => ElementType::I32,
            _ => ElementType::F32,
        }
    }

    fn scalar(&self, value: f32) -> Value<'static> {
        if self.compute_type() == ElementType::F64 { Double(value.into()) } else { Float(value) }
    }

    /// The library tells the number of groups from the features of the input and the filter.
    fn convolve(&mut self, output: &Descriptor) -> Result<()> {
        let convolution = self.convolution;
        let window = [
            (CUDNN_ATTR_CONVOLUTION_COMP_TYPE, data_type(self.compute_type())?),
            (CUDNN_ATTR_CONVOLUTION_CONV_MODE, Choice(CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION as u32)),
            (CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Integer(convolution.strides.len() as i64)),
            (CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Integers(&convolution.padding_low)),
            (CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Integers(&convolution.padding_high)),
            (CUDNN_ATTR_CONVOLUTION_DILATIONS, Integers(&convolution.dilations)),
            (CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, Integers(&convolution.strides)),
        ];
        let window = Descriptor::new(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, &window)?;
        #[rustfmt::skip]
        let (kind, names) = match convolution.kind() {
            ConvolutionKind::Forward => (CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, [
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
            ]),
            ConvolutionKind::BackwardData => (CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
            ]),
            ConvolutionKind::BackwardFilter => (CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
            ]),
        };
        let (input, filter) = (tensor(INPUT, &convolution.input)?, tensor(FILTER, &convolution.filter)?);
        let values = [One(&input), One(&filter), One(output), One(&window), self.scalar(1.0), self.scalar(0.0)];
        self.operations.push(Descriptor::new(kind, &names.into_iter().zip(values).collect::<Vec<_>>())?);
        Ok(())
    }

    fn pointwise(
        &mut self,
        mode: cudnnPointwiseMode_t,
        value: &Descriptor,
        scaled: Option<&(Descriptor, f32)>,
        result: &Descriptor,
    ) -> Result<()> {
        let mut function = vec![
            (CUDNN_ATTR_POINTWISE_MODE, Choice(CUDNN_TYPE_POINTWISE_MODE, mode as u32)),
            (CUDNN_ATTR_POINTWISE_MATH_PREC, data_type(self.compute_type())?),
        ];
        if mode == CUDNN_POINTWISE_RELU_FWD {
            function.push((
                CUDNN_ATTR_POINTWISE_NAN_PROPAGATION,
                Choice(CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN as u32),
            ));
        }
        let function = Descriptor::new(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, &function)?;
        let mut attributes = vec![
            (CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, One(&function)),
            (CUDNN_ATTR_OPERATION_POINTWISE_XDESC, One(value)),
            (CUDNN_ATTR_OPERATION_POINTWISE_YDESC, One(result)),
            (CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, self.scalar(1.0)),
        ];
        if let Some((operand, scale)) = scaled {
            attributes.push((CUDNN_ATTR_OPERATION_POINTWISE_BDESC, One(operand)));
            attributes.push((CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, self.scalar(*scale)));
        }
        self.operations.push(Descriptor::new(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, &attributes)?);
        Ok(())
    }
}
