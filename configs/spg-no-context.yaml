# spg without its GRU, to see what the graph between superpoints earns.
model: spg
model_args:
  rounds: 0
