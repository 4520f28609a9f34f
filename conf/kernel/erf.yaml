expression: erf
