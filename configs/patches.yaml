# yaml-language-server: $schema=../docs/config.schema.json
# Daily sea surface temperature on a global grid, as overlapping patches of open water and coast.
source:
  path: sst.zarr
  variables: [sst, depth]  # depth has no time axis: it is stored once, and cut for each example

window: {size: 5}

patches:
  size: {lat: 64, lon: 64}
  shift: {lat: 32, lon: 32}  # neighbours overlap by half
  edge: align  # the last row of patches ends at the pole
  wrap: [lon]  # patches run across the seam

splits:
  train: {to: 2020}
  valid: {from: 2021, shuffle: false}

missing: {drop: [sst]}  # leaves out patches that are all land, and those with a hole

preprocess: normalize | fill_nan(key='sst', mask=True)  # sst_mask is false on land

output:
  path: datasets/sst
  layout: frames  # each cell of each step once; whole windows would take 20 times as much
