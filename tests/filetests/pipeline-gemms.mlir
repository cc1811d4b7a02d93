func.func @main(%x: tensor<1024x64xi8>, %w: tensor<64x48xi8>) -> tensor<1024x48xi32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<1024x64xi8>, tensor<64x48xi8>) -> tensor<1024x48xi32>
  return %y : tensor<1024x48xi32>
}
