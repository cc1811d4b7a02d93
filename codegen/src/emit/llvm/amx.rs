//! AMX, through the intrinsics that name its tile registers. Registers 0 to 3 hold the result, 4 and 5 the left
//! operand, and 6 and 7 the right one.

use inkwell::module::Linkage;
use xlac_ir::DType;
use xlac_ir::lir::amx::{TILE, TileProduct, Words};
use xlac_ir::lir::{Address, Type};

use super::emitter::{Built, Counting, Emitter, Value};

impl<'c> Emitter<'_, 'c> {
    /// Gives all eight registers their full size. The layout is that of `LDTILECFG` in Intel's manual.
    pub fn configure_tiles(&self) -> Built<()> {
        let mut bytes = [0; 64];
        bytes[0] = 1; // The palette.
        (0..8).for_each(|tile| (bytes[16 + 2 * tile], bytes[48 + tile]) = (4 * TILE as u8, TILE as u8));
        let bytes = self.context.const_string(&bytes, false);
        let configuration = self.module.add_global(bytes.get_type(), None, "tiles");
        configuration.set_initializer(&bytes);
        configuration.set_constant(true);
        configuration.set_linkage(Linkage::Private);
        self.invoke("llvm.x86.ldtilecfg", &[], &[configuration.as_pointer_value().into()]).map(drop)
    }

    /// The kernel saves 8 KB less at each context switch once the registers are released.
    pub fn release_tiles(&self) -> Built<()> {
        self.invoke("llvm.x86.tilerelease", &[], &[]).map(drop)
    }

    pub fn tile_product(&mut self, product: &TileProduct) -> Built<()> {
        let TileProduct { dtype, size, steps, left, right, result, accumulate } = *product;
        let [rows, columns] = size.map(|size| size / TILE);
        let tiles = || (0..rows).flat_map(|row| (0..columns).map(move |column| (2 * row + column, row, column)));
        let move_results = |e: &Self, name| {
            tiles().try_for_each(|(tile, row, column)| {
                e.move_tile(name, tile, result, e.int(DType::I64, TILE * (row * result.pitch + column)), 0)
            })
        };
        let clear = || tiles().try_for_each(|(tile, ..)| self.on_tiles("tilezero", &[tile]));
        self.either(self.get(accumulate), [&|| move_results(self, "tileloadd64"), &clear])?;

        let multiply = match dtype {
            DType::BF16 => "tdpbf16ps",
            DType::I8 => "tdpbssd",
            _ => "tdpbuud",
        };
        let [start, end, pitch] = [0, steps, right.pitch].map(|value| self.int(DType::I64, value).into_int_value());
        self.count(Counting { start, end, step: TILE, trips: Some(steps / TILE) }, &[], |e, step| {
            let below = e.builder.build_int_mul(step, pitch, "")?.into();
            // Each load comes just before its first use, and so overlaps the products before that.
            tiles().try_for_each(|(tile, row, column)| {
                if column == 0 {
                    e.move_tile("tileloadd64", 4 + row, left, step.into(), TILE * row * left.pitch)?;
                }
                if row == 0 {
                    // A panel is read once for each tile of rows, which it should not push out of the L1 cache.
                    e.move_tile("tileloaddt164", 6 + column, right, below, TILE * column)?;
                }
                e.on_tiles(multiply, &[tile, 4 + row, 6 + column])
            })
        })?;
        move_results(self, "tilestored64")
    }

    /// Loads or stores the tile that starts `distance` and `further` words into a matrix.
    fn move_tile(&self, name: &str, tile: i64, matrix: Words, distance: Value<'c>, further: i64) -> Built<()> {
        let word = self.ty(Type::scalar(DType::U32));
        let first = self.pointer(&Address::new(matrix.memory, matrix.offset), DType::U32);
        let pointer = self.advance(word, self.advance(word, first, distance), self.int(DType::I64, further));
        let operands = [self.int(DType::I8, tile), pointer, self.int(DType::I64, 4 * matrix.pitch)];
        self.invoke(&format!("llvm.x86.{name}"), &[], &operands).map(drop)
    }

    fn on_tiles(&self, name: &str, tiles: &[i64]) -> Built<()> {
        let operands = Vec::from_iter(tiles.iter().map(|&tile| self.int(DType::I8, tile)));
        self.invoke(&format!("llvm.x86.{name}"), &[], &operands).map(drop)
    }
}
