# yaml-language-server: $schema=../docs/config.schema.json
# Particles in plain HDF5, as LagrangeBench stores them. The folder holds train.h5, valid.h5 and
# test.h5, each with one group per run: `position` (steps, particles, 3) and `particle_type`.
source:
  path: lennard_jones
  trajectories: true  # each group is a series, with its own length and number of particles

window:
  parts:
    inputs: {offsets: {from: -5, to: 0}}
    targets: {offsets: 1}

# Each split takes the file of its name.
splits:
  train: {}
  valid: {shuffle: false}
  test: {window: {size: all}, shuffle: false}  # whole runs, for rollouts

# Gives diff_mean and diff_std (velocity), and diff2_mean and diff2_std (acceleration).
statistics:
  per: [dim]             # one figure for each of x, y and z
  period: {position: 5}  # the side of the box: a particle that crosses it takes a short step

output:
  path: datasets/particles
