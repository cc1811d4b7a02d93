// Each row halves its number until it is small. If any row is negative, all rows change their sign first.
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %no = stablehlo.constant dense<false> : tensor<i1>
  %zero = stablehlo.constant dense<0.0> : tensor<8xf32>
  %half = stablehlo.constant dense<0.5> : tensor<8xf32>
  %last = stablehlo.while(%a = %x) : tensor<8xf32>
  cond {
    %large = stablehlo.compare GT, %a, %half : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
    %any = stablehlo.reduce(%large init: %no) applies stablehlo.or across dimensions = [0] : (tensor<8xi1>, tensor<i1>) -> tensor<i1>
    stablehlo.return %any : tensor<i1>
  } do {
    %large = stablehlo.compare GT, %a, %half : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
    %negative = stablehlo.compare LT, %a, %zero : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
    %any = stablehlo.reduce(%negative init: %no) applies stablehlo.or across dimensions = [0] : (tensor<8xi1>, tensor<i1>) -> tensor<i1>
    %flipped = stablehlo.negate %a : tensor<8xf32>
    %signed = stablehlo.select %any, %flipped, %a : tensor<i1>, tensor<8xf32>
    %halved = stablehlo.multiply %signed, %half : tensor<8xf32>
    %next = stablehlo.select %large, %halved, %a : tensor<8xi1>, tensor<8xf32>
    stablehlo.return %next : tensor<8xf32>
  }
  return %last : tensor<8xf32>
}
