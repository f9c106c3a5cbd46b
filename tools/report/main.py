"""`onehop report`: reads the files that onehop writes, and hands each kind to its reporter."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import comparison
import diagnosis
import documents
import svg_plot
import text_plot
from charts import Chart, charts_of
from documents import Document, Kind, UnusableError
from runs import Run, read_runs
from words import printable

REFUSED = 2
DESCRIPTION = f"""\
Flight records: merges those of a job's PEs, and says which PE was absent, different, slow or wrong.
  Records may be missing or cut short. The exit status is 1 if none could be used.
Output of `onehop bench --json` or `onehop survey`, or gpu-check's bench.json: plots latency against size.
Two such files, a stored one and then a new one: compares them.
  The exit status is 0 for PASS, 1 for FAIL, 2 if they cannot be compared, and 3 for INCONCLUSIVE.
A file may have up to {documents.MAX_MIB} MiB, and a folder any number of files."""


def complain(message: str) -> None:
    print(f"onehop report: {printable(message)}", file=sys.stderr)


def files_in(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        if not os.path.isdir(path):  # which, unlike Path's, leaves every error to the reader
            yield path
        elif records := sorted(path.glob("onehop-*.json")):
            yield from records
        else:
            complain(f"{path} holds no onehop-*.json; a failure writes them only where ONEHOP_RECORD_DIR is set")


def say(lines: list[str]) -> None:
    with open(1, "w", encoding="utf-8", closefd=False) as output:
        output.writelines(f"{printable(line)}\n" for line in lines)


def percentage(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) <= 1000:
            return value / 100
    raise argparse.ArgumentTypeError(f"'{text}' is not a percentage such as 5 or 2.5%")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="onehop report", description=DESCRIPTION, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "paths",
        metavar="FILE",
        nargs="+",
        type=Path,
        help="a benchmark's JSON, a flight record, or a folder of records",
    )
    add("--svg", metavar="OUT.svg", type=Path, help="also write the plots to this image")
    add("--plot", action="store_true", help="plot two files, and do not compare them")
    add("--tolerance", metavar="PERCENT", type=percentage, default=0.05, help="the slowdown that passes (default 5)")
    options = parser.parse_intermixed_args()
    if options.svg and options.svg.suffix.lower() != ".svg":
        parser.error(f"--svg takes the image to write, whose name ends in .svg, not {options.svg}")
    return options


def read_file(path: Path, records: list[Document], kinds: set[Kind]) -> list[Run] | None:
    """Adds its flight records and its kinds, and returns its benchmark runs; None if any of it is unusable."""
    runs: list[Run] = []
    n_records = len(records)
    try:
        for document in documents.read(path):
            kinds.add(document.kind)
            if document.kind is Kind.FLIGHT_RECORD:
                records.append(document)
            elif document.kind is Kind.BENCHMARK:
                runs += read_runs(document)
            else:
                raise UnusableError(f"it is {document.kind.value}, and neither a flight record nor a benchmark's")
    except UnusableError as error:
        complain(f"skipping {'part of ' if len(records) > n_records else ''}{path}: {error}")
        return None
    return runs


def write_image(path: Path | None, charts: list[Chart]) -> None:
    if not path:
        return
    try:
        if charts:
            path.write_text(svg_plot.image(charts), encoding="utf-8")
        else:
            complain(f"there is no benchmark to plot in {path}")
    except OSError as error:
        complain(f"cannot write {path}: {error.strerror}")
        sys.exit(REFUSED)


def compare(stored: list[Run] | None, new: list[Run] | None, options: argparse.Namespace) -> int:
    try:
        if not stored or not new:
            raise comparison.IncomparableError("without two benchmark files that can be read")
        pairs = comparison.pair_up(stored, new)
    except comparison.IncomparableError as error:
        complain(f"cannot compare {error}. --plot draws each file alone.")
        return REFUSED
    verdict, lines = comparison.compare(pairs, new, options.tolerance)
    say(lines)
    write_image(options.svg, [chart for before, after in pairs if after for chart in charts_of(after[-1], before[-1])])
    return verdict.value


def plot(runs: list[Run], image: Path | None) -> None:
    charts: list[Chart] = []
    n_files = len({run.path for run in runs})
    for run in runs:
        for chart in charts_of(run):
            if n_files > 1:
                chart.notes.insert(0, f"From {run.path}.")
            say([*[""] * bool(charts), *text_plot.plot(chart)])
            charts.append(chart)
    write_image(image, charts)


def main() -> int:
    options = parse_options()
    records: list[Document] = []
    kinds: set[Kind] = set()
    by_file = [read_file(path, records, kinds) for path in files_in(options.paths)]
    runs = [run for found in by_file for run in found or []]
    # A broken file must not turn a comparison into a plot, whose exit status would read as a verdict.
    if len(options.paths) == len(by_file) == 2 and Kind.BENCHMARK in kinds and not records and not options.plot:
        return compare(by_file[0], by_file[1], options)
    findings = diagnosis.report(records, complain) if records else []
    say(findings)
    plot(runs, options.svg)
    return 0 if (findings or runs) and not comparison.count_wrong(runs) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(MemoryError):  # leaving it frees the memory for the message
        try:
            sys.exit(main())
        except OSError as error:
            complain(f"cannot write the report: {error.strerror}")
            sys.exit(REFUSED)
    complain("there is not enough memory for these files; give fewer, or raise `ulimit -v`")
    sys.exit(REFUSED)
