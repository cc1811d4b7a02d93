//! Operations that move elements.

use super::{Buffer, Buffers, elements, for_each_point, offsets, offsets_across, tabulate};
use crate::graph::{Scatter, SortOrder, Transfer};
use crate::index::{IndexMap, Variable};
use crate::scalar::ScalarFn;
use crate::{DType, Literal, TensorType};

/// The position in a tensor of `extents` that `map` gives to a point of its domain, if the guard holds there.
fn locate(map: &IndexMap, symbols: &[Literal], extents: &[i64], position: i64, point: &[i64]) -> Option<i64> {
    let value_of = |variable| match variable {
        Variable::Axis { id, .. } => point[id as usize],
        Variable::Symbol { id, min, max } => {
            symbols[id as usize].get(position).to_int().clamp(min.into(), max.into()) as i64
        }
    };
    map.guard.evaluate(&value_of).then(|| {
        map.coords.iter().zip(extents).fold(0, |outer, (expr, &extent)| {
            let coordinate = expr.evaluate(&value_of);
            assert!((0..extent).contains(&coordinate), "{map} leaves {extents:?} at {point:?}");
            outer * extent + coordinate
        })
    })
}

pub fn view(map: &IndexMap, x: &[Literal], ty: &TensorType) -> Literal {
    tabulate(ty, |position, point| match locate(map, &x[1..], &x[0].ty.dims, position, point) {
        Some(source) => x[0].get(source),
        None => x[x.len() - 1].get(position),
    })
}

pub fn transfer(transfer: Transfer, x: &[Literal], ty: &TensorType) -> Literal {
    let slice = |bytes: usize| {
        let number = x[1].get(0).to_int().clamp(0, (x[0].data.len() / bytes - 1) as i128) as usize;
        number * bytes..(number + 1) * bytes
    };
    let data = match transfer {
        Transfer::ToHost | Transfer::ToDevice | Transfer::InHost => x[0].data.clone(),
        Transfer::ReadSlice if x.get(2).is_some_and(|wanted| !wanted.get(0).is_true()) => {
            vec![0; ty.bytes() as usize].into()
        }
        Transfer::ReadSlice => x[0].data.slice(slice(ty.bytes() as usize)),
        Transfer::WriteSlice => {
            let mut whole = x[0].data.to_vec();
            whole[slice(x[2].data.len())].copy_from_slice(&x[2].data);
            whole.into()
        }
    };
    Literal { ty: ty.clone(), data }
}

pub fn concatenate(dim: usize, parts: &[Literal], ty: &TensorType) -> Literal {
    let rows = ty.dims[..dim].iter().product::<i64>() as usize;
    let mut data = Vec::with_capacity(ty.bytes() as usize);
    for row in 0..rows {
        for part in parts {
            let length = part.data.len() / rows;
            data.extend_from_slice(&part.data[row * length..][..length]);
        }
    }
    Literal { ty: ty.clone(), data: data.into() }
}

/// Updates land in row-major order. Those that add or multiply floats do so in f64, and are rounded once.
pub fn scatter(scatter: &Scatter, x: &[Literal], types: &[TensorType]) -> Vec<Literal> {
    let dtype = types[0].dtype;
    let op = scatter.combiner.as_deref().and_then(ScalarFn::as_arithmetic);
    if let Some(op) = op.filter(|_| dtype.is_float() && dtype != DType::F64) {
        let convert =
            |x: &Literal, dtype| Literal::from_scalars(x.ty.with_dtype(dtype), x.iter().map(|x| x.convert(dtype)));
        let wide = Scatter { combiner: Some(ScalarFn::binary(op, DType::F64).into()), ..scatter.clone() };
        let x = [&[convert(&x[0], DType::F64), convert(&x[1], DType::F64)], &x[2..]].concat();
        return vec![convert(&self::scatter(&wide, &x, &[x[0].ty.clone()])[0], dtype)];
    }
    let (destinations, rest) = x.split_at(types.len());
    let (updates, rest) = rest.split_at(types.len());
    let (mask, symbols) = (&rest[0], &rest[1..]);
    let copy = |destination: &Literal| Buffer { ty: destination.ty.clone(), data: destination.data.to_vec() };
    let mut results = Buffers(destinations.iter().map(copy).collect());
    for_each_point(&mask.ty.dims, |position, point| {
        let wanted = mask.get(position).is_true();
        let Some(place) = wanted.then(|| locate(&scatter.map, symbols, &types[0].dims, position, point)).flatten()
        else {
            return;
        };
        let new = elements(updates, position);
        match &scatter.combiner {
            Some(combiner) => {
                let arguments: Vec<_> = results.0.iter_mut().map(|old| old.get(place)).chain(new).collect();
                results.set(place, &combiner.eval(&arguments));
            }
            None => results.set(place, &new),
        }
    });
    results.finish()
}

pub fn sort(dim: usize, order: &SortOrder, x: &[Literal], types: &[TensorType]) -> Vec<Literal> {
    let goes_first = |left: i64, right: i64| match order {
        SortOrder::Key => x[0].get(left).bits() < x[0].get(right).bits(),
        SortOrder::Comparator(less) => {
            let arguments: Vec<_> = x.iter().flat_map(|operand| [operand.get(left), operand.get(right)]).collect();
            less.eval(&arguments)[0].is_true()
        }
    };
    let (from, to) = (&x[0].ty.dims, &types[0].dims);
    let (row, kept) = (offsets(from, &[dim]), offsets(to, &[dim]));
    let mut results = Buffers::zeros(types);
    for (source, destination) in offsets_across(from, &[dim]).into_iter().zip(offsets_across(to, &[dim])) {
        let positions: Vec<_> = row.iter().map(|offset| source + offset).collect();
        for (position, offset) in merge_sort(&positions, &goes_first).into_iter().zip(&kept) {
            results.set(destination + offset, &elements(x, position));
        }
    }
    results.finish()
}

/// The standard library's sorts may panic on an inconsistent order, which a program is free to give.
fn merge_sort(items: &[i64], goes_first: &dyn Fn(i64, i64) -> bool) -> Vec<i64> {
    if items.len() < 2 {
        return items.to_vec();
    }
    let (left, right) = items.split_at(items.len() / 2);
    let mut right = merge_sort(right, goes_first).into_iter().peekable();
    let mut merged = Vec::with_capacity(items.len());
    for item in merge_sort(left, goes_first) {
        merged.extend(std::iter::from_fn(|| right.next_if(|&other| goes_first(other, item))));
        merged.push(item);
    }
    merged.extend(right);
    merged
}
