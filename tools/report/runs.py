"""Reads what `onehop bench --json` and scripts/gpu-check have stored."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from documents import Document, UnusableError, shown

NEWEST_FORMAT = 1
OURS, NORM, FP8_WIRE = "onehop", "fused-rmsnorm", "fp8-wire"
BASELINES = ("flag-ring", "barrier-pull")  # the second is only in older files
# The objects in a row that hold the cost of the same call made in another way, and their series.
VARIANTS = {"in_place": f"{OURS} in place", "nccl": "NCCL", "nccl_symmetric": "NCCL symmetric"}
NOTICES = {"ping-pong-add": "add", "checked-add": "add", "checked-fence": "fence"}  # a signal that sets has no name
MODEL_SPREAD = 0.01  # of repeated runs; see docs/simulator/time-model.md
MIN_REPLAYS = 5  # for a spread that says anything
LARGEST_NUMBER = 1e18
# What must be alike for two times to be compared, with the value that a file without the field had.
WORKLOAD = {"dtype": None, "op": "sum", "hidden": None, "calls": None, "warps": None} | dict.fromkeys(
    (
        "experts",
        "top_k",
        "routing",
        "sms",
        "direct",
        "root",
        "split",
        "buffers",
        "unalign",
        "eager",
        "blocking",
        "average",
        "mode",
    )
)
SHOWN_IN_TITLE = ("dtype", "hidden", "sms", "split", "mode")
ROUTE = ("transport", "mapped_pes", "network_mode")

T = TypeVar("T")


@dataclass(frozen=True)
class Time:
    """In microseconds. The middle half of the samples lies from `low` to `high`."""

    median: float
    low: float
    high: float
    has_spread: bool = True


@dataclass(frozen=True)
class Point:
    part: str  # what shares a chart: a device call's transport, a phase of MoE, or a collective's type, op and root
    series: str
    size: int
    wrong: int
    time: Time | None
    wire_bytes: int | None
    floor_us: float | None  # older files have none

    @property
    def is_ours(self) -> bool:
        return self.series.startswith((OURS, NORM, FP8_WIRE))


@dataclass
class Run:
    path: Path
    benchmark: str
    simulated: bool
    gpu: str
    gpus: int
    pes: int
    workload: dict[str, object]
    route: dict[str, object]  # only what the file tells
    software: dict[str, object]
    empty_kernel_us: float | None
    model: dict[str, float]
    is_checked: bool
    has_row_floors: bool  # so a row without a floor has none
    points: list[Point] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return "modelled" if self.simulated else "measured"

    @property
    def title(self) -> str:
        shape = "".join(f", {name} {value}" for name in SHOWN_IN_TITLE if (value := self.workload[name]))
        return f"{self.benchmark}{shape}: {self.pes} PEs on {self.gpus} x {self.gpu}, {self.kind}"


def optional(fields: dict[str, Any], name: str, kind: type[T]) -> T | None:
    if (value := fields.get(name)) is None:
        return None
    if type(value) in (int, float) and kind in (int, float) and abs(value) < LARGEST_NUMBER:
        value = float(value) if kind is float else int(value) if value == math.floor(value) >= 0 else None
    elif kind in (int, float):
        value = None
    if not isinstance(value, kind):
        wanted = {int: "a count", float: "a number", str: "text", bool: "true or false", list: "a list"}
        raise UnusableError(f'its "{name}" is {shown(fields[name])}, and must be {wanted.get(kind, "an object")}')
    return value


def required(fields: dict[str, Any], name: str, kind: type[T]) -> T:
    if (value := optional(fields, name, kind)) is None:
        raise UnusableError(f'it lacks "{name}", so it is not as `onehop bench --json` wrote it')
    return value


def setting(fields: dict[str, Any], name: str, default: object = None) -> object:
    """A value that is only shown and compared."""
    value = fields.get(name)
    if value is None or isinstance(value, (str, bool)):
        return default if value is None else value
    return required(fields, name, int)


def objects_in(fields: dict[str, Any], name: str) -> list[dict[str, Any]]:
    if not (items := required(fields, name, list)):
        raise UnusableError(f'its "{name}" is empty')
    return [required({name: item}, name, dict) for item in items]


def time_in(cost: dict[str, Any], simulated: bool, replays: int) -> Time | None:
    """None under --check, where the model gives up, and where noise was larger than a call."""
    median = optional(cost, "model_us", float) if simulated else required(cost, "time_us", float)
    if median is None or median < 1e-9:
        return None
    if simulated:
        return Time(median, median * (1 - MODEL_SPREAD), median * (1 + MODEL_SPREAD))
    low, high = optional(cost, "p25_us", float), optional(cost, "p75_us", float)
    if low is None or high is None:  # older files have only the tail
        low, high = median, required(cost, "p99_us", float)
    return Time(median, min(low, median), max(high, median), replays >= MIN_REPLAYS)


def place_of(fields: dict[str, Any], row: dict[str, Any]) -> tuple[str, str]:
    """The library may change its algorithm with the size or the version, so all of those make one series."""
    benchmark, algorithm = fields["benchmark"], required(row, "algorithm", str)
    if algorithm.partition("-")[0] in (optional(fields, "peers", dict) or {}):
        phases = [word for word in algorithm.split("-") if word in ("dispatch", "combine")]
        return "".join(phases[:1]), algorithm
    if benchmark == "moe":
        phase, _, variant = algorithm.partition("-")
        return phase, "baseline" if variant == "baseline" else f"{OURS} {variant}".strip()
    if benchmark == "allreduce" or "floor_constants" in fields:
        part = ", ".join(f"{name} {setting(row, name)}" for name in ("dtype", "op", "root") if name in row)
        return part, algorithm if algorithm.startswith((*BASELINES, NORM, FP8_WIRE)) else OURS
    if "transport" not in row:
        raise UnusableError(f"its benchmark {shown(benchmark)} is no collective or moe, and has no device call's rows")
    return required(row, "transport", str), f"{OURS} {NOTICES.get(algorithm, '')}".strip()


def route_of(fields: dict[str, Any], rows: list[dict[str, Any]]) -> dict[str, object]:
    route: dict[str, object] = {name: setting(fields, name) for name in ROUTE if name in fields}
    if transports := sorted({required(row, "transport", str) for row in rows if "transport" in row}):
        route["transport"] = " and ".join(transports)
    elif "transport" not in route and fields["benchmark"] == "allreduce":  # older files tell it by the algorithm
        spans_nodes = any(row["algorithm"] in ("direct", "rails", "split-rails") for row in rows)
        route["transport"] = "network" if spans_nodes else "nvlink" if fields["hardware"]["gpus"] > 1 else "same-gpu"
    return route


def check_version(version: int) -> None:
    if version > NEWEST_FORMAT:
        raise UnusableError(f"its format_version is {version}; it needs a newer onehop than this one")


def read_run(path: Path, fields: dict[str, Any]) -> Run:
    check_version(required(fields, "format_version", int))
    hardware, model = required(fields, "hardware", dict), optional(fields, "model", dict) or {}
    run = Run(
        path=path,
        benchmark=required(fields, "benchmark", str),
        simulated=required(fields, "simulated", bool),
        gpu=required(hardware, "gpu", str),
        gpus=required(hardware, "gpus", int),
        pes=required(fields, "pes", int),
        workload={name: setting(fields, name, default) for name, default in WORKLOAD.items()},
        route={},
        software={"onehop": setting(fields, "onehop_version"), "CUDA driver": setting(hardware, "cuda_driver")},
        empty_kernel_us=optional(fields, "empty_kernel_us", float),
        model={name: required(model, name, float) for name in model},
        is_checked=optional(fields, "checked", bool) is not False,
        has_row_floors="floor_constants" in fields,
    )
    rows, replays = objects_in(fields, "rows"), optional(fields, "replays", int) or 0
    for row in rows:
        part, series = place_of(fields, row)
        costs = {series: row} | {name: optional(row, key, dict) for key, name in VARIANTS.items()}
        for name, cost in costs.items():
            if cost is not None:
                size, wrong = required(row, "bytes", int), required(cost, "wrong", int) if run.is_checked else 0
                time, wire_bytes = time_in(cost, run.simulated, replays), optional(cost, "wire_bytes", int)
                run.points.append(Point(part, name, size, wrong, time, wire_bytes, optional(row, "floor_us", float)))
    run.route = route_of(fields, rows)
    return run


def read_survey(document: Document) -> list[Run]:
    check_version(required(document.fields, "format_version", int))
    runs = [
        read_run(document.path, result | {"mode": required(mode, "mode", str)})
        for mode in objects_in(document.fields, "modes")
        for step in objects_in(mode, "steps")
        if (result := optional(step, "result", dict))
    ]
    if not runs:
        raise UnusableError('it is a survey in which no benchmark finished; its "remarks" say why')
    return runs


def read_runs(document: Document) -> list[Run]:
    if not document.is_whole:
        raise UnusableError("it is cut short or damaged; run the benchmark again")
    if "modes" in document.fields:
        return read_survey(document)
    if "runs" not in document.fields:
        return [read_run(document.path, document.fields)]
    check_version(optional(document.fields, "format_version", int) or 1)  # older files have none
    return [read_run(document.path, required(run, "result", dict)) for run in objects_in(document.fields, "runs")]
