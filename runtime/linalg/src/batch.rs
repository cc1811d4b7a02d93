//! The arrays of one call. A routine allocates its workspace once, and then loops over the batch.

use std::ops::Range;

use faer::{MatMut, MatRef};

use crate::Array;

/// Its accessors trust the routine to name each array's type, and to hold one view of a result at a time.
pub struct Batch<'a> {
    arrays: &'a [Array],
    items: Range<usize>,
}

impl<'a> Batch<'a> {
    /// # Safety
    /// As for [`run`](crate::run).
    pub unsafe fn new(arrays: &'a [Array], items: Range<usize>) -> Self {
        Self { arrays, items }
    }

    pub fn items(&self) -> Range<usize> {
        self.items.clone()
    }

    pub fn has(&self, array: usize) -> bool {
        array < self.arrays.len()
    }

    pub fn size(&self, array: usize) -> (usize, usize) {
        (self.arrays[array].rows, self.arrays[array].columns)
    }

    fn elements<T>(&self, array: usize, item: usize) -> *mut [T] {
        let Array { address, rows, columns } = self.arrays[array];
        let count = rows * columns;
        let start = if count == 0 { std::ptr::dangling_mut() } else { (address as *mut T).wrapping_add(item * count) };
        std::ptr::slice_from_raw_parts_mut(start, count)
    }

    pub fn slice<T>(&self, array: usize, item: usize) -> &'a [T] {
        // SAFETY: the contract of `new`.
        unsafe { &*self.elements(array, item) }
    }

    pub fn slice_mut<T>(&self, array: usize, item: usize) -> &'a mut [T] {
        // SAFETY: the contract of `new`.
        unsafe { &mut *self.elements(array, item) }
    }

    pub fn matrix<T>(&self, array: usize, item: usize) -> MatRef<'a, T> {
        let (rows, columns) = self.size(array);
        MatRef::from_row_major_slice(self.slice(array, item), rows, columns)
    }

    pub fn matrix_mut<T>(&self, array: usize, item: usize) -> MatMut<'a, T> {
        let (rows, columns) = self.size(array);
        MatMut::from_row_major_slice_mut(self.slice_mut(array, item), rows, columns)
    }
}
