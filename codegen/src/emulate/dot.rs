//! A CPU's products of narrow elements that are packed into words.

use xlac_ir::DType;
use xlac_ir::lir::Address;
use xlac_ir::lir::amx::{TileProduct, Words};
use xlac_ir::scalar::Scalar;

use super::memory::{Access, Cell};
use super::thread::{Surroundings, Thread};

/// `sum`, plus the products of the elements of `x` and `y`.
pub fn dot([dtype, partner]: [DType; 2], [x, y, sum]: [Cell; 3]) -> Cell {
    let pair = |at| [Scalar::from_bits(dtype, x.bits >> at), Scalar::from_bits(partner, y.bits >> at)];
    let pairs = (0..32).step_by(dtype.bits() as usize).map(pair);
    let bits = if dtype.is_float() {
        let flush = |value: f32| if value.is_subnormal() { 0.0 } else { value };
        let products = pairs.map(|pair| pair.map(|element| flush(element.to_f64() as f32)));
        products.fold(f32::from_bits(sum.bits as u32), |sum, [x, y]| flush(x.mul_add(y, sum))).to_bits()
    } else {
        pairs.fold(sum.bits as u32, |sum, [x, y]| sum.wrapping_add((x.to_int() * y.to_int()) as u32))
    };
    Cell { bits: bits.into(), poison: x.poison | y.poison | sum.poison }
}

impl Thread {
    pub fn tile_product(&self, around: &mut Surroundings, product: &TileProduct) -> Result<(), String> {
        let &TileProduct { dtype, size: [rows, columns], steps, left, right, result, accumulate } = product;
        let accumulates = self.control(around.code, accumulate, 0)? != 0;
        let mut word = |matrix: Words, row: i64, column: i64, new: Option<Cell>| {
            let (address, at) = (Address::new(matrix.memory, matrix.offset), (row * matrix.pitch + column) as usize);
            let access = if new.is_some() { Access::Write } else { Access::Read };
            self.access(around, &address, DType::U32, at, Some(access), |old| new.unwrap_or(old))
        };
        for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
            let mut sum = if accumulates { word(result, row, column, None)? } else { Cell::new(0) };
            for step in 0..steps {
                sum = dot([dtype; 2], [word(left, row, step, None)?, word(right, step, column, None)?, sum]);
            }
            word(result, row, column, Some(sum))?;
        }
        Ok(())
    }
}
