//! Ops whose positions are data. An index is clamped or dropped at the actual size, not at the capacity.

use super::build::ints;
use super::dim::{Dim, Padded, capacities};
use super::size::Size;
use super::{Padder, Result};
use crate::module::{Attr, Attributes, DimensionNumbers, GATHER, SCATTER, Scalar, ValueId, other_dimensions};
use crate::specialize::NewOp;

/// The dimension numbers of a gather or a scatter. The *domain* is a gather's result or a scatter's updates.
struct Numbers {
    /// Pairs of an axis of the operand and the axis of the domain that runs along its window.
    windows: Vec<(usize, usize)>,
    /// The other axes of the domain, each with its axis of the indices.
    batch: Vec<(usize, usize)>,
    /// Pairs of an axis of the operand and one of the indices.
    batching: Vec<(usize, usize)>,
    /// The axis of the operand that each entry of an index vector starts.
    started: Vec<usize>,
    index_vector: usize,
}

impl Numbers {
    fn new(numbers: DimensionNumbers, operand: &Padded, indices: &Padded) -> Self {
        let DimensionNumbers { window, collapsed, operand_batching, index_batching, started, index_vector } = numbers;
        let spanned = other_dimensions(operand.dims.len(), &[collapsed, operand_batching.clone()].concat());
        let of_indices = other_dimensions(indices.dims.len(), &[index_vector]);
        Self {
            batch: other_dimensions(window.len() + of_indices.len(), &window).into_iter().zip(of_indices).collect(),
            windows: spanned.into_iter().zip(window).collect(),
            batching: operand_batching.into_iter().zip(index_batching).collect(),
            started,
            index_vector,
        }
    }
}

impl Padder<'_, '_> {
    /// A static `dynamic_slice`.
    pub fn window(&mut self, value: ValueId, starts: &[ValueId], shape: &[i64]) -> Result<ValueId> {
        let (operands, element) = ([&[value], starts].concat(), self.tensor(value)?.element);
        self.build(
            "dynamic_slice",
            &operands,
            (shape, Some(element)),
            [("slice_sizes", Attr::from_ints(shape.to_vec()))],
        )
    }

    pub fn dynamic_update_slice(&mut self, draft: NewOp, x: Vec<Padded>) -> Result<Padded> {
        let (mut target, mut update) = (x[0].clone(), x[1].clone());
        let (mut starts, mut written) = (Vec::new(), Vec::new());
        for axis in 0..target.dims.len() {
            let (size, count) = (target.size(axis), update.size(axis));
            if size == count {
                update = self.relayout(&update, axis, &target.dims[axis])?;
                starts.push(self.integer(0)?);
                continue;
            }
            self.require(count.at_most(&size), "cannot put {0} elements into {1}", &[count.clone(), size.clone()])?;
            target = self.compact(&target, axis)?;
            let (room, start) = (target.dims[axis].capacity(), self.clamped(x[2 + axis].id, &(&size - &count))?);
            let dim = Dim::with_capacity(count.clone(), update.dims[axis].capacity().min(room));
            update = self.relayout(&update, axis, &dim)?;
            if dim.is_static() {
                starts.push(self.value_of(&start)?);
                continue;
            }
            // The padded update may not fit at its start. Its window then starts earlier, and it moves within that.
            let first = start.minimum(&(room - dim.capacity()).into());
            let (place, shift) = (self.iota(dim.capacity())?, &start - &first);
            let index = self.with_size("subtract", place, &shift)?;
            if shift.as_constant() != Some(0) {
                update.id = self.take(update.id, axis, index)?;
            }
            written.push((axis, self.is_below(index, &count)?));
            starts.push(self.value_of(&first)?);
        }
        if !written.is_empty() {
            let old = self.window(target.id, &starts, &update.shape())?;
            for (axis, is_written) in written {
                let is_written = self.broadcast(is_written, &update.shape(), &[axis])?;
                update.id = self.select(is_written, update.id, old)?;
            }
        }
        let (dims, starts) = (target.dims.clone(), starts.into_iter().map(|start| self.padded(start)));
        let operands = Vec::from_iter([target, update].into_iter().chain(starts));
        self.apply(draft, &operands, dims)
    }

    /// Each entry of the index vectors, as a tensor that has the indices' other axes.
    fn entries(&mut self, numbers: &Numbers, indices: &Padded) -> Result<Vec<ValueId>> {
        if numbers.index_vector == indices.dims.len() {
            return Ok(vec![indices.id]);
        }
        let indices = self.conform_along(indices, numbers.index_vector, &Dim::fixed(numbers.started.len() as i64))?;
        let shape = Vec::from_iter(numbers.batch.iter().map(|&(_, axis)| indices.dims[axis].capacity()));
        let mut entry = |entry: usize| {
            let one = self.slice_static(indices.id, numbers.index_vector, [entry as i64, 1, 1])?;
            self.reshape_static(one, &shape)
        };
        (0..numbers.started.len()).map(&mut entry).collect()
    }

    /// Joins `entries` as index vectors along `axis`.
    fn index_vectors(&mut self, entries: &[ValueId], axis: usize) -> Result<Padded> {
        let mut shape = self.tensor(entries[0])?.shape;
        shape.insert(axis, 1);
        let columns = entries.iter().map(|&entry| self.reshape_static(entry, &shape)).collect::<Result<Vec<_>>>()?;
        let id = self.concatenate_static(&columns, axis)?;
        Ok(self.padded(id))
    }

    pub fn gather(&mut self, mut draft: NewOp, mut x: Vec<Padded>) -> Result<Padded> {
        let numbers = Numbers::new(DimensionNumbers::read(self.op, GATHER)?, &x[0], &x[1]);
        let sizes = match x.get(2) {
            Some(sizes) => self.sizes(sizes)?,
            None => self.op.ints("slice_sizes")?.into_iter().map(Size::from).collect(),
        };
        for &(own, paired) in &numbers.batching {
            self.unify(&mut x, &[(0, own), (1, paired)])?;
        }
        let (mut operand, mut indices) = (x[0].clone(), x[1].clone());
        let mut dims = vec![Dim::fixed(0); numbers.windows.len() + numbers.batch.len()];
        numbers.batch.iter().for_each(|&(axis, own)| dims[axis] = indices.dims[own].clone());
        let (mut slice, mut last_starts) = (Vec::new(), Vec::new());
        for (axis, count) in sizes.into_iter().enumerate() {
            let (size, along) = (operand.size(axis), numbers.windows.iter().find(|window| window.0 == axis));
            let mut dim = operand.dims[axis].clone();
            if numbers.batching.iter().any(|pair| pair.0 == axis) {
                dim = Dim::fixed(dim.capacity().min(1));
            } else if count != size {
                self.require(
                    count.at_most(&size),
                    "cannot take {0} elements out of {1}",
                    &[count.clone(), size.clone()],
                )?;
                dim = self.dim(count.clone())?;
                let last_start = if numbers.started.contains(&axis) { (&size - &count).greatest() } else { 0 };
                let capacity = operand.dims[axis].capacity().max(last_start + dim.capacity());
                operand = self.relayout(&operand, axis, &Dim::with_capacity(size.clone(), capacity))?;
            }
            slice.push(dim.capacity());
            last_starts.push(&size - &count);
            along.inspect(|&&(_, along)| dims[along] = dim);
        }
        let clamps_itself =
            |&axis: &usize| last_starts[axis].as_constant() == Some(operand.dims[axis].capacity() - slice[axis]);
        if !numbers.started.iter().all(clamps_itself) {
            let entries = self.entries(&numbers, &indices)?.into_iter().zip(&numbers.started);
            let entries = entries.map(|(entry, &axis)| self.clamp_index(entry, &last_starts[axis]));
            let entries = entries.collect::<Result<Vec<_>>>()?;
            indices = self.index_vectors(&entries, numbers.index_vector)?;
        }
        draft.name = "stablehlo.gather".into();
        let draft = draft.with("slice_sizes", Attr::from_ints(slice)).with("indices_are_sorted", Attr::Bool(false));
        self.apply(draft, &[operand, indices], dims)
    }

    pub fn scatter(&mut self, mut draft: NewOp, mut x: Vec<Padded>) -> Result<Vec<Padded>> {
        let count = x.len() / 2;
        let (targets, updates) = (0..count, count + 1..x.len());
        let numbers = Numbers::new(DimensionNumbers::read(self.op, SCATTER)?, &x[0], &x[count]);
        let (rank, domain_rank) = (x[0].dims.len(), x[count + 1].dims.len());
        let along =
            |tensors: &std::ops::Range<usize>, axis| Vec::from_iter(tensors.clone().map(|tensor| (tensor, axis)));
        for &(axis, own) in &numbers.batch {
            let paired = numbers.batching.iter().filter(|pair| pair.1 == own).flat_map(|pair| along(&targets, pair.0));
            let places = Vec::from_iter(paired.chain(along(&updates, axis)).chain([(count, own)]));
            self.unify(&mut x, &places)?;
        }
        // The extent of the window along each axis of the operand, and whether some window has padding of its own.
        let (mut extents, mut is_ragged) = (vec![Size::from(1); rank], false);
        for axis in other_dimensions(rank, &Vec::from_iter(numbers.batching.iter().map(|pair| pair.0))) {
            let mut places = along(&targets, axis);
            if let Some(&(_, window)) = numbers.windows.iter().find(|window| window.0 == axis) {
                let (dim, size) = (self.unify(&mut x, &along(&updates, window))?, x[0].size(axis));
                extents[axis] = dim.size();
                if dim.size() == size {
                    places.extend(along(&updates, window));
                    self.unify(&mut x, &places)?;
                    continue;
                }
                self.require(dim.size().at_most(&size), "cannot put {0} elements into {1}", &[dim.size(), size])?;
                is_ragged |= !dim.is_static();
                for update in updates.clone() {
                    x[update] = self.compact(&x[update], window)?;
                }
            }
            x[0] = self.compact(&x[0], axis)?;
            let dim = x[0].dims[axis].clone();
            for target in targets.clone() {
                x[target] = self.conform_along(&x[target], axis, &dim)?;
            }
        }

        // An update is dropped, by an index of -1, if it is padding or its window is not inside the actual sizes.
        let domain = x[count + 1].dims.clone();
        let batch_dims = Vec::from_iter(numbers.batch.iter().map(|&(axis, _)| domain[axis].clone()));
        let is_own = |&place: &usize| numbers.batching.iter().all(|pair| pair.1 != numbers.batch[place].1);
        let mut valid = self.validity(&batch_dims, &Vec::from_iter((0..batch_dims.len()).filter(is_own)))?;
        let mut entries = Vec::new();
        for (entry, &axis) in self.entries(&numbers, &x[count])?.into_iter().zip(&numbers.started) {
            entries.push(self.convert(entry, Scalar::I64)?);
            if !x[0].dims[axis].is_static() || is_ragged {
                let inside = self.is_below(entries[entries.len() - 1], &(&(&x[0].size(axis) - &extents[axis]) + 1))?;
                valid = self.and(valid, inside)?;
            }
        }
        let mut index_vector = numbers.index_vector;
        if is_ragged || entries.is_empty() && valid.is_some() {
            // Each element of the updates gets an index of its own.
            if rank == 0 {
                return Err(self.refusal("the updates of a scalar"));
            }
            (entries, valid) = self.pointwise(&numbers, &domain, rank, &entries, valid)?;
            index_vector = domain_rank;
            let all = [("inserted_window_dims", ints(0..rank)), ("scatter_dims_to_operand_dims", ints(0..rank))];
            let fields = all.into_iter().chain([("index_vector_dim", Attr::Int(domain_rank as i64))]);
            draft.set("scatter_dimension_numbers", Attr::from_fields(fields));
        }
        if let Some(valid) = valid {
            let outside = self.integer(-1)?;
            entries[0] = self.select(valid, entries[0], outside)?;
            x[count] = self.index_vectors(&entries, index_vector)?;
        }
        let dims = x[0].dims.clone();
        self.apply_all(draft.with("indices_are_sorted", Attr::Bool(false)), &x, dims)
    }

    /// The place in the operand of each element of the updates, and whether it is written.
    fn pointwise(
        &mut self,
        numbers: &Numbers,
        domain: &[Dim],
        rank: usize,
        entries: &[ValueId],
        valid: Option<ValueId>,
    ) -> Result<(Vec<ValueId>, Option<ValueId>)> {
        let (shape, batch) = (capacities(domain), Vec::from_iter(numbers.batch.iter().map(|pair| pair.0)));
        let zero = self.integer(0)?;
        let mut places = vec![self.broadcast(zero, &shape, &[])?; rank];
        for (&entry, &axis) in entries.iter().zip(&numbers.started) {
            places[axis] = self.broadcast(entry, &shape, &batch)?;
        }
        let batching = numbers.batching.iter().flat_map(|&(axis, paired)| {
            numbers.batch.iter().filter(move |pair| pair.1 == paired).map(move |pair| (axis, pair.0))
        });
        for (axis, along) in numbers.windows.iter().copied().chain(batching) {
            let offset = self.iota(shape[along])?;
            let offset = self.broadcast(offset, &shape, &[along])?;
            places[axis] = self.binary("add", places[axis], offset)?;
        }
        let mut written = self.validity(domain, &other_dimensions(domain.len(), &batch))?;
        if let Some(valid) = valid {
            let valid = self.broadcast(valid, &shape, &batch)?;
            written = self.and(written, valid)?;
        }
        Ok((places, written))
    }
}
