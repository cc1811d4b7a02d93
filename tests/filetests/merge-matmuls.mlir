func.func @main(%x: tensor<16384x32xbf16>, %first: tensor<32x64xbf16>, %second: tensor<64x16xbf16>) -> tensor<16384x16xbf16> {
  %hidden = stablehlo.dot_general %x, %first, contracting_dims = [1] x [0]
      : (tensor<16384x32xbf16>, tensor<32x64xbf16>) -> tensor<16384x64xbf16>
  %y = stablehlo.dot_general %hidden, %second, contracting_dims = [1] x [0]
      : (tensor<16384x64xbf16>, tensor<64x16xbf16>) -> tensor<16384x16xbf16>
  return %y : tensor<16384x16xbf16>
}
