//! Adds the members' terms, in the members' order.

use half::{bf16, f16};

use crate::format::ElementType;

/// This many accumulators fit in the L1 cache.
const BLOCK: usize = 1024;

/// # Safety
/// `to` and each of `terms`, of which there is at least one, are aligned arrays of `bytes`. `to` overlaps none of them.
pub unsafe fn sum(element: ElementType, to: usize, terms: &[usize], bytes: usize) {
    // SAFETY: passed on from the caller, with the element's own type or one that adds alike.
    unsafe {
        match element {
            ElementType::I32 | ElementType::U32 => sum_as(to, terms, bytes, |x: u32| x, u32::wrapping_add, |x| x),
            ElementType::I64 | ElementType::U64 => sum_as(to, terms, bytes, |x: u64| x, u64::wrapping_add, |x| x),
            ElementType::BF16 => sum_as(to, terms, bytes, bf16::to_f32, |a, b| a + b, bf16::from_f32),
            ElementType::F16 => sum_as(to, terms, bytes, f16::to_f32, |a, b| a + b, f16::from_f32),
            ElementType::F32 => sum_as(to, terms, bytes, |x: f32| x, |a, b| a + b, |x| x),
            ElementType::F64 => sum_as(to, terms, bytes, |x: f64| x, |a, b| a + b, |x| x),
            _ => unreachable!("a valid plan sums no {element}"),
        }
    }
}

/// # Safety
/// As for [`sum`].
unsafe fn sum_as<T: Copy, Sum: Copy + Default>(
    to: usize,
    terms: &[usize],
    bytes: usize,
    widen: impl Fn(T) -> Sum,
    add: impl Fn(Sum, Sum) -> Sum,
    narrow: impl Fn(Sum) -> T,
) {
    let (count, mut sums) = (bytes / size_of::<T>(), [Sum::default(); BLOCK]);
    for start in (0..count).step_by(BLOCK) {
        let length = BLOCK.min(count - start);
        // SAFETY: the block lies within each array.
        let block = |term: usize| unsafe { std::slice::from_raw_parts((term as *const T).add(start), length) };
        // Starting from the first term rather than from zero keeps a negative zero.
        sums.iter_mut().zip(block(terms[0])).for_each(|(sum, &element)| *sum = widen(element));
        for &term in &terms[1..] {
            sums.iter_mut().zip(block(term)).for_each(|(sum, &element)| *sum = add(*sum, widen(element)));
        }
        // SAFETY: as above, and nothing else refers to the result.
        let result = unsafe { std::slice::from_raw_parts_mut((to as *mut T).add(start), length) };
        result.iter_mut().zip(&sums).for_each(|(element, &sum)| *element = narrow(sum));
    }
}
