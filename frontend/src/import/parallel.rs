//! Work that only some of the devices do.

use std::sync::Arc;

use xlac_ir::graph::{Collective, Op as GraphOp, Value};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, TensorType};
use xlac_passes::partition::collectives::{exchange, take_block};

use super::Result;
use super::builder::{Builder, flatten};
use super::mesh::sole_device;
use super::types::{Parts, part_types};
use crate::module::{Attr, Attributes, Function, Op};

/// The counts of replicas and of partitions, if `op` is the reference interpreter's `run_parallel`.
pub fn processes(op: Op) -> Option<(i64, i64)> {
    let replicas = op.attr("programs").filter(|_| op.name() == "interpreter.run_parallel")?.as_array()?;
    Some((replicas.len() as i64, replicas.first()?.as_array()?.len() as i64))
}

impl Builder<'_> {
    /// What `build` makes of `operands` on the devices where the i32 scalar `abstains` is 0. The others get zeros.
    fn unless(
        &mut self,
        op: Op,
        abstains: Value,
        operands: &[Parts],
        types: &[TensorType],
        build: impl FnOnce(&mut Builder, &[Parts]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let operand_types: Vec<_> = operands.iter().map(|parts| self.graph.types(parts)).collect();
        let declare = |inner: &mut Builder| -> Vec<Parts> {
            operand_types
                .iter()
                .map(|types| types.iter().map(|ty| inner.graph.parameter(ty.clone())).collect())
                .collect()
        };
        let acting = self.nested(op, |inner| {
            let parameters = declare(inner);
            build(inner, &parameters)
        })?;
        let idle = self.nested(op, |inner| {
            declare(inner);
            Ok(inner.zeros(types))
        })?;
        let operands = [vec![abstains], flatten(operands)].concat();
        Ok(self.graph.add(GraphOp::Case(vec![Arc::new(acting), Arc::new(idle)]), &operands, types.to_vec()).to_vec())
    }

    /// An op with effects, on whole arrays, happens once: on the partition that its sharding names, or else the first.
    /// That one tells the others its results.
    pub fn once(
        &mut self,
        op: Op,
        x: &[Parts],
        types: &[TensorType],
        build: impl FnOnce(&mut Builder, &[Parts]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        if !self.is_partitioned() || self.context.manual_axes.is_some() {
            return build(self, x);
        }
        let whole = x.iter().map(|parts| parts.iter().map(|&part| self.keep_whole(op, part)).collect());
        let whole = whole.collect::<Result<Vec<Parts>>>()?;
        let partition = self.process_id("partition_id");
        let (partition, chosen) = (self.graph.convert(partition, DType::I32), sole_device(op, self.grid().partitions));
        let chosen_number = self.int_like(chosen.into(), partition);
        let abstains = self.graph.map(ScalarOp::Sub, &[partition, chosen_number]);
        let results = self.unless(op, abstains, &whole, types, build)?;
        let tell = |result| {
            let result = self.keep_whole(op, result)?;
            let told = self.move_blocks(result, Some(vec![chosen; self.grid().partitions as usize]));
            self.keep_whole(op, told)
        };
        results.into_iter().map(tell).collect()
    }

    /// The reference interpreter's `run_parallel`: each device runs its own function on its own operands, and then all
    /// have the results of all.
    pub fn run_parallel(&mut self, op: Op, x: &[Parts]) -> Result<Vec<Value>> {
        let grid = self.grid();
        let names = op.array("programs")?.iter().filter_map(Attr::as_array).flatten().filter_map(Attr::as_str);
        let function =
            |name| op.module.function(name).ok_or_else(|| op.error(format!("there is no function named `{name}`")));
        let functions = names.map(function).collect::<Result<Vec<_>>>()?;
        if processes(op) != Some((grid.replicas.into(), grid.partitions.into()))
            || functions.len() != grid.devices() as usize
        {
            return Err(op.error("all of a module's runs must have as many replicas, each with as many partitions"));
        }
        let mut rest = x;
        let take = |function: &Function| rest.split_off(..function.body().arguments().len());
        let inputs: Option<Vec<_>> = functions.iter().map(take).collect();
        let inputs = inputs.ok_or_else(|| op.error("it has too few operands for its programs"))?;

        let outside = self.context.manual_axes.replace(Vec::new());
        let outputs = self.run_each(op, &functions, &inputs);
        self.context.manual_axes = outside;
        let tell = |(device, parts): (u32, Vec<Value>)| {
            let from_it = Collective::Permute(vec![Some(device); functions.len()]);
            self.each(&parts, |graph, part| exchange(graph, from_it.clone(), part))
        };
        Ok((0..).zip(outputs?).flat_map(tell).collect())
    }

    /// For each device, the values that hold its results there. Devices with one function share one call of it.
    fn run_each(&mut self, op: Op, functions: &[Function], inputs: &[&[Parts]]) -> Result<Vec<Vec<Value>>> {
        let mut outputs: Vec<Vec<Value>> = Vec::new();
        for (device, &function) in functions.iter().enumerate() {
            let runs_it = |other: &usize| functions[*other].op.id == function.op.id;
            let callers: Vec<_> = (0..functions.len()).filter(runs_it).collect();
            if callers[0] < device {
                outputs.push(outputs[callers[0]].clone());
                continue;
            }
            let own = self.look_up((0..functions.len()).map(|other| callers.binary_search(&other).unwrap_or(0)));
            let arguments = self.pick(op, own, &Vec::from_iter(callers.iter().map(|&caller| inputs[caller])))?;
            let types =
                function.body().results().map(|result| part_types(op, result.ty())).collect::<Result<Vec<_>>>()?;
            let abstains = self.look_up((0..functions.len()).map(|other| usize::from(!runs_it(&other))));
            outputs
                .push(self.unless(op, abstains, &arguments, &types.concat(), |inner, x| inner.call(op, function, x))?);
        }
        Ok(outputs)
    }

    /// The one of `choices` that the i32 scalar `index` names.
    fn pick(&mut self, op: Op, index: Value, choices: &[&[Parts]]) -> Result<Vec<Parts>> {
        let types = |choice: &[Parts]| Vec::from_iter(choice.iter().map(|parts| self.graph.types(parts)));
        if choices.iter().any(|choice| types(choice) != types(choices[0])) {
            return Err(op.error("one function is given operands of different types"));
        }
        let mut pick = |slot: usize, part: usize| {
            let dims = self.graph.dims(choices[0][slot][part]).to_vec();
            let stacked = self.stack(&Vec::from_iter(choices.iter().map(|choice| choice[slot][part])));
            let chosen = take_block(&mut self.graph, stacked, dims.len(), choices.len() as i64, index);
            self.graph.reshape(chosen, &dims)
        };
        Ok(choices[0]
            .iter()
            .enumerate()
            .map(|(slot, parts)| (0..parts.len()).map(|part| pick(slot, part)).collect())
            .collect())
    }
}
