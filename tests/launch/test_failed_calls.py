"""Each call of init to CUDA and verbs fails in turn on one PE. failed_calls.c checks that the PEs agree, that a
fallback works and that nothing is left; these tests choose the machine, and check that the cause is the true one."""

from collections import namedtuple

from jobs import PROGRAM_DIR, SIMULATED, JobTest, cgroups, first_on
from support import main

Round = namedtuple("Round", "nth call status message")
SMALL = {"ONEHOP_HEAP_SIZE": "2M", "ONEHOP_CHANNELS": 2, "ONEHOP_QUEUES": 1, "ONEHOP_TIMEOUT": "100s", "GPUSIM_SMS": 4}
TRUE_CAUSE = "CUDA_ERROR_UNKNOWN|cudaErrorUnknown|Input/output error"
OTHER_CAUSES = {"cuGetProcAddress_v2": "the NVIDIA driver lacks cu", "ibv_post_send": "syndrome 0x02"}


class Sweep(JobTest):
    def sweep(self, n_pes, victim, how="warm", nodes=1, steps=None, **env):
        """Returns the calls that failed the init, and those after which it went on."""
        (self.dir / "notes").unlink(missing_ok=True)
        program = (*first_on(steps), PROGRAM_DIR / "launch-failed-calls")
        command = (*SIMULATED, "-n", n_pes, "--nodes", nodes, *program, victim, how)
        output = self.call(*command, env={**SMALL, "GPUSIM_GPUS": 2, **env}, timeout=1100).stdout
        rounds = [Round(*line.split("\t")) for line in output.splitlines()]
        print(output)
        self.assertEqual([int(each.nth) for each in rounds], list(range(1, len(rounds) + 1)))
        errors = [each for each in rounds if each.status != "ONEHOP_OK"]
        for each in errors:
            with self.subTest(each.call, nth=each.nth):
                self.assertRegex(each.message, r"\bPE " + (r"\d" if how == "threads" else rf"{victim}\b"))
                self.assertRegex(each.message, OTHER_CAUSES.get(each.call, TRUE_CAUSE))
        print(f"{len(rounds)} calls, of which {len(errors)} fail the init")
        return {each.call for each in errors}, {each.call for each in rounds if each.status == "ONEHOP_OK"}


class OneNode(Sweep):
    def test_loading_the_driver(self):
        fatal, survived = self.sweep(2, 1, "cold")
        self.assertLessEqual({"cuGetProcAddress_v2", "cuInit"}, fatal)
        self.assertEqual(survived, {"cuGetProcAddress_v2"})  # those of multicast

    def test_processes_with_multicast(self):
        for victim in (0, 1):  # the first makes the multicast object, and the other imports it
            fatal, survived = self.sweep(2, victim, GPUSIM_MULTICAST=1, ONEHOP_MULTICAST="stores")
            self.assertLessEqual({"cuMemCreate", "cuMemImportFromShareableHandle", "cudaStreamQuery"}, fatal)
            self.assertIn("cuMulticastBindAddr", survived - fatal)

    def test_threads(self):
        fatal, _ = self.sweep(1, 0, "threads")
        self.assertLessEqual({"cuMemAddressReserve", "cuMemSetAccess"}, fatal)


class Fabric(Sweep):
    def test_a_fabric_falls_back_to_the_network(self):
        fatal, survived = self.sweep(2, 1, nodes=2, GPUSIM_FABRIC="supported")
        self.assertLessEqual({"cuMemCreate", "cuMemImportFromShareableHandle", "cuMemMap"}, survived - fatal)

    def test_so_does_a_fabric_between_cgroups(self):
        fatal, survived = self.sweep(2, 1, steps=cgroups(0, 1), GPUSIM_FABRIC="supported")
        self.assertLessEqual({"cuMemImportFromShareableHandle", "cuMemMap", "cuMemSetAccess"}, survived - fatal)


class Network(Sweep):
    def test_auto_falls_back_to_the_next_mode(self):
        fatal, survived = self.sweep(2, 1, nodes=2)
        self.assertLessEqual({"ibv_get_device_list", "ibv_alloc_pd"}, fatal)
        self.assertLessEqual({"mlx5dv_open_device", "mlx5dv_create_cq", "ibv_reg_dmabuf_mr"}, survived - fatal)
        devx = ("general_cmd", "umem_reg", "alloc_uar", "obj_create", "obj_modify")
        self.assertLessEqual({f"mlx5dv_devx_{call}" for call in devx}, survived - fatal)


class NamedModes(Sweep):
    def test_ibgda_cpu(self):
        fatal, _ = self.sweep(2, 0, nodes=2, ONEHOP_NET="ibgda-cpu", GPUSIM_GPUS=1)
        self.assertLessEqual({"mlx5dv_create_qp", "mlx5dv_init_obj", "ibv_query_pkey", "ibv_query_gid_ex"}, fatal)

    def test_proxy_on_roce(self):
        fatal, _ = self.sweep(2, 1, nodes=2, ONEHOP_NET="proxy", GPUSIM_NIC_LINK="roce", GPUSIM_GPUS=1)
        self.assertLessEqual({"ibv_create_qp", "ibv_modify_qp", "ibv_post_send"}, fatal)


if __name__ == "__main__":
    main()
