# yaml-language-server: $schema=../docs/config.schema.json
# Meshes in TFRecord files, with one tf.train.SequenceExample per run and a metadata.json beside
# them. `particle_type`, `senders` and `receivers` are stored once per run, and come with each example.
source:
  trajectories: true

window:
  parts:
    inputs: {offsets: {from: -4, to: 0}, variables: [position, step_context]}
    targets: {offsets: 1, variables: [position]}

# Numbers are positions within the split's own files.
splits:
  train: {path: meshes/train.tfrecord, series: {trajectory: {from: 2}}}
  valid: {path: meshes/train.tfrecord, series: {trajectory: [0, 1]}, shuffle: false}
  test: {path: meshes/test.tfrecord, window: {size: all}, shuffle: false}

statistics: {per: [dim]}

output:
  path: datasets/meshes
