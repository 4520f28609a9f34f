expression: periodic
