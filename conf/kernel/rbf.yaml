expression: rbf
