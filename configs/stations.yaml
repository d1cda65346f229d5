# yaml-language-server: $schema=../docs/config.schema.json
# Daily river gauges in one file, shaped (station, time): from 30 days of weather, the discharge.
source:
  path: gauges.nc
  series_dims: [station]  # each is a series; its `area` and the like come with each example

window:
  parts:
    inputs: {offsets: {from: -29D, to: 0D}, variables: [rain, temperature]}
    targets: {offsets: 0D, variables: [discharge]}

splits:
  train: {to: 2009}
  valid: {from: 2010, series: {station: ["01013500", "01022500"]}}
  test: {from: 2010, series: {station: ["01030500"]}, shuffle: false}

# Leave out examples without a target. NaN in the inputs is written as it is.
missing: {drop: [targets]}

output:
  path: datasets/stations
