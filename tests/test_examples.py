"""Each script in examples/ runs on the demo's folder, in a process of its own."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import shardmill
from shardmill.pipelines.demo import write_demo
from support.processes import TIMEOUT
from support.stored import in_time_order

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("demo")
    shardmill.build(write_demo(folder))
    return folder


@pytest.fixture(scope="module")
def weather(demo) -> xr.Dataset:
    return xr.open_zarr(demo / "weather.zarr", consolidated=False).load()


def run(name: str, demo: Path) -> str:
    command = [sys.executable, EXAMPLES / name, demo.name]
    done = subprocess.run(command, cwd=demo.parent, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", ["forecast_keras.py", "forecast_torch.py"])
def test_a_model_beats_persistence(demo, weather, name):
    printed = run(name, demo)

    errors = dict(re.findall(r"validation RMSE of (.+): +(\S+) K", printed))
    # The first target is the split's fourth step.
    changes = weather.t2m.sel(time=slice("2021-11", None)).astype(float).diff("time")[2:]
    persistence = float(np.sqrt((changes**2).mean()))
    assert float(errors["persistence"]) == pytest.approx(persistence, abs=0.001)
    # The demo's noise of 0.2 K cannot be forecast, so an error below it means a leak.
    assert 0.2 < float(errors["the model"]) < persistence / 2


def test_a_scored_rollout_beats_persistence(demo, weather):
    printed = run("rollout.py", demo)

    scores = {
        k: np.array(x.split(), float) for k, x in re.findall(r"of (.+) after .*: (.+) K", printed)
    }
    t2m = weather.t2m.sel(time=slice("2021-11", None)).values.astype(float)
    area = np.broadcast_to(np.cos(np.radians(weather.lat.values))[:, None], t2m[1:-4].shape)
    forecast = xr.load_dataset(demo / "forecast.nc").t2m.values
    for lead in range(4):
        truth = t2m[2 + lead :][: len(area)]
        for name, values in {"persistence": t2m[1:-4], "the model": forecast[:, lead]}.items():
            rmse = np.sqrt(np.average((values - truth) ** 2, weights=area))
            assert scores[name][lead] == pytest.approx(rmse, abs=0.001)
    assert (scores["the model"] > 0.2).all()  # the demo's noise
    assert (scores["the model"] < scores["persistence"]).all()


def test_the_own_pipeline_stores_weeks_of_daily_values(demo, weather):
    run("own_pipeline.py", demo)

    t2m, msl = (weather[name].resample(time="1D") for name in ("t2m", "msl"))
    daily = xr.Dataset({"tmin": t2m.min(), "tmax": t2m.max(), "msl": msl.mean()})
    dataset = shardmill.open_dataset(demo / "daily")
    for name, days in {"train": range(304), "valid": range(304, 365)}.items():
        split = dataset[name]
        for start, example in zip(days[:-6], in_time_order(split), strict=True):
            week, stored = daily.isel(time=slice(start, start + 7)), split.to_xarray(example)
            np.testing.assert_array_equal(stored.time, week.time)
            for key in daily:
                np.testing.assert_allclose(stored[key], week[key], rtol=1e-6)
