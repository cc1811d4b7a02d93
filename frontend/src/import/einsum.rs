//! The deprecated `einsum` and `unary_einsum`.

use xlac_ir::TensorType;
use xlac_ir::graph::{Dot, Value};
use xlac_ir::index::axes_of;
use xlac_ir::scalar::ScalarOp;

use super::Result;
use super::builder::Builder;
use super::types::Parts;
use crate::module::{Attributes, Op};

fn place(labels: &[char], label: char) -> Option<usize> {
    labels.iter().position(|&other| other == label)
}

impl Builder<'_> {
    pub fn einsum(&mut self, op: Op, x: &[Parts], result: &TensorType) -> Result<Vec<Value>> {
        let config = op.string("einsum_config")?.replace(' ', "");
        let malformed = || op.error(format!("`{config}` does not label its operands and result, letter by letter"));
        let (inputs, output) = config.split_once("->").ok_or_else(malformed)?;
        let inputs: Vec<Vec<char>> = inputs.split(',').map(|labels| labels.chars().collect()).collect();
        let output: Vec<_> = output.chars().collect();
        let shapes: Vec<_> = x.iter().map(|parts| self.graph.dims(parts[0])).collect();
        let (all_labels, all_extents) = (inputs.concat(), shapes.concat());
        let agrees = |labels: &[char], dims: &[i64]| {
            labels.iter().map(|&label| all_extents.get(place(&all_labels, label)?)).eq(dims.iter().map(Some))
        };
        let distinct = output.iter().enumerate().all(|(dim, &label)| place(&output, label) == Some(dim));
        let labelled = inputs.len() == x.len() && inputs.iter().zip(shapes).all(|(labels, dims)| agrees(labels, dims));
        if !(labelled && distinct && agrees(&output, &result.dims)) {
            return Err(malformed());
        } else if all_extents.contains(&0) {
            return Ok(self.zeros(&vec![result.clone(); x[0].len()]));
        }

        let needed = |other: usize| [&output[..], inputs.get(other).map_or(&[], Vec::as_slice)].concat();
        let (mut parts, mut labels) = self.keep_labels(&x[0], &inputs[0], &needed(1));
        if let Some(rhs) = x.get(1) {
            let (rhs, right) = self.keep_labels(rhs, &inputs[1], &needed(0));
            let shared = labels.iter().enumerate().filter_map(|(dim, &label)| Some((dim, place(&right, label)?)));
            let (batch, contracting) = shared.partition(|&(dim, _)| output.contains(&labels[dim]));
            let dot = Dot::new(batch, contracting, false);
            let left = dot.batch.iter().map(|pair| pair.0).chain(dot.free_dims(0, labels.len())).map(|dim| labels[dim]);
            labels = left.chain(dot.free_dims(1, right.len()).into_iter().map(|dim| right[dim])).collect();
            parts = self.contract(dot, &parts, &rhs, result.dtype);
        }
        let permutation: Vec<_> = output.iter().filter_map(|&label| place(&labels, label)).collect();
        Ok(self.each(&parts, |graph, part| graph.transpose(part, &permutation)))
    }

    /// Takes the diagonal of repeated labels, and sums over those that are not `needed`.
    fn keep_labels(&mut self, parts: &[Value], labels: &[char], needed: &[char]) -> (Vec<Value>, Vec<char>) {
        let firsts = (0..labels.len()).filter(|&dim| place(labels, labels[dim]) == Some(dim));
        let (mut distinct, dims): (Vec<_>, Vec<_>) =
            firsts.map(|dim| (labels[dim], self.graph.dims(parts[0])[dim])).unzip();
        let axes = axes_of(&dims);
        let coords: Vec<_> = labels.iter().filter_map(|&label| Some(axes[place(&distinct, label)?].clone())).collect();
        let summed: Vec<_> = (0..distinct.len()).filter(|&dim| !needed.contains(&distinct[dim])).collect();
        distinct.retain(|label| needed.contains(label));
        let kept = self.each(parts, |graph, part| {
            let diagonal = graph.view(part, coords.clone(), &dims);
            if summed.is_empty() { diagonal } else { graph.fold(ScalarOp::Add, diagonal, &summed) }
        });
        (kept, distinct)
    }
}
