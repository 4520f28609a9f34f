expression: leaky_relu
