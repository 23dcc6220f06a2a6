# A Weights & Biases sweep over aggregations and learning rates:
#   wandb sweep configs/sweep.yaml
#   PCGRAPH_SWEEP_DATA=modelnet40 wandb agent SWEEP_ID
method: bayes
metric: {name: val_accuracy, goal: maximize}
parameters:
  model: {value: dgcnn-light}
  aggr: {values: [max, mean, max+mean, learned-softmax, attention]}
  lr: {distribution: log_uniform_values, min: 0.0003, max: 0.01}
  weight_decay: {values: [0.0001, 0.05]}
# Through a shell, because the agent fills in its own macros before it has set the run's id.
command:
  - sh
  - -c
  - exec pcgraph fit "$PCGRAPH_SWEEP_DATA" --out "runs/sweep/$WANDB_RUN_ID" --wandb "$@"
  - sh
  - ${args}
