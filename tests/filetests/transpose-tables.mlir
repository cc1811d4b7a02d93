func.func @main(%x: tensor<4096x16x64xf32>, %table: tensor<64x16xf32>) -> tensor<4096x16x64xf32> {
  %wide = stablehlo.broadcast_in_dim %table, dims = [2, 1] : (tensor<64x16xf32>) -> tensor<4096x16x64xf32>
  %y = stablehlo.multiply %x, %wide : tensor<4096x16x64xf32>
  return %y : tensor<4096x16x64xf32>
}
