func.func @main(%x: tensor<32x64xi8>, %w: tensor<64x48xi8>, %rows: tensor<32xf32>, %all: tensor<f32>) -> tensor<32x48xf32> {
  %wide_x = stablehlo.convert %x : (tensor<32x64xi8>) -> tensor<32x64xf32>
  %wide_w = stablehlo.convert %w : (tensor<64x48xi8>) -> tensor<64x48xf32>
  %s = stablehlo.broadcast_in_dim %rows, dims = [0] : (tensor<32xf32>) -> tensor<32x64xf32>
  %t = stablehlo.broadcast_in_dim %all, dims = [] : (tensor<f32>) -> tensor<64x48xf32>
  %a = stablehlo.multiply %s, %wide_x : tensor<32x64xf32>
  %b = stablehlo.divide %wide_w, %t : tensor<64x48xf32>
  %y = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<32x64xf32>, tensor<64x48xf32>) -> tensor<32x48xf32>
  return %y : tensor<32x48xf32>
}
