"""One of 8 PEs on 2 nodes is killed or stopped. With STOPS_ALL=1 set, each phase is tried both ways, with several
victims, and held to the 2 s that a loaded machine cannot promise."""

import os
import re

from jobs import SANITIZED, SIMULATED, JobTest
from support import BUILD_DIR, main

STOPS = BUILD_DIR / "tests/failures/failures-stops"
ALL = bool(os.environ.get("STOPS_ALL"))
ONLY_WITH_ALL = {"KILL": (), "STOP": ("before_init", "connecting", "admitting")}
SILENCE, INIT_TIMEOUT, SLACK = 3, 4, 2 if ALL else 20


def is_before_heartbeats(phase, victim):
    return phase in ("before_init", "bootstrap", "connecting") or (phase, victim) == ("admitting", 0)


class StopsTest(JobTest):
    def strike(self, phase, signal, victim=5, **env):
        """Returns the survivors' reports, and the victim's if it has one."""
        for leftover in self.dir.iterdir():
            leftover.unlink()
        env = {"ONEHOP_QUEUES": 1, "ONEHOP_CHANNELS": 2, "TMPDIR": self.dir, "TEST_MARK": self.dir, **env}
        grace = "2min" if signal == "KILL" else "2s"
        command = (*SIMULATED, "-n", 8, "--nodes", 2, "--grace", grace, STOPS, phase, signal, victim)
        reports = self.launch(*command, env=env, status=137 if signal == "KILL" else 0)
        survivors = [report for report in reports if report["pe"] != str(victim)]
        self.assert_all(survivors, 7, "PEER_LOST" if signal == "KILL" else "TIMEOUT", f"^PE {victim} ", "phase")
        self.assertEqual({report["survivors"] for report in survivors}, {"7"})
        self.assertEqual({report["sockets_left"] for report in reports}, {"0"})
        if not is_before_heartbeats(phase, victim):
            self.assertEqual(len({report["phase_message"] for report in survivors}), 1)
        lines = re.findall(rf"^onehop: error: (?!PE {victim},).*: PE {victim} .*; .*", self.result.stderr, re.MULTILINE)
        self.assertIn(
            len(lines), (7, 8) if signal == "STOP" and is_before_heartbeats(phase, victim) else (7,), self.result.stderr
        )
        self.assert_nothing_is_left()
        return survivors, next((report for report in reports if report not in survivors), {})

    def assert_nothing_is_left(self):
        ours = r"struck|(started|ready|survivors)\..*"
        self.assertEqual([path.name for path in self.dir.iterdir() if not re.fullmatch(ours, path.name)], [])
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{pid}/cmdline", "rb") as command:
                    is_ours = bytes(STOPS) in command.read() and os.readlink(f"/proc/{pid}/cwd") == str(self.dir)
            except OSError:
                continue
            self.assertFalse(is_ours, f"process {pid} is left")

    def each_phase(self, signal):
        for phase in self.call(*SIMULATED, STOPS, "--list").stdout.split():
            if not ALL and (
                phase in ONLY_WITH_ALL[signal] or (SANITIZED and signal == "STOP" and phase != "allreduce")
            ):
                continue
            for victim in (5, 0, 3) if ALL else (5,):
                if victim or phase != "connecting":  # PE 0 calls nobody
                    yield phase, victim

    def assert_within(self, reports, seconds, label):
        slowest = max(float(report["seconds"]) for report in reports)
        print(f"{label}: {slowest:.2f} s", flush=True)
        self.assertLess(slowest, seconds)


class Kill(StopsTest):
    def test_each_phase(self):
        for phase, victim in self.each_phase("KILL"):
            with self.subTest(phase=phase, victim=victim):
                survivors, _ = self.strike(phase, "KILL", victim)
                self.assert_within(survivors, SLACK, f"{phase}, PE {victim}")  # the timeout is 60 s


class Stop(StopsTest):
    def test_each_phase(self):
        for phase, victim in self.each_phase("STOP"):
            with self.subTest(phase=phase, victim=victim):
                meets = is_before_heartbeats(phase, victim)
                env = {"ONEHOP_TIMEOUT": INIT_TIMEOUT} if meets else {"ONEHOP_HEARTBEAT_TIMEOUT": SILENCE}
                survivors, woken = self.strike(phase, "STOP", victim, **env)
                self.assert_within(survivors, (INIT_TIMEOUT if meets else SILENCE) + SLACK, f"{phase}, PE {victim}")
                self.assertNotEqual(woken["phase"], "ONEHOP_OK")
                if "shrink" in woken:
                    self.assert_all([woken], 1, "PEER_LOST", "the others gave it up", "shrink")

    def test_a_wait_for_a_healthy_neighbour_ends_first(self):
        survivors, _ = self.strike("put_loop", "STOP", ONEHOP_HEARTBEAT_TIMEOUT="none", TEST_KERNEL_TIMEOUT=3)
        self.assert_all(survivors, 7, "TIMEOUT", "^PE 5 has sent no heartbeat", "phase")


if __name__ == "__main__":
    main()
