"""The software NIC under `onehop run`."""

import re
from pathlib import Path

import support

PROGRAMS = support.BUILD_DIR / "tests/nic"
ORDERINGS = PROGRAMS / "nic-orderings"
SEEDS = range(1, 4)


def line(file, name):
    source = Path(__file__).with_name(file).read_text().splitlines()
    (number,) = (i + 1 for i, text in enumerate(source) if text.endswith(f"// line: {name}"))
    return f"{file}:{number}"


class Check(support.TestCase):
    def checked(self, *cases, seed=1, **options):
        return self.onehop("run", "--sim", "--check", "--seed", seed, "-n", 1, ORDERINGS, *cases, **options)

    def test_correct_protocols_pass(self):
        names = (
            "put_with_signal",
            "put_rung_by_host",
            "get",
            "ordered_write_as_flag",
            "doorbell_before_record",
            "narrow_source",
            "narrow_source_through_other_nic",
        )
        for seed in SEEDS:
            result = self.checked(*(f"good_{name}" for name in names), seed=seed)
            self.assertEqual(len(re.findall("^ok ", result.stdout, re.MULTILINE)), len(names))
            self.assertNotIn("gpusim:", result.stderr)

    def test_each_flaw_is_a_race_between_the_right_accesses(self):
        wqe, record = line("ring.cuh", "wqe"), line("ring.cuh", "record")
        payload, reader = line("orderings.cu", "payload"), line("orderings.cu", "reader")
        races = {
            "narrow_fences": (wqe, "read of a WQE by PE 0, NIC 0", "a release at .sys scope"),
            "narrow_fences_rung_by_host": (wqe, "read of a WQE"),
            "narrow_source_on_host": (line("orderings.cu", "source"), "only for a GPU's own memory"),
            "narrow_source_on_other_gpu": (line("orderings.cu", "source"), "only for a GPU's own memory"),
            "unfenced_record": (record, "read of the doorbell record"),
            "unfenced_payload": (payload, "read of a write's source"),
            "write_as_flag": (reader, "RDMA write by PE 0, NIC 1", "Nothing orders two writes"),
            "no_acquire": (reader, "RDMA write", "an acquire at .sys scope of a later atomic"),
            "early_reuse": (payload, "read of a write's source", "in use"),
            "no_acknowledgement": (reader, "RDMA write"),
            "rival_atomic": ("RDMA atomic", "do not exclude each other"),
            "get_without_dump": ("write of a result", "plain load"),
        }
        for name, parts in races.items():
            for seed in SEEDS:
                with self.subTest(name, seed=seed):
                    result = self.checked(f"bad_{name}", seed=seed, status=None)
                    self.assertNotEqual(result.returncode, 0)
                    reports = result.stderr.split("gpusim: race")[1:]
                    self.assertTrue(any(all(part in text for part in parts) for text in reports), result.stderr)

    def test_a_job_is_stuck_only_if_the_nic_has_no_work(self):
        impatient = {"GPUSIM_STUCK_SECONDS": 1, "GPUSIM_WARN_SECONDS": 1}
        self.assertNotIn("gpusim:", self.checked("slow_nic", env=impatient).stderr)
        self.assertIn("gpusim: deadlock", self.checked("forgotten_doorbell", env=impatient, status=None).stderr)


class Launch(support.TestCase):
    def test_dlopen_finds_the_stand_ins_and_a_setting_can_name_a_node(self):
        options = ("--sim", "-n", 2, "--nodes", 2)
        result = self.onehop("run", *options, PROGRAMS / "nic-count", env={"GPUSIM_NIC": "none@1"})
        self.assertEqual(sorted(result.stdout.splitlines()), ["node 0 has 8 mlx5 NICs", "node 1 has 0 mlx5 NICs"])

    def test_a_bad_setting_fails_the_run(self):
        result = self.onehop("run", "--sim", PROGRAMS / "nic-count", env={"GPUSIM_NIC_FAIL_AT": 0}, status=None)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("GPUSIM_NIC_FAIL_AT=0 is not a whole number from 1", result.stderr)

    def test_a_fault_fails_the_run_and_an_error_completion_does_not(self):
        self.onehop("run", "--sim", PROGRAMS / "nic-rings", "a_malformed_request_fails")
        result = self.onehop("run", "--sim", PROGRAMS / "nic-rings", "a_wrong_doorbell_is_a_fault", status=None)
        self.assertEqual(result.stdout, "ok a_wrong_doorbell_is_a_fault\n")
        self.assertNotEqual(result.returncode, 0)

    def test_two_nodes_print_one_profile_with_the_network_apart(self):
        report = self.onehop("run", "--profile", PROGRAMS / "nic-peers", "a_kernel_adds_ten_times").stderr
        self.assertEqual(report.count("profile of 2 processes"), 1, report)
        self.assertRegex(report, "early us +net hops +net in +net out +kernel")
        (row,) = (text.split() for text in report.splitlines() if text.endswith(" add_many"))
        self.assertEqual((row[4], row[6], row[7], row[10], row[11]), ("0", "0", "0", "80", "80"))
        self.assertNotIn("too short", report)

    def test_a_line_of_the_profile_has_no_crossings_of_earlier_launches(self):
        report = self.onehop("run", "--profile", PROGRAMS / "nic-timing", "the_crossings_of_launches_add_up").stderr
        (row,) = (text.split() for text in report.splitlines() if text.endswith(" run_one"))
        self.assertEqual((row[1], row[5], row[9]), ("3", "2", "2"))  # calls, fences and network hops


if __name__ == "__main__":
    support.main()
