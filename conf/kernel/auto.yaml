expression: auto
