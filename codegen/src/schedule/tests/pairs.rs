//! Reductions over all pairs of rows.

use xlac_ir::DType::I32;
use xlac_ir::Target;
use xlac_ir::kernel::{Form, Span};
use xlac_ir::scalar::ScalarOp::{Abs, Add, Max, Sub};

use super::sketch::Sketch;

#[test]
fn distances_are_tiled_at_awkward_sizes_in_either_layout() {
    for (extents, left, right, result) in [
        ([2, 70, 37, 21], [0, 1, 3], [0, 2, 3], [0, 1, 2]),
        ([2, 33, 130, 3], [0, 3, 1], [3, 0, 2], [0, 2, 1]),
        ([2, 140, 64, 16], [0, 1, 3], [0, 3, 2], [0, 1, 2]),
    ] {
        let mut s = Sketch::over(&extents);
        let (x, y, bias) = (s.input(I32, &left), s.input(I32, &right), s.input(I32, &[2]));
        let gap = s.op(Sub, &[x, y]);
        let size = s.op(Abs, &[gap]);
        let farthest = s.reduce(Span::Row, Max, size);
        let shifted = s.op(Add, &[farthest, bias]);
        s.output(I32, &result, shifted);
        let step = s.step(Form::Reduce, 3, &[]);
        let [scheduled] = s.check_on(vec![step], [Target { cores: 1, scratch_bytes: 99 << 10, ..Target::SM_80 }]);
        assert_eq!(scheduled.launches[0].shared.len(), 2);
    }
}
