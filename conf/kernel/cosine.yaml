expression: cosine
