# yaml-language-server: $schema=../docs/config.schema.json
# A six-hourly reanalysis in one Zarr store: from two steps, forecast the next day.
source:
  path: era5.zarr
  variables: [t2m, z, land_sea_mask]  # the mask has no time axis, so it is stored once
  select:
    level: [500, 850]
    latitude: {from: 30, to: 75}  # the axis may ascend or descend
    longitude: {from: -30, to: 45}  # across the seam of an axis from 0 to 360

window:
  parts:  # the keys are inputs/t2m, inputs/z and targets/t2m
    inputs: {offsets: [-6h, 0h]}
    targets: {offsets: {from: 6h, to: 24h}, variables: [t2m]}

splits:  # both ends are included, and no example reaches from one split into another
  train: {to: 2017}
  valid: {from: 2018, to: 2019, shuffle: false, window: {shift: 24h}}
  test: {from: 2020, shuffle: false, window: {shift: 24h}}

missing: fail  # a reanalysis should have no holes

statistics: {weights: latitude}  # of the train split, for each level
preprocess: normalize | cast('float16')  # split.denormalize takes predictions back to kelvin

output:
  path: datasets/grid
  shard_size: 256MB
