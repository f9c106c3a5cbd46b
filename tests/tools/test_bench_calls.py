"""The benchmarks of single device calls, on the simulator. Least times are sums of the model's constants."""

import json
import math

import support

L2_TRIP, CROSSING, SYSTEM_FENCE, SM_GBPS, LINK_GBPS, NIC_GBPS = 0.16, 0.335, 1.5, 40, 360, 50
REMOTE_TRIP = L2_TRIP + 2 * CROSSING
FLAG = CROSSING + 2 * L2_TRIP  # from a store to the peer's poll
HOST_CROSSING = 0.58
NAMES = ("put", "get", "signal", "atomic", "barrier", "rate")
NETWORK_CROSSING = HOST_CROSSING + 1.0 + 0.3  # the doorbell, the wire, and the peer's PCIe
MEASURED_KEYS = {"time_us", "p99_us", "gbps", "messages_per_s", "alpha_us", "beta_gbps"}


class CallsTest(support.TestCase):
    def bench(self, arguments, **options):
        return self.onehop("bench", "--sim", *arguments.split(), **options)

    def result(self, arguments, **options):
        result = json.loads(self.bench(f"{arguments} --json", **options).stdout)
        self.assertEqual((result["benchmark"], result["simulated"]), (arguments.split()[0], True))
        self.assertEqual({row["wrong"] for row in result["rows"]}, {0}, arguments)
        self.assertFalse(MEASURED_KEYS & {key for part in result["rows"] + result["fits"] for key in part})
        for row in result["rows"]:
            self.assertEqual("floor_us" in row, row["transport"] == "network", row)
            # A rate lies on its floor, and is the difference of two runs that each vary by a few per cent.
            slack = 1.05 if result["benchmark"] == "rate" else 1.01
            self.assertLessEqual(row.get("floor_us", 0), slack * row.get("model_us", math.inf), row)
        return result

    def results(self, arguments, **options):
        """One for each algorithm: a signal that sets and one that adds, or the only one of another call."""
        result = self.result(arguments, **options)
        algorithms = list(dict.fromkeys(row["algorithm"] for row in result["rows"]))
        if result["benchmark"] == "signal":
            self.assertEqual(algorithms, ["ping-pong", "ping-pong-add"])
        return [
            {key: [item for item in result[key] if item["algorithm"] == algorithm] for key in ("rows", "fits")}
            for algorithm in algorithms
        ]


class OneNode(CallsTest):
    def test_a_block_has_the_latency_of_its_steps_and_the_bandwidth_of_an_sm(self):
        for name, min_us, fences, control_bytes in (
            ("put", L2_TRIP + SYSTEM_FENCE, 1, 0),
            ("get", REMOTE_TRIP, 0, 0),
            ("signal", L2_TRIP + SYSTEM_FENCE + FLAG, 1, 8),
            ("atomic", REMOTE_TRIP, 0, 0),
            ("barrier", L2_TRIP + SYSTEM_FENCE + FLAG, 1, 2 * 8),
        ):
            sizes = (8, 512, 8192 if name == "atomic" else 32768)
            for result in self.results(f"{name} --pes 3 --bytes {','.join(map(str, sizes))}"):
                self.assertEqual(
                    [(row["transport"], row["bytes"], row["wire_bytes"], row["sys_fences"]) for row in result["rows"]],
                    [("nvlink", size, size + control_bytes, fences) for size in sizes],
                )
                (fit,) = result["fits"]
                self.assertTrue(min_us < fit["model_alpha_us"] < min_us + 0.5, fit)
                self.assertAlmostEqual(fit["model_beta_gbps"] / SM_GBPS, 1, delta=0.3)

    def test_a_bare_signal_and_a_bare_barrier_cross_once(self):
        for name in ("signal", "barrier"):
            for result in self.results(f"{name} --threads 4 --bytes 0"):
                (row,) = result["rows"]
                self.assertEqual((row["hops"], row["sys_fences"], result["fits"]), (1, 1, []))
                self.assertAlmostEqual(row["model_us"], L2_TRIP + SYSTEM_FENCE + FLAG, delta=0.25)

    def test_the_line_through_two_sizes_meets_both(self):
        result = self.result("get --pes 2 --bytes 1K,256K")
        (fit,) = result["fits"]
        for row in result["rows"]:
            on_line = fit["model_alpha_us"] + row["bytes"] / fit["model_beta_gbps"] / 1000
            self.assertAlmostEqual(on_line, row["model_us"], delta=0.001)
        self.assertEqual(fit["worst_error"], 0)

    def test_the_rate_grows_with_the_warps_until_the_link_is_full(self):
        one, many = (self.result(f"rate --pes 2 --bytes 8,4K --warps {warps}") for warps in (1, 128))
        rates = [result["rows"][0]["model_messages_per_s"] for result in (one, many)]
        self.assertTrue(0.1 < 1e6 / rates[0] < L2_TRIP, rates)  # each put reads its source from L1, not from L2
        self.assertAlmostEqual(rates[1] / rates[0], 128, delta=4)
        self.assertAlmostEqual(many["fits"][0]["model_beta_gbps"], LINK_GBPS, delta=4)

    def test_pes_on_one_gpu_cross_no_link(self):
        (row,) = self.result("put --threads 2 --bytes 64", env={"GPUSIM_GPUS": 1})["rows"]
        self.assertEqual((row["transport"], row["wire_bytes"]), ("same-gpu", 0))

    def test_all_are_clean_under_the_checker(self):
        for seed, name in enumerate(NAMES):
            sizes = f"{8 if name == 'atomic' else 1},1000"
            for result in self.results(f"{name} --pes 3 --check --seed {seed} --bytes {sizes}"):
                self.assertEqual(([("model_us" in row) for row in result["rows"]], result["fits"]), ([False] * 2, []))

    def test_the_table_says_what_is_modelled(self):
        for name in NAMES:
            table = self.bench(f"{name} --pes 2").stdout
            self.assertIn("no time is measured", table)
            self.assertRegex(
                table, r"\nFitted to the modelled times.*\n +nvlink( +set)? +alpha [\d.]+ us, beta [\d.]+ GB/s"
            )

    def test_a_mistake_is_reported_once(self):
        for arguments, words in (
            ("ping --pes 4", "stream-barrier, moe, put"),
            ("put --pes 4 --tokens 1", "put takes no --tokens"),
            ("moe --pes 4 --bytes 8", "moe takes no --bytes"),
            ("get --pes 4 --warps 8", "get takes no --warps"),
            ("get --pes 4 --bytes 8,,9", "--bytes takes sizes"),
            ("get --pes 4 --bytes 2G", "sizes up to 1G"),
            ("rate --pes 4 --bytes 0", "nothing to send"),
            ("atomic --pes 4 --bytes 12", "multiples of 8"),
            ("order --pes 4 --bytes 12", "multiples of 8"),
            ("signal --pes 1", "two PEs"),
            ("rate --pes 4 --warps 1000", "ONEHOP_CHANNELS"),
            ("rate --threads 4 --warps 1000", "ONEHOP_CHANNELS"),
        ):
            self.assertEqual(self.bench(arguments, status=2).stderr.count(words), 1, arguments)


class TwoNodes(CallsTest):
    def test_each_runs_over_both_transports(self):
        # The barrier's fence before its doorbell also waits for the flags that it has sent over NVLink.
        hops = {"put": [2], "get": [2], "signal": [1, 1], "atomic": [2], "barrier": [3], "rate": [2]}
        for name in NAMES:
            for result, network_hops in zip(self.results(f"{name} --pes 4 --nodes 2 --bytes 8,1K"), hops[name]):
                partner, near, far = ("pes", 2, 4) if name == "barrier" else ("peer", 1, 2)
                self.assertEqual(
                    [(row["transport"], row[partner], row["bytes"]) for row in result["rows"]],
                    [("nvlink", near, 8), ("nvlink", near, 1024), ("network", far, 8), ("network", far, 1024)],
                )
                self.assertEqual(result["rows"][2]["hops"], network_hops, name)
                floor_us = 1024 / NIC_GBPS / 1000 + (0 if name == "rate" else NETWORK_CROSSING)
                self.assertAlmostEqual(result["rows"][3]["floor_us"], floor_us, delta=0.001)
                for row in result["rows"]:
                    self.assertTrue(0 <= row["wire_bytes"] - row["bytes"] <= 64, row)
                nvlink, network = result["fits"]
                self.assertEqual((nvlink["transport"], network["transport"]), ("nvlink", "network"))
                self.assertGreater(network["model_alpha_us"], nvlink["model_alpha_us"])

    def test_a_transfer_has_the_bandwidth_of_the_nic(self):
        for name in ("put", "get", "signal"):
            # A shorter put would not hide the latency of the atomic that its quiet posts.
            for result in self.results(f"{name} --pes 2 --nodes 2 --bytes 256K,512K"):
                (fit,) = result["fits"]
                self.assertAlmostEqual(fit["model_beta_gbps"], NIC_GBPS, delta=3, msg=name)

    def test_the_rate_stays_within_each_link(self):
        nvlink, network = self.result("rate --pes 4 --nodes 2 --bytes 8,4K")["fits"]
        self.assertAlmostEqual(nvlink["model_beta_gbps"], LINK_GBPS, delta=4)
        self.assertLessEqual(network["model_beta_gbps"], NIC_GBPS)

    def test_a_cpu_thread_adds_one_crossing_of_pcie(self):
        """An atomic waits for its completion, so the host's schedule cannot change its way."""
        direct, *others = (
            self.result("atomic --pes 2 --nodes 2 --bytes 8", env={"ONEHOP_NET": mode})["rows"][0]
            for mode in ("ibgda", "ibgda-cpu", "proxy")
        )
        for row in others:
            self.assertEqual(row["hops"], 2)
            self.assertAlmostEqual(row["model_us"], direct["model_us"] + HOST_CROSSING, delta=0.05)

    def test_all_are_clean_under_the_checker(self):
        for seed, name in enumerate(NAMES):
            warps = "--warps 8" if name == "rate" else ""
            for result in self.results(f"{name} --pes 3 --nodes 2 --check --seed {seed} --bytes 200 {warps}"):
                self.assertEqual([row["transport"] for row in result["rows"]], ["nvlink", "network"])

    def test_order_checks_every_round(self):
        results = self.results("order --pes 3 --nodes 2 --check --seed 1 --bytes 200")
        self.assertEqual(
            [(row["algorithm"], row["transport"]) for result in results for row in result["rows"]],
            [(name, way) for name in ("checked", "checked-add", "checked-fence") for way in ("nvlink", "network")],
        )
        # PE 0 writes 7 messages for each notice, so each of these is neither the first nor the last of its kernel.
        for row, nth in enumerate((4, 11, 18)):
            flip = {"GPUSIM_FLIP": f"pe=0,path=nic-write,bytes=200,nth={nth}"}
            output = self.bench("order --pes 2 --nodes 2 --bytes 200 --json", env=flip, status=1).stdout
            self.assertEqual([row["wrong"] for row in json.loads(output)["rows"]], [int(i == row) for i in range(3)])

    def test_the_baseline_is_refused(self):
        errors = self.bench("allreduce --pes 2 --nodes 2 --baseline", status=2).stderr
        self.assertEqual(errors.count("only over NVLink"), 1)


if __name__ == "__main__":
    support.main()
