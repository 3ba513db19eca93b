"""Fits on a real Dask cluster of worker processes."""

import json
import os
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import posterity as po
from posterity import models

LINE = models.LinearRegression("y ~ scale(x) + g")


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as c:
        yield c


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, g = np.sort(rng.normal(size=3000)), np.repeat(["z", "m", "a"], 1000)
    y = x + (g == "m") + rng.normal(size=3000)
    return pd.DataFrame({"x": x, "g": g, "y": y, "up": y > 0})


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), rtol=1e-8)
    assert found.rows_used == expected.rows_used


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (LINE, "auto"),
        (models.NaiveBayes("g ~ x + y"), "auto"),
        (models.LogisticRegression("up ~ x"), "auto"),
    ],
    ids=str,
)
def test_a_dask_frame_gives_the_fit_in_memory(client, table, model, method):
    found = po.fit(model, dd.from_pandas(table, npartitions=10), method, seed=1)
    assert_same(found, po.fit(model, table, method, seed=1))


def test_losing_a_worker_in_mid_fit_changes_nothing(client, table, tmp_path):
    fuse = tmp_path / "fuse"

    def dying(part, partition_info=None):
        if partition_info and partition_info["number"] == 7 and not fuse.exists():
            fuse.write_text(str(os.getpid()))
            os._exit(1)
        return part

    frame = dd.from_pandas(table, npartitions=10)
    workers = client.run(os.getpid).values()
    found = po.fit(LINE, frame.map_partitions(dying, meta=frame._meta), seed=1)
    assert int(fuse.read_text()) in workers
    assert_same(found, po.fit(LINE, table, seed=1))


@pytest.mark.parametrize("name", ["table.parquet", "table.csv"])
def test_the_command_line_reduces_on_the_scheduler(client, table, tmp_path, name):
    path = tmp_path / name
    table.to_csv(path, index=False) if name.endswith("csv") else table.to_parquet(path)

    def tasks_run():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    before = tasks_run()
    command = ["fit", path, LINE.formula, "--json", "--scheduler", client.scheduler.address]
    record = json.loads(subprocess.check_output([sys.executable, "-m", "posterity", *command]))
    assert tasks_run() > before
    found = pd.DataFrame(record["summary"]).T
    assert_allclose(found, po.fit(LINE, table).summary(), rtol=1e-8)


def test_a_bad_cell_on_a_worker_is_an_input_error(client, table):
    frame = dd.from_pandas(table.assign(x=table.x.mask(table.index == 2500, np.inf)), npartitions=4)
    with pytest.raises(po.InputError, match=r"index 2500.*infinite"):
        po.fit(LINE, frame)
