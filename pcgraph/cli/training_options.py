"""The options that `fit`, `test` and `compare` share."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from lightning import Trainer

from pcgraph.cli.parser import Parser
from pcgraph.training import Settings


def add_trainer(parser: Parser) -> None:
    parser.add_class_arguments(Trainer, "trainer")


def add_settings(parser: Parser, skip: Sequence[str] = ()) -> None:
    parser.add_argument(
        "data", type=str, help="HDF5 files, a folder for each class, or labelled scenes"
    )
    parser.add_argument("--config", action="config", help="a YAML recipe with any of these options")
    for option in dataclasses.fields(Settings):
        if option.name in ("trainer", *skip):
            continue
        names = dict.fromkeys([f"--{option.name}", f"--{option.name.replace('_', '-')}"])
        flag: dict[str, Any] = {"nargs": "?", "const": True} if option.type is bool else {}
        parser.add_argument(*names, type=option.type, help=option.metadata["help"], **flag)
    add_trainer(parser)


LISTS = "--features", "--optional_features", "--optional-features", "--thinning"
