"""What the real benchmark prints on the simulator."""

import json

import support

TOKEN_BYTES = 7168 * 2
SIGNATURE_BYTES = 16
ALGORITHMS = ("one-shot", "flag-ring")


def floor_us(wire_bytes):
    """A launch, reading the input, and one crossing at the link's bandwidth."""
    return 1 + 0.16 + 0.495 + wire_bytes / 360e3


class Results(support.TestCase):
    def bench(self, arguments, **options):
        return self.onehop("bench", "allreduce", "--sim", *arguments.split(), **options)

    def test_one_token_on_eight_pes_crosses_once_without_a_fence(self):
        result = json.loads(self.bench("--pes 8 --tokens 1,2 --json").stdout)
        self.assertEqual((result["format_version"], result["simulated"], result["pes"]), (1, True, 8))
        self.assertEqual(result["hardware"]["gpus"], 8)
        expected = [
            {
                "tokens": tokens,
                "bytes": tokens * TOKEN_BYTES,
                "algorithm": "one-shot",
                "wrong": 0,
                "wire_bytes": 7 * (tokens * TOKEN_BYTES + SIGNATURE_BYTES),
                "sys_fences": 0,
                "hops": 1,
            }
            for tokens in (1, 2)
        ]
        for row in result["rows"]:
            self.assertGreater(row.pop("model_us"), floor_us(row["wire_bytes"]))
            del row["floor_us"]
        self.assertEqual(result["rows"], expected)

    def test_the_flight_recorder_adds_at_most_a_tenth_of_a_microsecond(self):
        """That is what one H100 measured. Few PEs show it first."""
        for pes in (2, 4):
            recorded, unrecorded = (
                json.loads(self.bench(f"--pes {pes} --tokens 1 --json", env={"ONEHOP_RECORD_KERNELS": switch}).stdout)
                for switch in ("on", "off")
            )
            self.assertLessEqual(recorded["rows"][0]["model_us"], unrecorded["rows"][0]["model_us"] + 0.1)

    def test_the_table_says_that_it_is_simulated_and_that_time_is_modelled(self):
        result = self.bench("--pes 2")
        self.assertIn("simulator", result.stderr)
        self.assertIn("simulator", result.stdout)
        self.assertIn("modelled", result.stdout)
        self.assertNotRegex(result.stdout, r"(?<!model)(?<!floor) us\b|GB/s")
        rows = [line.split() for line in result.stdout.splitlines() if "one-shot" in line]
        for row in rows:
            self.assertGreater(float(row.pop(6)), floor_us(int(row[3])))
            del row[-1]
        sizes = [(2**i, 2**i * TOKEN_BYTES) for i in range(8)]
        expected = [[str(n), str(size), "one-shot", str(size + SIGNATURE_BYTES), "0", "1", "0"] for n, size in sizes]
        self.assertEqual(rows, expected)

    def test_one_token_meets_its_targets(self):
        ours, ring = json.loads(self.bench("--pes 8 --tokens 1 --baseline --json").stdout)["rows"]
        self.assertLess(ours["model_us"], min(3.2, ring["model_us"]))

    def test_two_shot_meets_its_targets(self):
        rows = json.loads(self.bench("--pes 8 --tokens 8 --norm --json").stdout)["rows"]
        self.assertEqual([row["algorithm"] for row in rows], ["two-shot", "fused-rmsnorm"])
        for row in rows:
            self.assertEqual((row["wrong"], row["hops"], row["sys_fences"]), (0, 2, 0))
            self.assertLess(row["wire_bytes"], 1.8 * row["bytes"])
        self.assertLess(rows[0]["model_us"], 4.8)
        self.assertLess(rows[1]["model_us"] - rows[0]["model_us"], 1)

    def test_sums_in_the_switch_may_have_its_order_and_pay_for_their_alias_fences(self):
        env = {"GPUSIM_MULTICAST": 1, "ONEHOP_MULTICAST": "reduce", "ONEHOP_ALLREDUCE": "in-switch"}
        (row,) = json.loads(self.bench("--pes 4 --tokens 1 --dtype fp32 --json", env=env).stdout)["rows"]
        self.assertEqual((row["algorithm"], row["wrong"]), ("in-switch", 0))
        self.assertGreaterEqual(row["sys_fences"], 3)  # the flag's fence, and an alias fence on each side of it

    def test_one_token_crosses_the_network_once(self):
        if not json.loads(self.onehop("info", "--json").stdout)["features"]["verbs"]["built"]:
            self.skipTest("built without rdma-core")
        (row,) = json.loads(self.bench("--pes 16 --nodes 2 --tokens 1 --json", timeout=200).stdout)["rows"]
        self.assertEqual((row["algorithm"], row["wrong"], row["net_hops"]), ("rails", 0, 1))

    def test_narrow_partial_sums_halve_the_bytes_on_the_network(self):
        if not json.loads(self.onehop("info", "--json").stdout)["features"]["verbs"]["built"]:
            self.skipTest("built without rdma-core")
        arguments = "--pes 4 --nodes 2 --tokens 8 --norm --json"
        for partial_sums, width in (("fp32", 2), ("16-bit", 1)):
            for row in json.loads(self.bench(arguments, env={"ONEHOP_PARTIAL_SUMS": partial_sums}).stdout)["rows"]:
                self.assertEqual(row["wrong"], 0)
                self.assertAlmostEqual(row["net_bytes"] / (row["bytes"] / 2), width, delta=0.05)

    def test_threads_other_types_and_the_baseline(self):
        for dtype, element in (("FP32", 4), ("fp16", 2)):
            arguments = f"--threads 3 --dtype {dtype} --hidden 1000 --tokens 3,1 --baseline --json"
            rows = json.loads(self.bench(arguments).stdout)["rows"]
            self.assertEqual(
                [(row["algorithm"], row["bytes"], row["wrong"]) for row in rows],
                [(name, tokens * 1000 * element, 0) for tokens in (3, 1) for name in ALGORITHMS],
            )

    def test_a_mistake_is_reported_once(self):
        for arguments, words in (
            ("--tokens 0", "--tokens"),
            ("--tokens 1,,2", "--tokens"),
            ("--dtype f8e5m2", "bf16"),
            ("--hidden", "needs a value"),
            ("--hidden 12 --baseline", "multiple of 8"),
            ("--fast", "--fast"),
        ):
            self.assertEqual(self.bench(f"--pes 4 {arguments}", status=2).stderr.count(words), 1, arguments)

    def test_a_bad_option_is_named_and_prints_no_json(self):
        result = self.bench("--pes 2 --json", status=1, env={"ONEHOP_HEAP_SIZE": "lots"})
        self.assertIn("ONEHOP_HEAP_SIZE", result.stderr)
        self.assertEqual(result.stdout, "")


if __name__ == "__main__":
    support.main()
