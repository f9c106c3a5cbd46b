"""The library's threads under ThreadSanitizer: the control thread, the abort thread, the doorbell thread, the
proxy, and PEs that are threads. Meson lists these only in a build with that sanitizer."""

from pathlib import Path

from jobs import PROGRAM_DIR, SIMULATED, JobTest
from support import BUILD_DIR, main

SUPPRESSIONS = Path(__file__).with_name("tsan.supp")
STRICT = {"TSAN_OPTIONS": f"halt_on_error=1:suppressions={SUPPRESSIONS}", "SOAK_CALLS": 100}
NETWORK_MODES = ("ibgda-gpu", "ibgda-cpu", "proxy")


class RaceTest(JobTest):
    def call(self, *command, env=None, **options):
        result = super().call(*command, env={**STRICT, **(env or {})}, **options)
        self.assertNotIn("ThreadSanitizer", result.stderr)
        return result

    def api(self, program, n_threads, *cases, **env):
        program = BUILD_DIR / f"tests/api/api-{program}"
        self.assertIn("ok ", self.call(*SIMULATED, program, "--threads", n_threads, *cases, env=env).stdout)


class PesAsThreads(RaceTest):
    def test_the_build_is_instrumented(self):
        self.assertIn("__tsan_read", self.call("readelf", "--dyn-syms", BUILD_DIR / "host/libonehop.so").stdout)

    def test_worlds_teams_and_memory(self):
        for program in ("worlds", "teams", "memory", "streams"):
            with self.subTest(program):
                self.api(program, 4 if program != "streams" else 2)

    def test_collectives_with_multicast(self):
        self.api("soak", 3, "--own-gpus", GPUSIM_MULTICAST=1, ONEHOP_MULTICAST="stores")

    def test_threads_of_several_processes(self):
        self.assert_all(self.job(2, "--via", "id", "--threads", 2, "work"), 4)


class NetworkThreads(RaceTest):
    def test_collectives(self):
        for mode in NETWORK_MODES:
            with self.subTest(mode):
                self.api("soak", 2, "--own-gpus", ONEHOP_NVLINK="off", ONEHOP_NET=mode)

    def test_a_failed_request(self):
        for mode in NETWORK_MODES:
            with self.subTest(mode):
                env = {"ONEHOP_NET": mode, "GPUSIM_NIC_FAIL_AT": "3@1"}
                self.assert_all(self.job(2, "init", nodes=2, env=env), 2, "NETWORK")


class Failures(RaceTest):
    def test_the_control_channel(self):
        self.call(BUILD_DIR / "tests/unit/unit-control")

    def test_a_pe_leaves(self):
        for scenario, status in (("exit", "PEER_LOST"), ("abort", "ABORTED")):
            with self.subTest(scenario):
                reports = self.job(4, scenario, nodes=2, env={"ONEHOP_NET": "proxy"})
                self.assert_all([report for report in reports if report["pe"] != "2"], 3, status, field="wait")

    def test_records_stragglers_and_shrinking(self):
        scenes = BUILD_DIR / "tests/failures/failures-scenes"
        slow = {"GPUSIM_SLOW": "pe=2,delay_us=100000"}  # else the load picks a straggler, for whom not all wait most
        for scene, env in (("lost_signal", {}), ("timed", slow), ("shrink_twice", {})):
            with self.subTest(scene):
                self.call(*SIMULATED, "-n", 4, scenes, scene, env={"ONEHOP_RECORD_DIR": self.dir, **env})

    def test_each_call_of_init_fails(self):
        env = {"ONEHOP_HEAP_SIZE": "2M", "ONEHOP_CHANNELS": 2, "GPUSIM_SMS": 4, "GPUSIM_GPUS": 2}
        self.call(*SIMULATED, PROGRAM_DIR / "launch-failed-calls", 0, "threads", env=env)


if __name__ == "__main__":
    main()
