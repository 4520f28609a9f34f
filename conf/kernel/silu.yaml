expression: silu
