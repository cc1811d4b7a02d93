// Operands that dot-product instructions and AMX take, in sizes that fill no tile, and a product that is split along K.
func.func @main(%a: tensor<45x131xi8>, %b: tensor<131x50xi8>, %c: tensor<70x603xbf16>, %d: tensor<37x603xbf16>,
                %x: tensor<2x24x9x9xbf16>, %w: tensor<40x24x3x3xbf16>, %p: tensor<12x9001xi8>, %q: tensor<9001x20xi8>)
    -> (tensor<45x50xi32>, tensor<70x37xf32>, tensor<2x40x9x9xf32>, tensor<12x20xi32>) {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
    : (tensor<45x131xi8>, tensor<131x50xi8>) -> tensor<45x50xi32>
  %1 = stablehlo.dot_general %c, %d, contracting_dims = [1] x [1]
    : (tensor<70x603xbf16>, tensor<37x603xbf16>) -> tensor<70x37xf32>
  %2 = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1],
    window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
    : (tensor<2x24x9x9xbf16>, tensor<40x24x3x3xbf16>) -> tensor<2x40x9x9xf32>
  %3 = stablehlo.dot_general %p, %q, contracting_dims = [1] x [0]
    : (tensor<12x9001xi8>, tensor<9001x20xi8>) -> tensor<12x20xi32>
  return %0, %1, %2, %3 : tensor<45x50xi32>, tensor<70x37xf32>, tensor<2x40x9x9xf32>, tensor<12x20xi32>
}
