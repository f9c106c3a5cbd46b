"""`onehop report` on files that are huge, damaged, or saved by other programs."""

import contextlib
import copy
import io
import json
import math
import os
import resource
import sys
from unittest import mock
from xml.etree import ElementTree

import support
from support import ONEHOP, SOURCE_DIR

sys.path.insert(0, str(SOURCE_DIR / "tools/report"))
import main as report

RELEASED = SOURCE_DIR / "tests/tools/released"
LIMIT = 512 << 20
FINDING = "PE 1 never entered AllReduce 2, where PE 0 waited. The host had not called it there."


def record(pe, **changes):
    """Of two PEs, the second of which has skipped a call."""
    call = {"team": "t", "channel": None, "kind": "AllReduce", "call": "an AllReduce of 8 BF16", "series": "collective"}
    calls = [{**call, "number": number} for number in range(2 - pe, 0, -1)]
    incident = {"what": "wait", "interrupted": False, "peer": 1, "heap_offset": 8, "expected": "x", "seen": None}
    on_host = {"team": "t", "kind": "onehop_malloc", "age_ns": 5, "number": 1, "returned": True}
    return {
        "format": "onehop-flight-record",
        "format_version": 1,
        "world": "w",
        "pe": pe,
        "n_pes": 2,
        "time": "2026-03-02T11:07:45Z",
        "uptime_ns": 5 * 10**9,
        "host": "node17",
        "gpu": "GPU-8f6c",
        "failure": {"status": "ONEHOP_ERR_TIMEOUT", "blamed_pe": 1, "message": "PE 1 did not send its part"},
        "incidents": [] if pe else [incident],
        "teams": [{"team": "t", "host_calls": 1, "enqueued": len(calls), "captured": 0}],
        "waits": [{"total_ns": 9, "longest_ns": 1}, {"total_ns": 9, "longest_ns": 1}],
        "on_streams": {"count": len(calls), "quiet_ns": 3 * 10**9, "operations": calls},
        "on_host": {"count": 1, "operations": [on_host]},
        **changes,
    }


def text_of(pe, **changes):
    return json.dumps(record(pe, **changes), indent=1, ensure_ascii=False) + "\n"


def places_in(value, place=()):
    yield place
    for key in value if isinstance(value, dict) else range(min(len(value), 2)) if isinstance(value, list) else ():
        yield from places_in(value[key], (*place, key))


class Case(support.TestCase):
    def report_here(self, *arguments):
        """In this process, where a thousand runs are quick, and an exception fails the test."""
        lines, errors = [], io.StringIO()
        argv = ["report", *map(str, arguments)]
        with mock.patch("sys.argv", argv), mock.patch("main.say", lines.extend), contextlib.redirect_stderr(errors):
            report.main()
        return lines, errors.getvalue()

    def shell(self, script, status):
        errors = self.call("bash", "-c", script, ONEHOP, status=status).stderr
        self.assertNotIn("Traceback", errors)
        return errors


class Size(Case):
    def test_the_limit_is_stated_and_held(self):
        self.assertIn("up to 512 MiB", self.onehop("report", "--help").stdout)
        os.truncate(self.write("huge.json", "{"), LIMIT + 1)
        # So little memory shows that it is not read.
        self.assertIn("over the limit of 512 MiB", self.shell('ulimit -v 200000; "$0" report huge.json', 1))
        for script in ('"$0" report /dev/zero', 'yes { | "$0" report /dev/stdin'):
            self.assertIn("over the limit of 512 MiB", self.shell(f"ulimit -v 1000000; {script}", 1))

    def test_a_lack_of_memory_or_room_is_named(self):
        os.truncate(self.write("large.json", "{"), LIMIT)
        self.assertIn("not enough memory", self.shell('ulimit -v 200000; "$0" report large.json', 2))
        self.write("0.json", text_of(0))
        self.assertIn("No space left", self.shell('"$0" report 0.json >/dev/full', 2))

    def test_time_grows_with_the_size_and_no_faster(self):
        def cpu_seconds(*texts):
            paths = [self.write(f"{i}.json", text) for i, text in enumerate(texts)]
            before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
            self.assertNotIn("Traceback", self.onehop("report", *paths, status=None).stderr)
            return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

        whole, run = text_of(0), (RELEASED / "timed.json").read_text()
        inputs = {
            "whole records": lambda n: [whole * n],
            "cut ones, each open for the next": lambda n: [whole[: whole.index('"teams"') + 10] * n],
            "huge worlds": lambda n: ["".join(text_of(0, world=str(i), n_pes=1 << 20) for i in range(n))],
            "repeated benchmarks": lambda n: [run * n] * 2,
        }
        for name, make in inputs.items():
            with self.subTest(name):
                # Ten times the input takes a hundred times as long in a reader that goes back.
                self.assertLess(cpu_seconds(*make(5000)), 30 * max(cpu_seconds(*make(500)), 0.1))


class Damage(Case):
    def test_no_cut_costs_the_next_record(self):
        earlier = text_of(0, uptime_ns=1)
        for length in range(1, len(earlier)):
            between = ("", "\n", "\0\0")[length % 3]
            path = self.write("joined.json", between.join([earlier[:length], text_of(1), earlier[:length], text_of(0)]))
            lines, _ = self.report_here(path)
            self.assertIn(FINDING, lines, length)

    def test_other_text_between_records_is_named(self):
        path = self.write("log.txt", f"{text_of(0)}srun: error: task 1\n{'[' * 10**5}\n{text_of(1)}")
        result = self.onehop("report", path)
        self.assertIn(FINDING, result.stdout)
        line = text_of(0).count("\n") + 1
        self.assertRegex(result.stderr, f"^onehop report: skipping part of .*line {line}, 'srun: error: task 1'\n$")

    def test_what_is_no_input_is_named(self):
        for text, words in (
            ('{"a":' * 10**5, "nested too deeply"),
            (text_of(0).replace(": 9", ": 9" + "0" * 400), '"total_ns" has more than 64 bits'),
            (text_of(0).replace(": 9", ": 9" + "0" * 5000), "too long|64 bits"),
            (text_of(0, uptime_ns=math.nan), '"uptime_ns" is nan'),
            ("onehop bench: running on the simulator\n{}", "line 1, 'onehop bench: running"),
            ("\ufeff\r\n", "it is empty"),
        ):
            self.assertRegex(self.onehop("report", self.write("a.json", text), status=1).stderr, words)
        self.assertIn("too long", self.onehop("report", "x" * 5000, status=1).stderr)

    def test_any_value_may_be_anything(self):
        deep = "[" * 950 + "]" * 950
        odd = ("null", "true", "-1", "0", "1e-300", "1e999", "NaN", "9" * 17, "9" * 400, '"\\ud800"', "{}", "[]", deep)
        other = self.write("other.json", text_of(1))
        samples = [(record(0), [other])]
        for name in ("allreduce", "put", "timed"):
            path = RELEASED / f"{name}.json"
            samples += [(json.loads(path.read_text()), [path, *more]) for more in ([], ["--plot"])]
        for sample, arguments in samples:
            for *way, key in list(places_in(sample))[1:]:
                changed = inner = copy.deepcopy(sample)
                for step in way:
                    inner = inner[step]
                inner[key] = "HERE"
                for value in odd:
                    path = self.write("odd.json", json.dumps(changed).replace('"HERE"', value))
                    with self.subTest(place=(*way, key), value=value[:20]):
                        self.report_here(path, *arguments, "--svg", self.dir / "odd.svg")


class Saved(Case):
    def test_encodings_and_line_ends_change_nothing(self):
        for texts in ([text_of(0), text_of(1, host="nœud")], [(RELEASED / "put.json").read_text()] * 2):
            clean = self.report_here(self.write("a.json", "".join(texts)))
            self.assertTrue(clean[0] and not clean[1])
            for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"):
                for line_end in ("\r\n", "\r"):
                    data = b"".join(text.replace("\n", line_end).encode(encoding) for text in texts)
                    (self.dir / "a.json").write_bytes(data)
                    self.assertEqual(self.report_here(self.dir / "a.json"), clean, encoding)

    def test_text_stays_text(self):
        name = '\x1b[2J\n\ud800</text><script a="&">'
        shown = '?[2J ?</text><script a="&">'
        path = self.write(
            "a.json", text_of(0) + json.dumps(record(1, host=name)) + json.dumps({**record(0), "pe": name})
        )
        result = self.onehop("report", path)
        self.assertIn(f"PE 1 ran on host {shown}, with", result.stdout)
        self.assertNotIn("\x1b", result.stderr)

        run = json.loads((RELEASED / "timed.json").read_text())
        run["hardware"]["gpu"] = name
        self.assertIn(shown, self.onehop("report", self.write("b.json", json.dumps(run)), "--svg", "b.svg").stdout)
        self.assertIn(shown, "".join(ElementTree.parse(self.dir / "b.svg").getroot().itertext()))


if __name__ == "__main__":
    support.main()
