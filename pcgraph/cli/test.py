"""`pcgraph test`"""

import json
from collections.abc import Sequence

from lightning.pytorch.utilities import rank_zero_only

from pcgraph.cli.parser import add_columns, add_labels, add_user_code, parse, parser_for
from pcgraph.cli.training_options import add_trainer
from pcgraph.metrics import describe
from pcgraph.training import test


def main(arguments: Sequence[str]) -> None:
    parser = parser_for("test")
    parser.add_argument("run", type=str, help="a run's folder, a model file, or aerial")
    parser.add_argument("data", type=str, help="the data set")
    parser.add_argument("--split", type=str, help="train, val or test (the default)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--cache", type=str, help="where prepared scenes are kept")
    add_labels(parser)
    add_columns(parser)
    add_user_code(parser)
    add_trainer(parser)
    options = parse(parser, arguments)
    as_json = options.pop("json", False)
    if as_json:
        options["trainer"] = options.get("trainer", {}) | {"enable_progress_bar": False}
    scores = test(**options)
    rank_zero_only(print)(json.dumps(scores) if as_json else describe(scores))
