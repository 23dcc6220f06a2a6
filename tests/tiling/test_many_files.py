import itertools
import operator
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import pcgraph
from pcgraph import InputError
from pcgraph.data.generated import town
from pcgraph.inference.folders import _too_large
from pcgraph.tiling.adjoining import Footprint, adjoining
from pcgraph.tiling.runners import Runner

COMMAND = [sys.executable, "-m", "pcgraph"]


@pytest.fixture
def survey(tmp_path):
    """One town as a row of three files."""
    cloud = town(2, 100, 4)
    column = ((cloud.xyz[:, 0] - cloud.xyz[:, 0].min()) // 33.4).astype(int)
    for number in range(3):
        pcgraph.write(tmp_path / f"in/{number}.laz", cloud.take(np.flatnonzero(column == number)))
    return tmp_path / "in"


def _labels(folder):
    return np.concatenate([pcgraph.read(path).labels() for path in sorted(folder.glob("*.laz"))])


def test_only_files_side_by_side_adjoin():
    def at(x, y, crs=None):
        return Footprint([x, y], [x + 100, y + 100], [10, 10], crs)

    places = [at(0, 0), at(100, 0), at(205, 105), at(400, 0), at(3, 2), at(-100, 0, "other"), None]
    assert adjoining(places) == [[1], [0, 2, 4], [1], [], [1], [], []]


def test_files_side_by_side_give_what_one_would(cli, survey, tmp_path):
    xyz = np.concatenate([pcgraph.read(path).xyz for path in sorted(survey.iterdir())])
    assert cli("predict", survey, "--out", tmp_path / "out")[0] == 0
    assert (_labels(tmp_path / "out") == pcgraph.load("aerial").predict(xyz)).mean() > 0.99
    assert not list((tmp_path / "out").rglob("*.rim"))


def test_a_file_that_is_all_roof_learns_so_from_its_neighbours(cli, tmp_path):
    random = np.random.default_rng(0)
    for number, height in enumerate((0, 9, 0)):
        xyz = random.random((12_000, 3)) * [20, 60, 0.05] + [20 * number, 0, height]
        pcgraph.write(tmp_path / f"in/{number}.laz", pcgraph.PointCloud(xyz))
    assert (pcgraph.load("aerial").predict(tmp_path / "in/1.laz") == 2).mean() > 0.9
    cli("predict", tmp_path / "in", "--out", tmp_path / "out")
    assert (pcgraph.read(tmp_path / "out/1.laz").labels() == 6).mean() > 0.9


def test_it_skips_what_is_done_and_goes_on_past_a_bad_file(cli, survey, scene_run, tmp_path):
    def redone(*options):
        status, out, error = cli("predict", survey, "--out", tmp_path / "out", *options)
        assert status == 1 and "bad.laz: cannot be read" in error and "1 of 4 files failed" in error
        return sorted(
            line.split(".laz")[0][-1] for line in out.splitlines() if "already done" not in line
        )

    (survey / "bad.laz").write_bytes(b"LASF")
    assert (redone(), redone()) == (["0", "1", "2"], [])
    (tmp_path / "out/1.laz").unlink()
    assert redone() == ["1"]
    first = pcgraph.read(survey / "0.laz")
    pcgraph.write(survey / "0.laz", first.take(np.arange(1, len(first))))
    assert redone() == ["0", "1"]
    assert redone("--model", scene_run) == ["0", "1", "2"]


def test_a_dead_process_or_an_error_stops_no_other_job():
    with Runner(workers=2) as runner:
        outcomes = dict(
            runner.run(eval, [("1 + 1",), ("__import__('os')._exit(1)",), ("1 / 0",), ("3",)], "")
        )
    assert (outcomes[0], outcomes[3]) == (2, 3)
    assert "died" in str(outcomes[1]) and "ZeroDivisionError" in str(outcomes[2])


def test_workers_end_with_a_killed_command():
    script = """from pcgraph.tiling.runners import Runner
job = ("import os, time; os.write(1, b'%d\\\\n' % os.getpid()); time.sleep(100)",)
Runner(workers=2).results(exec, [job, job], "")"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as command:
        workers = [psutil.Process(int(command.stdout.readline())) for _ in range(2)]
        command.kill()
        try:
            assert command.communicate(timeout=30)[0] == b""  # The workers share its pipe.
        except subprocess.TimeoutExpired:
            for worker in workers:
                worker.kill()
            raise


def _wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.002)


def test_a_kill_and_a_full_disk_leave_nothing_half_written(cli, survey, tmp_path):
    cli("predict", survey, "--out", tmp_path / "expected")
    out = tmp_path / "out"
    command = [*COMMAND, "predict", survey, "--out", out]

    def little_disk():  # A write past this size fails, as on a full disk.
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    full = subprocess.run(command, preexec_fn=little_disk, capture_output=True, text=True)
    assert (
        full.returncode == 1
        and "cannot be written" in full.stderr
        and "Traceback" not in full.stderr
    )
    assert [path.name for path in out.iterdir()] == [".pcgraph"]
    with subprocess.Popen(command) as process:
        _wait_for(lambda: list(out.glob(".*.part.laz")) or list(out.glob("*.laz")), process)
        process.kill()
    assert all(
        len(pcgraph.read(path)) == len(pcgraph.read(survey / path.name))
        for path in out.glob("[!.]*.laz")
    )
    assert cli("predict", survey, "--out", out, "--workers", 2)[0] == 0
    assert sorted(path.name for path in out.iterdir()) == [".pcgraph", "0.laz", "1.laz", "2.laz"]
    assert np.array_equal(_labels(out), _labels(tmp_path / "expected"))


@pytest.fixture
def cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": str(tmp_path / "dask"),
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        local.get_client() as client,
    ):
        yield client


def test_a_cluster_that_loses_a_worker_gives_the_same(cli, cluster, survey, towns, tmp_path):
    cli("predict", survey, "--out", tmp_path / "expected")
    address, workers = cluster.scheduler.address, cluster.run(os.getpid)
    with subprocess.Popen(
        [*COMMAND, "predict", survey, "--out", tmp_path / "out", "--scheduler", address]
    ) as process:
        _wait_for(lambda: any(cluster.processing().values()), process)
        busy = next(
            (worker for worker, tasks in cluster.processing().items() if tasks), min(workers)
        )
        os.kill(workers[busy], signal.SIGKILL)
    assert process.returncode == 0
    assert np.array_equal(_labels(tmp_path / "out"), _labels(tmp_path / "expected"))

    options = {"epochs": 1, "points": 256, "cache": str(tmp_path / "cache"), "scheduler": address}
    assert pcgraph.fit(towns, "spg", out=tmp_path / "run", **options).task == "segmentation"
    imported = cluster.run(lambda: "pcgraph.data.prepared" in sys.modules)
    assert any(imported.values()) and len(list((tmp_path / "cache").glob("*.safetensors"))) == 2


def test_the_tiles_of_one_file_are_shared_among_workers(cli, cluster, tmp_path):
    pcgraph.write(large := tmp_path / "large.laz", town(3, 180, 6))
    ways = {
        "alone": [],
        "local": ["--workers", 2],
        "dask": ["--scheduler", cluster.scheduler.address],
    }
    for name, options in ways.items():
        out = tmp_path / f"{name}.laz"
        assert (
            cli("predict", large, "--out", out, "--memory", "1GB", "--superpoints", *options)[0]
            == 0
        )
        assert out.read_bytes() == (tmp_path / "alone.laz").read_bytes()
    assert all(cluster.run(lambda: "pcgraph.inference.files" in sys.modules).values())


def test_a_file_that_would_hold_up_a_folder_is_shared_out_by_tile(
    cli, survey, tmp_path, monkeypatch
):
    pcgraph.write(survey / "large.laz", town(3, 170, 6))
    shared = []

    def here(runner, name, task, parts, room):
        shared.extend([name.name] * (runner.workers > 1))
        return itertools.starmap(task, parts)

    monkeypatch.setattr(Runner, "in_order", here)
    monkeypatch.setattr(Runner, "_in_processes", lambda _, task, jobs: Runner().run(task, jobs, ""))
    assert (
        cli("predict", survey, "--out", tmp_path / "out", "--memory", "1GB", "--workers", 2)[0] == 0
    )
    assert shared == ["large.laz"] and len(list((tmp_path / "out").glob("*.laz"))) == 4
    assert _too_large({0: 50, 1: 60, 2: 40}, 10, 2) == []
    assert _too_large({0: 50, 1: 600, 2: 4}, 10, 2) == [1, 0]


def test_the_parts_of_a_job_are_taken_as_they_are_needed_and_a_failure_names_it():
    parts = ((1, number) for number in [1, 2, 4, 0, 5, 8, 10, 20])
    with Runner(2) as runner:
        results = runner.in_order("scene", operator.truediv, parts)
        assert [next(results) for _ in range(3)] == [1, 0.5, 0.25]
        with pytest.raises(InputError, match="scene: ZeroDivisionError"):
            next(results)
        with pytest.raises(InputError, match="scene: the process working on it died"):
            list(runner.in_order("scene", os._exit, [(1,)]))
        assert runner.results(abs, [(-1,), (-2,)], "") == [1, 2]
    assert len(list(parts)) == 2


def test_an_address_that_is_none():
    pytest.importorskip("distributed")
    with (
        pytest.raises(InputError, match="no Dask scheduler answers"),
        Runner(scheduler="nonsense://") as runner,
    ):
        runner.results(abs, [(1,)], "")
