"""Errors that a user can put right. The command line prints them as one line."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class InputError(ValueError):
    """A file, name or option that pcgraph cannot use."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    choices = list(choices)
    by_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).lower(), by_case, n=1, cutoff=0.5)
    hint = (
        f"Did you mean {by_case[close[0]]!r}?" if close else f"Choose from: {', '.join(choices)}."
    )
    return InputError(f"unknown {kind} {str(name)!r}. {hint}")


def existing(path: str | Path) -> Path:
    """`path`, if it exists; otherwise an error that names the nearest path that does."""
    path = Path(path).expanduser()
    if path.exists():
        return path
    missing = next(part for part in (path, *path.parents) if part.parent.exists())
    names = [entry.name for entry in missing.parent.glob("*")]
    close = difflib.get_close_matches(missing.name, names, n=1)
    hint = (
        f". Did you mean {missing.parent / close[0] / path.relative_to(missing)}?" if close else ""
    )
    raise InputError(f"{path}: no such file or folder{hint}")
