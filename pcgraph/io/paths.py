"""Which files a command reads, and where it writes each."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pcgraph.errors import InputError, existing
from pcgraph.io.formats import READERS, WRITERS, format_of, is_visible, point_files
from pcgraph.io.output import refuse_overwriting
from pcgraph.io.progress import say


def input_files(inputs: Sequence[str | Path]) -> list[Path]:
    """The files named, and the point files in the folders named."""
    files: list[Path] = []
    for path in map(existing, inputs):
        found = point_files(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: it holds no point file")
        if path.is_dir() and (
            inner := [p.name for p in path.iterdir() if p.is_dir() and is_visible(p)]
        ):
            say(f"{path}: passing over the folders in it, such as {min(inner)}")
        files += found
    return list(dict.fromkeys(files))


def output_files(inputs: Sequence[Path], out: Path, as_folder: bool = False) -> list[Path]:
    """`out` itself, or a file in it for each input. Refuses any that would replace an input.

    In a folder, a format that cannot be written becomes PLY.
    """
    if not (as_folder or out.is_dir()) and out.suffix:
        format_of(out, WRITERS)
        outputs = [out]
    elif (out.suffix.lower() in READERS and not out.is_dir()) or out.is_file():
        raise InputError(f"{out}: with several inputs or a folder of them, --out is a folder")
    else:
        outputs = [
            out / (p.name if p.suffix.lower() in WRITERS else f"{p.stem}.ply") for p in inputs
        ]
    name, count = Counter(path.name.casefold() for path in outputs).most_common(1)[0]
    if count > 1:
        raise InputError(f"{out}: {count} inputs would all be written to {name}")
    refuse_overwriting(inputs, outputs)
    for source, output in zip(inputs, outputs, strict=True):
        is_renamed = output != out and output.name != source.name
        if is_renamed and output.exists() and output.parent.samefile(source.parent):
            raise InputError(
                f"{output}: the result for {source.name} would replace it; choose another --out"
            )
    return outputs


def check_extra(path: Path, endings: Sequence[str], inputs: Sequence[Path]) -> Path:
    """For an output that is no point file, and so cannot be the main one."""
    refuse_overwriting(inputs, [path])
    if path.suffix.lower() not in endings:
        raise InputError(f"{path}: its name must end in {' or '.join(endings)}")
    return path
