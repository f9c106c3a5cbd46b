"""Turns a file into JSON documents, keeping what there is of one that is cut short, and tells their kinds apart."""

from __future__ import annotations

import json
import re
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import chain
from pathlib import Path
from typing import Any

MAX_MIB = 512  # docs/reference/commands.md has what real files weigh
STRUCTURE = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*(?:"|\\?\Z)|[][{},]', re.DOTALL)
# No JSON string can hold this, since its quotes would be escaped.
RECORD_START = re.compile(r'\{\s*"format"\s*:\s*"onehop-flight-record"')
NEXT_VALUE = re.compile(r"[^\s\ufeff]")  # each of the files that were joined may have had a BOM
DECODER = json.JSONDecoder()


class UnusableError(Exception):
    """Says why, in words that follow the file's name."""


class Kind(Enum):
    FLIGHT_RECORD = "a flight record"
    BENCHMARK = "the output of `onehop bench --json`"
    INFO = "the output of `onehop info --json`"


@dataclass
class Document:
    path: Path
    kind: Kind
    fields: dict[str, Any]
    is_whole: bool


def kind_of(fields: object) -> Kind:
    if isinstance(fields, dict):
        if fields.get("format") == "onehop-flight-record":
            return Kind.FLIGHT_RECORD
        if {"rows", "runs", "modes"} & fields.keys() or {"format_version", "benchmark"} <= fields.keys():
            return Kind.BENCHMARK
        if {"format", "features"} <= fields.keys():
            return Kind.INFO
    raise UnusableError('it is JSON, but no flight record, which has "format": "onehop-flight-record", nor a benchmark')


def closed(text: str) -> str:
    """The start of a JSON text up to its last whole value, with its brackets closed. A last number may be partial."""
    open_brackets = ""
    best = ""
    end = 0
    for token in STRUCTURE.finditer(text):
        mark = token.group()
        if mark in ("{", "["):
            open_brackets = {"{": "}", "[": "]"}[mark] + open_brackets
        elif mark in ("}", "]"):
            open_brackets = open_brackets[1:]
            best, end = open_brackets, token.end()
        elif mark == ",":
            best, end = open_brackets, token.start()
    return text[:end] + best


def shown(value: object) -> str:
    """For a message, however long or deep it is."""
    return f"{reprlib.repr(value):.40}"


def values_in(piece: str, first_line: int) -> Iterator[tuple[Any, bool]]:
    """Each value and whether it is whole. There are several where files have been joined, and the last may be cut."""
    end = 0
    while found := NEXT_VALUE.search(piece, end):
        try:
            value, end = DECODER.raw_decode(piece, found.start())
        except json.JSONDecodeError as error:
            try:
                value = json.loads(closed(piece[found.start() : error.pos]))
            except json.JSONDecodeError:
                line = piece[error.pos - error.colno + 1 :][:60].partition("\n")[0].rstrip("\r")
                place = f"line {first_line + error.lineno - 1}, {line!r}"
                raise UnusableError(f"it is not JSON, or is cut short too early, at {place}") from None
            yield value, False
            return
        yield value, True


def documents_in(path: Path, piece: str, first_line: int) -> Iterator[Document]:
    try:
        for fields, is_whole in values_in(piece, first_line):
            yield Document(path, kind_of(fields), fields, is_whole)
    except RecursionError:
        raise UnusableError("it is nested too deeply to be one of onehop's") from None
    except ValueError:
        raise UnusableError("it has a number that is too long to be one of onehop's") from None


def text_of(path: Path) -> str:
    """A pipe or a device tells no size, and may have no end."""
    data = bytearray()
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            while size <= MAX_MIB << 20 and (chunk := file.read(1 << 20)):
                data += chunk
                size = max(size, len(data))
    except OSError as error:
        raise UnusableError(error.strerror) from None
    if size > MAX_MIB << 20:
        raise UnusableError(
            f"it is over the limit of {MAX_MIB} MiB; if it is joined records, give their folder instead"
        )
    return data.decode(json.detect_encoding(data), errors="replace")


def read(path: Path) -> Iterator[Document]:
    """Gives all that it can, and then raises the first cause for which it could not give more.

    The text is first divided where flight records start, so that one that is cut short cannot swallow the next.
    """
    text = text_of(path)
    if not NEXT_VALUE.search(text):
        raise UnusableError("it is empty")
    first_error = None
    start, line = 0, 1
    for end in chain((found.start() for found in RECORD_START.finditer(text)), [len(text)]):
        try:
            yield from documents_in(path, text[start:end], line)
        except UnusableError as error:
            first_error = first_error or error
        start, line = end, line + text.count("\n", start, end)
    if first_error:
        raise first_error
