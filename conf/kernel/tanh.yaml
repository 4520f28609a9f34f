expression: tanh
