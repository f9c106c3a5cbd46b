"""A job whose PEs are all well goes on, however slow one is, and a wait that can never end is not left to hang."""

import re

from jobs import SIMULATED, JobTest
from support import BUILD_DIR, main

WAITS = BUILD_DIR / "tests/failures/failures-waits"
TIMEOUT_STATUS = 4


class WaitsTest(JobTest):
    NODES = 1

    def play(self, *scene, status=0, **options):
        env = {"ONEHOP_TIMEOUT": None, "GPUSIM_SMS": 8} | {f"ONEHOP_{k.upper()}": v for k, v in options.items()}
        self.launch(*SIMULATED, "-n", 2, "--nodes", self.NODES, WAITS, *scene, env=env, status=status)
        return self.result.stderr

    def assert_warnings(self, log, count, awaited, call):
        """A busy machine may add warnings of other waits, but not in the same call."""
        found = re.findall(rf"warning: PE 0 has waited 500 ms for (.*) in {call}, and goes on", log)
        self.assertEqual(found, [awaited] * count, log)


class Slow(WaitsTest):
    def test_each_long_wait_is_warned_of_once(self):
        for call, awaited, name, timeout in (
            ("host", "PE 1", "onehop_host_barrier", None),
            ("barrier", "PE 1", "barrier . on the GPU", "none"),
            ("sum", "PE 1", r"an AllReduce of 1 FP32 \(sum\)", None),
            ("signal", "an unknown sender", r"a wait for the word at heap offset \d+", None),
        ):
            with self.subTest(call):
                self.assert_warnings(
                    self.play("late_twice", call, warn_after="500ms", timeout=timeout), 2, awaited, name
                )

    def test_so_is_a_wait_in_init(self):
        self.assertIn("PE 0 has waited 500 ms for PE 1 in onehop_init", self.play("late_to_init", warn_after="500ms"))

    def test_finalize_waits_unless_a_timeout_is_set(self):
        self.assert_warnings(self.play("late_to_finalize", warn_after="500ms"), 1, "PE 1", "onehop_finalize")
        log = self.play("late_to_finalize", timeout="2s", patient="on", status=TIMEOUT_STATUS)
        self.assertIn("PE 1 did not arrive in onehop_finalize within 2 s", log)

    def test_a_pe_that_has_left_is_not_waited_for(self):
        for call in ("host", "join", "barrier", "two_barriers", "sum"):
            with self.subTest(call):
                self.play("leaves_early", call, timeout="none")


class Suspended(WaitsTest):
    def test_the_time_counts_towards_no_deadline(self):
        for call in ("host", "sum"):
            with self.subTest(call):
                self.assertNotIn("onehop:", self.play("suspended", call, timeout="3s", warn_after="3s"))


class Halves(WaitsTest):
    def test_only_one_goes_on(self):
        log = self.play("halves", heartbeat_timeout="2s")
        self.assertIn("PE 1: goes on" if self.NODES == 1 else "PE 1: onehop_shrink found exactly half", log)
        self.assertNotIn("PE 0: goes on", log)


class Forked(WaitsTest):
    def test_a_child_harms_nothing(self):
        self.play("forks", record_dir="records")
        self.assertEqual(list(self.dir.glob("records/*")), [])


class TwoNodes(Suspended, Halves, Forked):
    NODES = 2

    def test_a_pe_that_has_left_is_not_waited_for(self):
        self.play("leaves_early", "sum", timeout="none")


if __name__ == "__main__":
    main()
