# Forty years of six-hourly ERA5 at 0.25 degrees, with 84 channels: 20 TB decoded.
# As whole 14-step windows it would take 275 TB. As frames it takes what the source does.
source:
  path: era5.zarr
  variables:
    # six on 13 levels
    - geopotential
    - specific_humidity
    - temperature
    - u_component_of_wind
    - v_component_of_wind
    - vertical_velocity
    # six at the surface
    - 2m_temperature
    - 10m_u_component_of_wind
    - 10m_v_component_of_wind
    - mean_sea_level_pressure
    - total_precipitation_6hr
    - toa_incident_solar_radiation
  select:
    time: {from: 1979, to: 2018}
    level: [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]

window: {size: 14}  # 2 inputs and 12 targets; split.with_window(size=3) gives shorter rollouts

splits:
  train: {to: 2016}
  valid: {from: 2017, shuffle: false, window: {shift: 24h}}

statistics: {weights: latitude}  # for loader(ops="normalize"); it costs one more pass over train

output:
  path: datasets/era5
  layout: frames
  max_record_size: 512MB  # a step is 349 MB, and so stays one record
  shard_size: 10GB  # neighbouring steps of one shard come in one read

execution:
  block_size: 400MB  # one step
