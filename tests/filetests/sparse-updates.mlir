// A select between an updated array and the old one becomes the update's mask.
func.func @main(%x: tensor<1000xf32>, %new: tensor<1xf32>, %at: tensor<i32>, %chosen: tensor<i1>) -> tensor<1000xf32> {
  %0 = stablehlo.dynamic_update_slice %x, %new, %at : (tensor<1000xf32>, tensor<1xf32>, tensor<i32>) -> tensor<1000xf32>
  %1 = stablehlo.select %chosen, %0, %x : tensor<i1>, tensor<1000xf32>
  return %1 : tensor<1000xf32>
}
