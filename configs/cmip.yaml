# yaml-language-server: $schema=../docs/config.schema.json
# Monthly CMIP output as it is downloaded: NetCDF files split by variable and by time.
source:
  path:
    - cmip/*_Amon_*.nc  # joined in time order, on the months that all variables have
    - cmip/orog_fx_*.nc  # has no time axis, and adds a static variable
  variables: [tas, pr, orog]
  duplicates: first  # where two files overlap, keep the earlier one's month

window:
  size: 12 months
  shift: 3 months

splits:  # dates are in the model's calendar
  train: {to: 1999}
  valid: {from: 2000, shuffle: false}

shuffle: {seed: 1}

output:
  path: datasets/cmip
  shards: 8  # in each split
