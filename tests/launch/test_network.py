"""Bringing the network up on the software NIC: the choice of mode, port and GID, and each way that it can fail."""

import re
import time

from jobs import PROGRAM_DIR, SLURM_REMEDY, JobTest, cgroups, column
from support import main

MODES = ("ibgda-gpu", "ibgda", "ibgda-cpu", "proxy")


class NetworkTest(JobTest):
    scenario = "network"

    def assert_works(self, words, n_pes=4, nodes=2, steps=None, **env):
        """Every PE describes its network in `words`. Returns the warnings."""
        reports = self.job(n_pes, self.scenario, nodes=nodes, steps=steps, env={"ONEHOP_VERBOSE": 1, **env})
        self.assert_all(reports, n_pes)
        self.assertEqual(len(re.findall(f"of {n_pes}: network mode {words}", self.result.stderr)), n_pes, self.result)
        return self.warnings()

    def assert_refused(self, status, words, steps=None, **env):
        reports = self.job(4, "init", nodes=2, steps=steps, env=env)
        self.assert_all(reports, 4, status, f"^PE 0 cannot reach PE 2. NVLink: .* Network: {words}.*ONEHOP_NET=none")
        self.assertEqual(len(set(column(reports, "init_message"))), 1)


class Modes(NetworkTest):
    def test_the_best_mode_comes_with_no_warning(self):
        self.assertEqual(self.assert_works("ibgda-gpu on mlx5_[01] .*by dma-buf"), [])

    def test_unequal_nodes(self):
        self.assert_works("ibgda-gpu ", n_pes=7, nodes=3)

    def test_one_node_needs_no_nic(self):
        for mode in ("auto", "ibgda-gpu"):
            self.assert_all(self.job(2, "network", env={"GPUSIM_NIC": "none", "ONEHOP_NET": mode}), 2)
            self.assertEqual(self.result.stderr, "onehop run: running on the simulator\n")

    def test_one_node_through_its_nics(self):
        self.assert_works("ibgda-gpu ", n_pes=3, nodes=1, ONEHOP_NVLINK="off")
        reports = self.job(1, "--via", "id", "--threads", 3, "network", env={"ONEHOP_NVLINK": "off"})
        self.assert_all(reports, 3)

    def test_one_refused_doorbell_moves_all_to_the_cpu(self):
        (warning,) = self.assert_works("ibgda-cpu ", steps={3: "export GPUSIM_NIC_DOORBELL=refused"})
        self.assertRegex(warning, "ibgda-cpu after ibgda: PE 3: cannot map .*doorbell.*PeerMappingOverride=1")

    def test_a_forced_mode_does_not_fall_back(self):
        self.assert_refused(
            "UNSUPPORTED", "ibgda: PE 2: .*doorbell", GPUSIM_NIC_DOORBELL="refused@1", ONEHOP_NET="ibgda"
        )

    def test_the_self_test_finds_lost_doorbells(self):
        first, second = self.assert_works("ibgda-cpu ", GPUSIM_NIC_DOORBELL="lost@1", ONEHOP_TIMEOUT="8s")
        self.assertRegex(first, "ibgda after ibgda-gpu: PE 2: .*did not answer within 2")
        self.assertRegex(second, "ibgda-cpu after ibgda: PE 2: .*did not answer within 2")

    def test_one_nic_without_devx_moves_all_to_host_rings_with_no_warning(self):
        self.assertEqual(self.assert_works("ibgda ", GPUSIM_NIC_DEVX="off@1"), [])
        self.assertRegex(self.result.stderr, "ibgda after ibgda-gpu: PE 2: mlx5_0 cannot be opened for DEVX")

    def test_an_older_rdma_core_needs_peermem_for_rings_on_the_gpu(self):
        self.assertEqual(self.assert_works("ibgda-gpu .*by dma-buf", GPUSIM_NIC_DEVX="old"), [])
        self.assertEqual(self.assert_works("ibgda ", GPUSIM_NIC_DEVX="old", GPUSIM_NIC_PEERMEM=0), [])
        self.assertRegex(self.result.stderr, "after ibgda-gpu: PE 0: GPU memory .*Linux 6.1, rdma-core 43")

    def test_a_libmlx5_without_the_calls_serves_the_other_modes(self):
        (self.dir / "old").mkdir()
        (self.dir / "old/libmlx5.so.1").symlink_to(PROGRAM_DIR / "libmlx5-without-devx.so")
        steps = {1: f"export LD_LIBRARY_PATH={self.dir}/old:$LD_LIBRARY_PATH"}
        self.assertEqual(self.assert_works("ibgda ", n_pes=2, steps=steps), [])
        self.assertRegex(self.result.stderr, "after ibgda-gpu: PE 1: libmlx5.so.1 is too old.*rdma-core 35")

    def test_a_request_that_fails_in_gpu_memory_moves_all_to_host_rings(self):
        (warning,) = self.assert_works("ibgda ", n_pes=2, GPUSIM_NIC_FAIL_AT="1@1")
        self.assertRegex(warning, "ibgda after ibgda-gpu: PE 1: .*remote access error")

    def test_the_self_test_needs_masked_atomics(self):
        warnings = self.assert_works("proxy ", GPUSIM_NIC_ATOMICS="unmasked@1")
        self.assertRegex(warnings[0], "after ibgda: PE 2: .*an atomic that failed")

    def test_the_self_test_needs_strong_ordering(self):
        warnings = self.assert_works("proxy ", n_pes=2, GPUSIM_NIC_STRONG_ORDERING="0@1")
        self.assertRegex(warnings[0], "after ibgda-gpu: PE 1: .*a write that failed")

    def test_the_self_test_refuses_results_in_the_wrong_byte_order(self):
        self.assert_refused("NETWORK", "proxy: .*fetch-add gave a wrong result", GPUSIM_NIC_ATOMICS="big-endian")

    def test_the_self_test_names_the_cause_before_its_effects(self):
        """PE 0 is late, and finds the queues of PEs 2 and 3 already broken."""
        slow = {0: "export GPUSIM_SLOW=delay_us=300000"}
        warnings = self.assert_works("proxy ", steps=slow, GPUSIM_NIC_ATOMICS="unmasked@1")
        self.assertRegex(warnings[0], "after ibgda: PE [23]: .*an atomic that failed")

    def test_another_nic_takes_the_proxy(self):
        self.assertRegex(self.assert_works("proxy ", GPUSIM_NIC="other@1")[-1], "rdma_0 is not an mlx5 NIC")

    def test_peermem_stands_in_for_dma_buf(self):
        self.assert_works("ibgda-gpu .*by nvidia-peermem", GPUSIM_NIC_DMABUF=0)

    def test_nics_that_cannot_serve(self):
        words = "PE 2: GPU memory .*dma-buf: .*OFED and `modprobe nvidia-peermem"
        self.assert_refused("UNSUPPORTED", words, GPUSIM_NIC_DMABUF=0, GPUSIM_NIC_PEERMEM="0@1")
        self.assert_refused("UNSUPPORTED", "PE 2: libibverbs finds no RDMA NIC", GPUSIM_NIC="none@1")
        self.assert_refused("UNSUPPORTED", "PE 0: mlx5_0 has no atomics", GPUSIM_NIC_ATOMICS="none")

    def test_idle_threads_leave_the_cores_alone(self):
        for mode in MODES:
            reports = self.job(2, "idle", nodes=2, env={"ONEHOP_NET": mode})
            self.assert_all(reports, 2)
            self.assertLess(max(map(float, column(reports, "idle_load"))), 0.2, mode)


class Ports(NetworkTest):
    def test_roce_finds_each_nodes_own_gid(self):
        for mode in MODES:
            self.assert_works(f"{mode} .*RoCE, GID [35],", GPUSIM_NIC_LINK="roce", ONEHOP_NET=mode)

    def test_the_smaller_mtu_serves_both_ends(self):
        for link in ("infiniband", "roce"):
            self.assertEqual(self.assert_works("ibgda-gpu ", GPUSIM_NIC_MTU="4096,1024@1", GPUSIM_NIC_LINK=link), [])

    def test_options(self):
        options = {"NIC": "mlx5_5", "NIC_PORT": 1, "SERVICE_LEVEL": 3, "TRAFFIC_CLASS": 106, "QUEUES": 8}
        env = {f"ONEHOP_{name}": value for name, value in options.items()}
        steps = {0: "export ONEHOP_GID_INDEX=3 ONEHOP_QUEUE_DEPTH=16"}
        self.assert_works("ibgda-gpu on mlx5_5 port 1", steps=steps, GPUSIM_NIC_LINK="roce", **env)

    def test_roce_takes_the_ports_traffic_class_unless_the_option_names_one(self):
        port = self.dir / "mlx5_0/tc/1"
        port.mkdir(parents=True)
        env = {"GPUSIM_NIC_LINK": "roce", "GPUSIM_NIC_SYSFS": self.dir}
        rule = "dst_ip=10.0.0.9,tclass=32\n"
        for text, option, taken in (
            (f"Global tclass=106\n{rule}", {}, 106),
            ("Global tclass=106\n", {"ONEHOP_TRAFFIC_CLASS": 0}, 0),
            (rule, {}, 0),
        ):
            (port / "traffic_class").write_text(text)
            self.assert_works(f"ibgda-gpu .*traffic class {taken}\\)", n_pes=2, **env, **option)

    def test_a_partition_has_another_index_on_each_node(self):
        for mode in MODES:
            env = {"GPUSIM_NIC_PARTITION": "limited", "ONEHOP_PARTITION_KEY": "0x8012", "ONEHOP_NET": mode}
            self.assert_works(f"{mode} ", n_pes=2, **env)

    def test_partitions_that_cannot_serve(self):
        words = "PE 2: mlx5_0 is only a limited member of partition 0x7fff; set ONEHOP_PARTITION_KEY"
        self.assert_refused("NETWORK", words, GPUSIM_NIC_PARTITION="limited@1")
        self.assert_refused("NETWORK", "PE 0: mlx5_0 is not a member of partition 0x0013", ONEHOP_PARTITION_KEY="0x13")
        words = "proxy: PE 0: connecting to PE 2: .* 0xffff, .* 0x8012; .*ONEHOP_PARTITION_KEY"
        self.assert_refused("NETWORK", words, GPUSIM_NIC_PARTITION="tenant@1")

    def test_bad_options(self):
        self.assert_refused("INVALID", 'PE 0: option nic .*"mlx5_9".* mlx5_0 ', ONEHOP_NIC="mlx5_9")
        self.assert_refused("NETWORK", "PE 0: mlx5_0 has no active port 2.*ONEHOP_NIC_PORT", ONEHOP_NIC_PORT=2)
        self.assert_refused("NETWORK", "PE 0: mlx5_0 has no GID 9.*ONEHOP_GID_INDEX", ONEHOP_GID_INDEX=9)
        self.assert_all(self.job(2, "init", env={"ONEHOP_QUEUE_DEPTH": 100}), 2, "INVALID", "power of two from 16")

    def test_a_port_that_is_down(self):
        self.assert_refused("NETWORK", "PE 2: mlx5_0 has no active port", GPUSIM_NIC_PORT="down@1")

    def test_unlike_fabrics(self):
        self.assert_refused("UNSUPPORTED", "proxy: PE 0: connecting to PE 2: .*RoCE", GPUSIM_NIC_LINK="roce@1")


class DeadLinks(NetworkTest):
    ends = r"proxy: PE 0: PE [23] \(NIC mlx5_[01]\), on queue \d from PE 0 \(NIC mlx5_0\)"

    def test_a_link_that_drops_everything(self):
        self.assert_refused("NETWORK", f"{self.ends}.*retries exceeded", GPUSIM_NIC_DROP_AFTER="0@1")

    def test_a_nic_that_never_gives_up(self):
        start = time.monotonic()
        silent = {"GPUSIM_NIC_DROP_AFTER": "0@1", "GPUSIM_NIC_RETRY_MS": 600000, "ONEHOP_TIMEOUT": "8s"}
        self.assert_refused("NETWORK", f"{self.ends}.*did not answer within 2", **silent)
        self.assertLess(time.monotonic() - start, 30)

    def test_a_gid_that_is_not_routed(self):
        self.assert_refused("NETWORK", f"{self.ends}.*ONEHOP_GID_INDEX", GPUSIM_NIC_LINK="roce", ONEHOP_GID_INDEX=1)


class SeparateRails(NetworkTest):
    scenario = "barrier"

    def test_start_up_finds_them(self):
        for link, nodes in (("infiniband", 2), ("roce", 3)):
            env = {"GPUSIM_NIC_RAILS": "separate", "GPUSIM_NIC_LINK": link}
            (warning,) = self.assert_works("ibgda.* on separate rails", n_pes=2 * nodes, nodes=nodes, **env)
            self.assertRegex(warning, "no NIC answered across rails.*ONEHOP_RAILS=separate.*cables")
        self.assertLessEqual(self.result.stderr.count("finds no path"), 2 * 6, "two for each PE")

    def test_they_are_found_when_the_first_mode_fails_anyway(self):
        self.assert_works("proxy .* on separate rails", GPUSIM_NIC_RAILS="separate", GPUSIM_NIC="other")

    def test_the_option_spares_every_request_across_rails(self):
        env = {"GPUSIM_NIC_RAILS": "separate", "ONEHOP_RAILS": "separate"}
        self.assertEqual(self.assert_works("ibgda.* on separate rails", **env), [])
        self.assertNotIn("another rail", self.result.stderr)

    def test_the_option_can_rule_them_out(self):
        env = {"GPUSIM_NIC_RAILS": "separate", "GPUSIM_NIC_LINK": "roce", "ONEHOP_RAILS": "joined"}
        self.assert_refused("NETWORK", "proxy: PE 0: connecting to PE 1: .*Connection timed out", **env)

    def test_one_broken_cable_is_not_taken_for_them(self):
        """PE 2 has a rail to itself, so that rails alone would pass the self-test."""
        steps = {2: "export GPUSIM_NIC_DROP_AFTER=0"}
        reports = self.job(5, "init", nodes=2, steps=steps, env={"ONEHOP_NET": "proxy"})
        self.assert_all(reports, 5, "NETWORK", r"PE 2 \(NIC mlx5_2\).*retries exceeded")


class LostNvlink(JobTest):
    def assert_goes_on(self, mapped, words, *arguments, **options):
        reports = self.job(len(mapped), *arguments, "network", **options)
        self.assert_all(reports, len(mapped))
        self.assertEqual(column(reports, "mapped"), mapped)
        (warning,) = self.warnings()
        self.assertRegex(warning, f"^NVLink is lost between PE .* use the much slower network: .*{words}")

    def test_one_gpu_in_each_cgroup(self):
        self.assert_goes_on(["0", "1", "2"], SLURM_REMEDY, steps=cgroups(0, 1, 2))

    def test_pes_that_share_a_cgroup_keep_their_link(self):
        self.assert_goes_on(["0 2", "1 3"] * 2, SLURM_REMEDY, steps=cgroups("0,1", "2,3", "0,1", "2,3"))

    def test_one_confined_pe(self):
        self.assert_goes_on(["0 1", "0 1", "2"], SLURM_REMEDY, steps={2: "export GPUSIM_CGROUP=2"})

    def test_cgroups_in_a_fabric(self):
        options = {"nodes": 3, "steps": cgroups(0, 1), "env": {"GPUSIM_FABRIC": "between-nodes"}}
        self.assert_goes_on(["0", "1", "2 3 4", "2 3 4", "2 3 4"], SLURM_REMEDY, **options)

    def test_no_imex_channel(self):
        words = "CUDA_ERROR_NOT_PERMITTED.*IMEX channel"
        self.assert_goes_on(["0", "1"], words, nodes=2, env={"GPUSIM_FABRIC": "refused"})


class Info(JobTest):
    def verdicts(self, **env):
        transports = self.info("--sim", env=env)["transports"]
        self.assertLessEqual(sum(transports[mode]["taken"] for mode in MODES), 1)
        return "\n".join(f"{mode} {transports[mode]['taken']}: {transports[mode]['reason']}" for mode in MODES)

    def test_the_best_mode(self):
        words = "^ibgda-gpu True: .*mlx5_0.*dma-buf(\n.* False: it works, but ibgda-gpu.*){3}"
        self.assertRegex(self.verdicts(), words)

    def test_why_a_better_one_was_refused(self):
        words = "^(.* False: .*PeerMappingOverride=1.*\n){2}ibgda-cpu True"
        self.assertRegex(self.verdicts(GPUSIM_NIC_DOORBELL="refused"), words)
        self.assertRegex(self.verdicts(GPUSIM_NIC_DEVX="off"), "^ibgda-gpu False: .*DEVX.*firmware\nibgda True")
        self.assertRegex(self.verdicts(GPUSIM_NIC="other"), "(.*False: .*not an mlx5.*\n){3}proxy True")

    def test_options_and_missing_nics(self):
        self.assertRegex(self.verdicts(ONEHOP_NET="proxy"), "(.*False: it works, but option net.*\n){3}proxy True")
        self.assertRegex(self.verdicts(ONEHOP_NET="none"), "proxy False: option net is none")
        self.assertRegex(self.verdicts(GPUSIM_NIC="none"), "proxy False: libibverbs finds no RDMA NIC")


if __name__ == "__main__":
    main()
