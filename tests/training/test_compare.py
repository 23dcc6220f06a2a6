import json
import subprocess
import sys

import pytest

import pcgraph
from pcgraph import InputError
from pcgraph.data import generated
from pcgraph.training.report import verdict

TINY = "--model_args", '{"layers": [[16]], "k": 5}', "--epochs", 1, "--points", 32
MINE = """
def soft_max(messages):
    return (messages.softmax(1) * messages).sum(1)

def broken(messages):
    return messages.sum(1) / 0
"""


def test_it_survives_a_failure_and_reuses_what_is_done(cli, shape_folder, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    mine = [f"{tmp_path}/mine.py:{name}" for name in ("broken", "soft_max")]
    command = "compare", shape_folder, "--model", "dgcnn-light", "--out", tmp_path / "out", *TINY
    status, table, _ = cli(*command, "--aggr", "max", *mine, "--seeds", 2)
    assert (
        status == 1
        and table.count("±") == 2
        and "failed: the loss is nan" in table.splitlines()[-1]
    )
    assert (tmp_path / "out/results.md").read_text() == table
    assert (tmp_path / "out/results.png").read_bytes().startswith(b"\x89PNG")

    status, _, messages = cli(*command, "--aggr", "max", mine[1], "--seeds", 3)
    assert status == 0 and [line.count("seed 2") for line in messages.splitlines()] == [1, 1]
    (tmp_path / "mine.py").write_text(MINE.replace("softmax(1)", "sigmoid()"))
    assert cli(*command, "--aggr", "max", mine[1], "--seeds", 1)[2].count("seed 0") == 1
    assert "its results are for lr" in cli(*command, "--lr", 1)[2]
    assert "Did you mean 'mean'" in cli(*command, "--aggr", "max", "maen")[2]


def test_an_interrupted_comparison_goes_on_and_models_share_a_budget(tmp_path):
    calls = []

    def fragile(messages):
        if list(tmp_path.glob("*/*/metrics.csv")) and not calls:
            calls.append(1)
            raise KeyboardInterrupt
        return messages.mean(1)

    def run(data):
        return pcgraph.compare(
            data, ["pointnet-light", "pcnn-light"], [fragile], 1, out=tmp_path, epochs=3
        )

    with pytest.raises((KeyboardInterrupt, SystemExit)):
        run(generated.shapes(30, 32))
    rows = run(generated.shapes(30, 32)).rows
    assert {row["model"] for row in rows} == {"pointnet-light", "pcnn-light"} and all(
        r["scores"] for r in rows
    )
    assert [len(path.read_text().splitlines()) for path in tmp_path.glob("*/*/metrics.csv")] == [
        4,
        4,
    ]
    with pytest.raises(InputError, match="other data"):
        run(generated.shapes(35, 32))


def test_verdicts():
    best = [0.90, 0.91, 0.92]
    assert verdict([0.89, 0.91, 0.90], best) == "within the noise of the best"
    assert verdict([0.80, 0.81, 0.82], best) == "worse than the best"
    assert verdict([1, 1], [1, 1]) == "within the noise of the best"
    assert "noise unknown" in verdict([0.1], [0.9])


def test_weights_and_biases_offline(cli, shape_folder, tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / name))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    try:
        options = (
            "--model",
            "dgcnn-light",
            "--out",
            tmp_path / "out",
            "--seeds",
            1,
            "--wandb",
            *TINY,
        )
        assert cli("compare", shape_folder, *options)[0] == 0
    finally:
        wandb.teardown()
    (run,) = tmp_path.glob("out/*/seed-0/wandb/offline-run-*")
    record = next(run.glob("*.wandb")).read_bytes()
    assert all(
        word in record for word in (b"label_smoothing", b"val_accuracy", b"confusion_matrix")
    )
    assert len(list(run.glob("files/media/object3D/*"))) == 4
    (table,) = tmp_path.glob("out/wandb/offline-run-*/files/media/table/comparison*")
    assert json.loads(table.read_text())["data"][0][:2] == ["dgcnn-light", "default"]


def test_without_the_flag_the_client_is_never_imported(tmp_path):
    script = (
        "import sys, pcgraph; from pcgraph.data.generated import shapes\n"
        f"pcgraph.fit(shapes(10, 16), 'pointnet-light', out={str(tmp_path)!r}, epochs=1)\n"
        "sys.exit('wandb' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
