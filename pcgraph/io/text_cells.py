"""A line of text as cells."""

import csv

SEPARATORS = ";", "|", "\t", ",", " "
_PLAIN = {0xFF00 + n: 0x20 + n for n in range(0x0B, 0x1A)} | {
    0x2212: 0x2D,
    0xA0: None,
    0x202F: None,
}


def cells(line: str, separator: str) -> list[str]:
    if '"' not in line and line.strip():
        return line.split() if separator == " " else [*map(str.strip, line.split(separator))]
    line = " ".join(line.split()) if separator == " " else line
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    ]


def plain_text(text: str) -> str:
    """For parsing: with plain digits and signs, and with bytes that were not UTF-8 replaced."""
    return text if text.isascii() else text.translate(_PLAIN).encode(errors="replace").decode()
