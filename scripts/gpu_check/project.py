"""Builds the project, and runs its device tests."""

from __future__ import annotations

import fnmatch
import json
import math
import shutil
from typing import Any

from .steps import BUILD_ENDS, SOURCE_ROOT, TESTS_END, TESTS_LOG, Runner, Step


def describe_machine(runner: Runner) -> None:
    if not runner.simulated and shutil.which("nvidia-smi"):
        runner.run("nvidia-smi", ["nvidia-smi"], min(20.0, runner.seconds_left(BUILD_ENDS)))


def build(runner: Runner, only_configure: bool) -> None:
    if not (runner.build_dir / "build.ninja").exists():
        setup = ["meson", "setup", str(runner.build_dir), str(SOURCE_ROOT)]
        setup += [] if runner.simulated else ["-Dtest_machine_code=enabled"]
        if runner.run("configure", setup, runner.seconds_left(BUILD_ENDS)).verdict != "ok":
            return
    if not only_configure:
        # Going on after an error lets the programs that do compile be tested.
        command = ["ninja", "-C", str(runner.build_dir), "-k", "0", "all", "meson-test-prereq"]
        runner.run("build", command, runner.seconds_left(BUILD_ENDS))


def chosen_tests(runner: Runner, patterns: list[str]) -> list[dict[str, Any]]:
    suite = "api" if runner.simulated else "gpu"
    try:
        listed = json.loads((runner.build_dir / "meson-info/intro-tests.json").read_text())
    except OSError:
        runner.steps.append(Step("tests", "failed", f"{runner.build_dir} is not configured"))
        return []
    tests = [test for test in listed if any(name.endswith(f":{suite}") for name in test["suite"])]
    chosen: list[dict[str, Any]] = []
    for pattern in patterns:
        matches = [test for test in tests if fnmatch.fnmatchcase(test["name"], pattern)]
        if not matches:
            runner.steps.append(Step("tests", "failed", f"no test of the suite '{suite}' matches '{pattern}'"))
        chosen += [test for test in matches if test not in chosen]
    return chosen


def run_tests(runner: Runner, patterns: list[str]) -> None:
    for test in chosen_tests(runner, patterns):
        own_limit = test["timeout"] if test["timeout"] > 0 else math.inf
        limit = min(own_limit, runner.limit(until=TESTS_END))
        directory = test["workdir"] or str(runner.build_dir)
        runner.run(f"test {test['name']}", test["cmd"], limit, log=TESTS_LOG, env=test["env"], cwd=directory)
