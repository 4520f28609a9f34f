name: posterior
