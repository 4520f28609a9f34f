expression: relu
