"""The archives of a small solar power job. A value that changes with time is its valid hour."""

import numpy as np
import xarray as xr

from support.sources import dates

LAT, LON = np.arange(50.0, 56), np.arange(0.0, 6)


def field(name, hours, lat=LAT, lon=LON, **attrs):
    values = np.broadcast_to(
        np.asarray(hours, "float32")[:, None, None], (len(hours), len(lat), len(lon))
    )
    coords = {"time": dates(hours), "lat": lat, "lon": lon}
    return xr.Dataset({name: (("time", "lat", "lon"), values.copy(), attrs)}, coords)


def power(hours=range(24)):
    values = np.tile(np.asarray(hours, "float32"), (2, 1))
    return xr.Dataset(
        {"power": (("site", "time"), values)}, {"site": ["a", "b"], "time": dates(hours)}
    )


def sites():
    """In another order than `power` has them."""
    columns = {"lat": [53.4, 51.4], "lon": [3.4, 1.4], "capacity": [20.0, 10.0]}
    return xr.Dataset({k: ("site", x) for k, x in columns.items()}, {"site": ["b", "a"]})


def runs(issued=range(0, 24, 6), leads=range(18)):
    """A value is 100 times its run's hour, plus its valid hour."""
    values = np.add.outer(101 * np.array(issued, "float32"), np.array(leads, "float32"))
    coords = {"time": dates(issued), "step": ("step", list(leads), {"units": "hours"})}
    runs = xr.Dataset({"ssrd": (("time", "step"), values)}, coords)
    return runs.expand_dims(lat=LAT, lon=LON, axis=(2, 3))


def solar_job(space, **sections):
    """`power`, and the config's sections: half-hourly images and forecasts at two sites."""
    sat = field("ir", np.arange(-2, 24, 0.5), units="K", long_name="brightness")
    join = {
        "sites": {"path": space.save(sites()), "series_dims": ["site"]},
        "sat": {"path": space.save(sat), "around": {"lat": 2, "lon": 2}},
        "nwp": {"path": space.save(runs()), "forecast": {"delay": "3h"}, "interpolate": "linear"},
    }
    parts = {
        "sky": {"offsets": {"from": "-1h", "to": "0h"}, "variables": ["ir"]},
        "weather": {"offsets": [1, 2], "variables": ["ssrd"]},
        "targets": {"offsets": [0], "variables": ["power", "capacity"]},
    }
    own = {"source": {"series_dims": ["site"]}, "join": join, "window": {"parts": parts}}
    return space.config(power(), **own | sections)
