//! Copies that finish later, and the instructions of matrix units.

use xlac_ir::DType;
use xlac_ir::lir::matrix::{Left, Matrix, Mma, PANEL, Tile, WARP_ROWS, WARPGROUP_WARPS};
use xlac_ir::lir::{Address, Memory, Reg, Var};
use xlac_ir::scalar::Scalar;

use super::bytecode::Code;
use super::memory::{Access, Cell};
use super::thread::{InFlight, Surroundings, Thread};

const WORD: usize = 4;

fn shared_array(memory: Memory) -> Result<usize, String> {
    if let Memory::Shared(array) = memory { Ok(array as usize) } else { Err("a tile is not in shared memory".into()) }
}

impl Thread {
    /// Takes a step that needs no other thread.
    pub fn copy_step(&mut self, around: &mut Surroundings, step: &Matrix) -> Result<(), String> {
        match step {
            Matrix::Copy { from, to, dtype, bytes } => self.start_copy(around, from, to, *dtype, *bytes)?,
            Matrix::CommitCopies => self.batches.push(std::mem::take(&mut self.copies)),
            Matrix::AwaitCopies(unfinished) => {
                let finished = self.batches.len().saturating_sub(*unfinished as usize);
                for InFlight { array, at, word } in self.batches.drain(..finished).flatten() {
                    around.shared[array].region.write(at, WORD, word)?;
                    around.shared[array].record(at, WORD, Access::Write, self.now)?;
                }
            }
            Matrix::AwaitMma(_) | Matrix::AwaitEarlierMma => {
                let finished = self.tile_reads.len().saturating_sub((*step == Matrix::AwaitEarlierMma).into());
                for (array, at) in self.tile_reads.drain(..finished).flatten() {
                    around.shared[array].record(at, 2, Access::Read, self.now)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn start_copy(
        &mut self,
        around: &mut Surroundings,
        from: &Address,
        to: &Address,
        dtype: DType,
        bytes: i64,
    ) -> Result<(), String> {
        let (code, array) = (around.code, shared_array(to.memory)?);
        let Memory::Argument(source) = from.memory else { return Err("a copy is not from an argument".into()) };
        let first_word = |address: &Address| match self.control(code, address.offset, 0)? * dtype.bytes() {
            byte if byte % bytes == 0 => Ok(byte / WORD as i64),
            byte => Err(format!("a copy at byte {byte} is misaligned")),
        };
        let reads = from.mask.map_or(Ok(1), |mask| self.control(code, mask, 0))? != 0;
        let (from, to) = (first_word(from)?, first_word(to)?);
        let (source, shared) = (&around.memories.arguments[source as usize], &mut around.shared[array]);
        for number in 0..bytes / WORD as i64 {
            let word = if reads { source.read(source.locate(from + number, WORD)?, WORD) } else { Cell::new(0) };
            let at = shared.region.locate(to + number, WORD)?;
            shared.region.write(at, WORD, Cell::POISON)?;
            shared.record(at, WORD, Access::Write, self.now)?;
            self.copies.push(InFlight { array, at, word });
        }
        Ok(())
    }
}

/// The row and column of element `number` of a thread's pairs.
fn place(thread: usize, number: usize) -> (usize, usize) {
    (thread / 4 + number / 2 % 2 * 8, thread % 4 * 2 + number / 4 * 8 + number % 2)
}

/// The elements that the places of a row hold.
fn decode(dtype: DType, places: &[u32]) -> Vec<f32> {
    const TF32_DIGITS: u32 = !0x1fff;
    match dtype {
        DType::F32 => places.chunks(2).map(|pair| f32::from_bits((pair[1] << 16 | pair[0]) & TF32_DIGITS)).collect(),
        DType::BF16 => places.iter().map(|bits| f32::from_bits(bits << 16)).collect(),
        _ if dtype.bits() == 8 => {
            let bytes = places.iter().flat_map(|place| [place & 0xff, place >> 8]);
            bytes.map(|bits| Scalar::from_bits(dtype, bits.into()).convert(DType::F32).to_f64() as f32).collect()
        }
        _ => places.iter().map(|&bits| Scalar::from_bits(dtype, bits.into()).to_f64() as f32).collect(),
    }
}

/// The rows of a `count` by `depth` part of a tile, or of its transpose. Poison there is an error.
fn read_tile(
    warp: &mut [Thread],
    around: &mut Surroundings,
    (tile, dtype): (&Tile, DType),
    (count, depth): (i64, i64),
    element: impl Fn(i64, i64) -> (i64, i64),
) -> Result<Vec<Vec<f32>>, String> {
    let (array, offset) = (shared_array(tile.memory)?, warp[0].control(around.code, tile.offset, 0)?);
    if around.code.program.shared_layout().0[array] % 1024 != 0 || offset % PANEL != 0 {
        return Err(format!("a tile at element {offset} is misaligned"));
    }
    let shared = &mut around.shared[array];
    let mut read = |(row, column)| {
        let at = shared.region.locate(tile.position(offset, row, column), 2)?;
        shared.record(at, 2, Access::Read, warp[0].now)?;
        warp[0].tile_reads.last_mut().into_iter().for_each(|reads| reads.push((array, at)));
        match shared.region.read(at, 2) {
            cell if cell.poison => Err(format!("byte {at} of a tile is unwritten, or still being copied")),
            cell => Ok(cell.bits as u32),
        }
    };
    let mut places = |line| (0..depth).map(|step| read(element(line, step))).collect::<Result<Vec<_>, String>>();
    (0..count).map(|line| Ok(decode(dtype, &places(line)?))).collect()
}

pub fn multiply(warp: &mut [Thread], around: &mut Surroundings, mmas: &[Mma]) -> Result<(), String> {
    warp[0].tile_reads.push(Vec::new());
    mmas.iter().try_for_each(|mma| multiply_one(warp, around, mma))
}

fn multiply_one(warp: &mut [Thread], around: &mut Surroundings, mma: &Mma) -> Result<(), String> {
    let (code, depth, [dtype, other]) = (around.code, mma.k, mma.dtypes);
    if warp.len() != 32 || depth % WARP_ROWS != 0 {
        return Err(format!("an MMA with K = {depth} in a warp of {}", warp.len()));
    }
    let (first, size) = (i64::from(warp[0].now.warp) % WARPGROUP_WARPS * WARP_ROWS, (WARP_ROWS, depth));
    let left = match &mma.left {
        Left::Shared(tile) => read_tile(warp, around, (tile, dtype), size, |row, step| (first + row, step))?,
        Left::Transposed(tile) => read_tile(warp, around, (tile, dtype), size, |row, step| (step, first + row))?,
        Left::Pairs(pairs) => {
            let mut rows = vec![vec![u32::MAX; depth as usize]; WARP_ROWS as usize];
            for (lane, thread) in warp.iter().enumerate() {
                for number in 0..2 * pairs.len() {
                    let (row, column) = place(lane, number);
                    let word = thread.control(code, pairs[number / 2], 0)? as u32;
                    rows[row][column] = word >> (number % 2 * 16) & 0xffff;
                }
            }
            rows.iter().map(|places| decode(dtype, places)).collect()
        }
    };
    let element = |column, step| if mma.transposed { (column, step) } else { (step, column) };
    let right = read_tile(warp, around, (&mma.right, other), (2 * mma.accumulators.len() as i64, depth), element)?;
    for (lane, thread) in warp.iter_mut().enumerate() {
        for (number, &var) in mma.accumulators.iter().enumerate() {
            let ((row, column), cell) = (place(lane, number), &mut thread.cells[code.var_slot(var)]);
            let old = if mma.accumulate { *cell } else { Cell::new(0) };
            if dtype.is_integer() {
                let sum: i64 = left[row].iter().zip(&right[column]).map(|(&x, &y)| (x * y) as i64).sum();
                *cell = Cell { bits: (old.bits as i64 + sum) as u32 as u64, ..old };
                continue;
            }
            let mut sum = f32::from_bits(old.bits as u32);
            // An instruction takes 32 bytes of K, and rounds once.
            let at_once = 32 / dtype.bytes() as usize;
            for (xs, ys) in left[row].chunks(at_once).zip(right[column].chunks(at_once)) {
                sum = xs.iter().zip(ys).fold(f64::from(sum), |sum, (&x, &y)| sum + f64::from(x) * f64::from(y)) as f32;
            }
            *cell = Cell { bits: sum.to_bits().into(), ..old };
        }
    }
    Ok(())
}

pub fn multiply_registers(
    warp: &mut [Thread],
    code: &Code,
    dtype: DType,
    operands: [&[Reg]; 2],
    accumulators: &[Var; 4],
) -> Result<(), String> {
    if warp.len() != 32 {
        return Err(format!("an MMA in a warp of {}", warp.len()));
    }
    // The elements of each row of an operand, and whether any is poison.
    let [left, right] = operands.map(|pairs| {
        let halves = pairs.len() / 2;
        let row = |row: usize| {
            let word = |word: usize| warp[row % 8 * 4 + word % 4].cells[code.slot(pairs[word / 4 * halves + row / 8])];
            let places = (0..8).flat_map(|number| [0, 16].map(|shift| (word(number).bits >> shift & 0xffff) as u32));
            (decode(dtype, &Vec::from_iter(places)), (0..8).any(|number| word(number).poison))
        };
        Vec::from_iter((0..8 * halves).map(row))
    });
    for (lane, thread) in warp.iter_mut().enumerate() {
        for (number, &var) in accumulators.iter().enumerate() {
            let ((row, column), cell) = (place(lane, number), &mut thread.cells[code.var_slot(var)]);
            let products = left[row].0.iter().zip(&right[column].0).map(|(&x, &y)| f64::from(x) * f64::from(y));
            let sum = (f64::from(f32::from_bits(cell.bits as u32)) + products.sum::<f64>()) as f32;
            *cell = Cell { bits: sum.to_bits().into(), poison: cell.poison | left[row].1 | right[column].1 };
        }
    }
    Ok(())
}

pub fn accumulate(
    warp: &mut [Thread],
    code: &Code,
    dtype: DType,
    operands: &[[Reg; 4]; 2],
    accumulators: &[Var; 4],
) -> Result<(), String> {
    if warp.len() != 64 {
        return Err(format!("an MMA for 64 threads in a warp of {}", warp.len()));
    }
    for thread in 0..warp.len() {
        for (number, &var) in accumulators.iter().enumerate() {
            let (lines, mut total) = ([thread / 16 * 4 + number, thread % 16], warp[thread].cells[code.var_slot(var)]);
            for depth in 0..16 {
                let [x, y] =
                    [0, 1].map(|side| warp[depth / 4 * 16 + lines[side]].cells[code.slot(operands[side][depth % 4])]);
                let product: f64 = [x, y].iter().map(|cell| Scalar::from_bits(dtype, cell.bits).to_f64()).product();
                let sum = f32::from_bits(total.bits as u32) + product as f32;
                total = Cell { bits: sum.to_bits().into(), poison: total.poison | x.poison | y.poison };
            }
            warp[thread].cells[code.var_slot(var)] = total;
        }
    }
    Ok(())
}
