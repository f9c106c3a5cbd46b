"""Jobs under a real mpirun and a real Slurm, and what a launcher's variables alone must cause."""

import contextlib
import json
import os
import random
import shutil
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from jobs import PE, PROGRAM_DIR, RIGS, SIMULATED, SLURM_REMEDY, JobTest, column, first_on
from support import ONEHOP, environment, main, with_gpus

MPI_PE = PROGRAM_DIR / "launch-mpi-pe"
NO_NETWORK = {"ONEHOP_NET": "none"}
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "HWLOC_COMPONENTS": "-gl",
    "LSAN_OPTIONS": f"suppressions={Path(__file__).with_name('leaks.supp')}:print_suppressions=0",
}
STALL = 'exec "$1" stall'


class Environment(JobTest):
    def assert_refused(self, words, **env):
        reports = self.launch(PE, "init", env=env)
        for field in ("launch", "init"):
            self.assert_all(reports, 1, "UNSUPPORTED", words, field)

    def assert_alone(self, **env):
        reports = self.launch(PE, "place", env=env)
        self.assert_all(reports, 1, field="launch")
        self.assertEqual([reports[0][name] for name in ("pe", "n_pes", "local_pe", "n_local_pes")], list("0101"))

    def test_slurm_without_pmix(self):
        self.assert_refused("4 tasks.*--mpi=pmix", SLURM_NTASKS=4, SLURM_PROCID=2)
        step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_NTASKS": 8, "SLURM_STEP_NUM_TASKS": 2, "PMI_SIZE": 2}
        self.assert_refused("2 tasks.*--mpi=pmix", **step)
        self.assertIn("--mpi=pmix", self.onehop("info", env=step, status=1).stderr)

    def test_other_launchers_without_pmix(self):
        self.assert_refused("3 tasks.*unique id", PMI_SIZE=3, PMI_RANK=1)
        self.assert_refused("3 tasks.*unique id", OMPI_COMM_WORLD_SIZE=3)
        self.assert_refused("torchrun.*3 tasks.*unique id", WORLD_SIZE=3, RANK=1, LOCAL_RANK=1)
        self.assert_refused("3 tasks", PMI_SIZE=3, SLURM_JOB_ID=7, SLURM_STEP_ID=0, SLURM_STEP_NUM_TASKS=1)

    def test_worlds_of_one(self):
        allocation = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4, "SLURM_PROCID": 0}
        self.assert_alone()
        self.assert_alone(**allocation)
        self.assert_alone(**allocation, SLURM_STEP_ID=0xFFFFFFFA)  # salloc's interactive step
        self.assert_alone(**allocation, SLURM_STEP_ID=3, SLURM_STEP_NUM_TASKS=1)
        self.assert_alone(PMI_SIZE=1)

    def test_a_pmix_server_that_is_gone_or_silent(self):
        if not self.info()["features"]["pmix"]["loadable"]:
            self.assert_refused("offers PMIx.* but ", PMIX_NAMESPACE="job", PMIX_RANK=1)
        self.require_feature("pmix")
        with socket.socket() as server:
            server.bind(("127.0.0.1", 0))
            address = f"mock.0;tcp4://127.0.0.1:{server.getsockname()[1]}"
            env = {**OPEN_MPI, "PMIX_NAMESPACE": "job", "PMIX_RANK": 1}
            env.update({f"PMIX_SERVER_URI{version}": address for version in (2, 21, 3, 4, 41)})
            self.assert_all(self.launch(PE, "init", env=env), 1, "SYSTEM", "cannot reach the launcher's PMIx server")
            server.listen()
            reports = self.launch(PE, "init", env={**env, "ONEHOP_TIMEOUT": "300ms"})
            self.assert_all(reports, 1, "TIMEOUT", "PMIx server did not answer within 300 ms")

    def test_onehop_run_wins(self):
        env = with_gpus(1, SLURM_NTASKS=4, SLURM_PROCID=0, PMIX_NAMESPACE="outer", PMIX_RANK=0)
        reports = self.launch(ONEHOP, "run", "-n", 3, "--nodes", 2, PE, "place", env=env)
        self.assertEqual(column(reports, "local_pe"), ["0", "1", "0"])
        self.assertEqual(column(reports, "driver_loaded"), ["0"] * 3)


class UnderPmix:
    """What must hold under each launcher. `start_four` is its command for 4 PEs, which land on `nodes`."""

    def under_launcher(self, *command, start=None, env=None, **options):
        return self.launch(
            *(start or self.start_four), *command, env={**OPEN_MPI, **self.env, **(env or {})}, **options
        )

    def test_a_device_program(self):
        self.assert_nodes(self.under_launcher(*SIMULATED, PE, "work", env=NO_NETWORK), self.nodes)
        self.assertEqual(self.result.stderr, "onehop run: running on the simulator\n")

    def test_the_place_needs_no_cuda(self):
        reports = self.under_launcher(PE, "place_together", env=with_gpus(1))
        self.assertEqual(column(reports, "pe"), list("0123"))
        self.assertEqual(column(reports, "local_pe"), [str(place) for node in self.nodes for place in range(len(node))])
        self.assertEqual(column(reports, "driver_loaded"), ["0"] * 4)

    def test_several_worlds(self):
        reports = self.under_launcher(*SIMULATED, PE, "worlds", env={"GPUSIM_FABRIC": "supported", "GPUSIM_NODE": 0})
        self.assert_all(reports, 4, field="again")

    def test_a_failed_init_can_be_repeated(self):
        steps = first_on({3: "export ONEHOP_HEAP_SIZE=lots"})
        reports = self.under_launcher(*SIMULATED, *steps, PE, "retry", env={**NO_NETWORK, "ONEHOP_HEAP_SIZE": None})
        self.assert_all(reports, 4, "INVALID", "^PE 3: option heap_size", "first")
        self.assert_nodes(reports, self.nodes)

    def test_an_absent_pe_is_named(self):
        reports = self.under_launcher(*first_on({2: STALL}), PE, "retry", env={"ONEHOP_TIMEOUT": "2s"})
        self.assert_all(reports, 3, "TIMEOUT", "^PE 2 did not arrive in onehop_init within 2 s", "first")
        self.assert_all(reports, 3, "TIMEOUT", "no further world.*unique id.*PE 2 did not arrive")

    def test_beside_mpi(self):
        if not MPI_PE.exists():
            self.skipTest("Open MPI's headers are not installed")
        for order in ("mpi-first", "onehop-first"):
            env = {**NO_NETWORK, "ASAN_OPTIONS": "detect_leaks=0", "GPUSIM_NODE": 0}
            self.assertEqual(column(self.under_launcher(*SIMULATED, MPI_PE, order, env=env), "pe"), list("0123"))


class Mpirun(UnderPmix, JobTest):
    start_four = ("mpirun", "--oversubscribe", "-n", 4)
    nodes = ([0, 1, 2, 3],)

    def setUp(self):
        super().setUp()
        self.require_program("mpirun")
        self.require_feature("pmix")
        self.env = {"OMPI_MCA_orte_tmpdir_base": self.dir}

    def test_with_no_variable_set(self):
        unset = {"ONEHOP_HEAP_SIZE": None, "ONEHOP_TIMEOUT": None}
        self.assert_nodes(self.under_launcher(*SIMULATED, PE, "work", env=unset), self.nodes)

    def test_one_pe(self):
        self.assert_nodes(self.under_launcher(*SIMULATED, PE, "work", start=("mpirun", "-n", 1)), [[0]])

    def test_info_sees_the_launcher(self):
        self.under_launcher(ONEHOP, "info", start=("mpirun", "-n", 1))
        self.assertIn("PMIx: PE 0 of 1", self.result.stdout)


def free_ports(count):
    """The first of `count` consecutive ports that can be bound, below the range that the kernel hands out."""
    while True:
        first = random.randrange(20000, 30000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as sockets:
            for port in range(first, first + count):
                sockets.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first


class LocalSlurm:
    srun = ("srun", "--mpi=pmix")
    start_four = (*srun, "-N2", "--ntasks-per-node=2")
    nodes = ([0, 1], [2, 3])

    @classmethod
    def setUpClass(cls):
        for program in ("munged", "slurmctld", "slurmd", "srun"):
            if not shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin"):
                raise unittest.SkipTest(f"{program} is not installed")
        folder = tempfile.mkdtemp(prefix="slurm-", dir="/tmp")  # short, since it holds sockets
        cls.addClassCleanup(shutil.rmtree, folder)
        os.chmod(folder, 0o755)
        rig, env = RIGS / "slurm-local", environment(SLURM_LOCAL_PORT=free_ports(3), HWLOC_COMPONENTS="-gl")
        cls.addClassCleanup(subprocess.run, [rig, "stop", folder], env=env, check=True)
        started = subprocess.run([rig, "start", folder, "2"], env=env, capture_output=True, text=True, check=False)
        if started.returncode != 0:
            raise unittest.SkipTest(f"the local Slurm does not start here: {started.stderr}")
        cls.env = {"SLURM_CONF": f"{folder}/slurm.conf"}

    def setUp(self):
        super().setUp()
        self.require_feature("pmix")


class Slurm(LocalSlurm, UnderPmix, JobTest):
    def work(self, *placement, env=NO_NETWORK):
        return self.under_launcher(*SIMULATED, PE, "work", start=(*self.srun, *placement), env=env)

    def test_one_node_with_no_variable_set(self):
        unset = {"ONEHOP_HEAP_SIZE": None, "ONEHOP_TIMEOUT": None}
        self.assert_nodes(self.work("-N1", "-n4", env=unset), [[0, 1, 2, 3]])

    def test_cyclic_placement(self):
        self.assert_nodes(self.work("-N2", "-n6", "--ntasks-per-node=3", "-m", "cyclic"), [[0, 2, 4], [1, 3, 5]])

    def test_unequal_nodes(self):
        self.assert_nodes(self.work("-N2", "-n4", "-m", "block"), [[0, 1, 2], [3]])

    def test_cyclic_placement_in_one_fabric(self):
        reports = self.work("-N2", "-n4", "--ntasks-per-node=2", "-m", "cyclic", env={"GPUSIM_FABRIC": "supported"})
        self.assert_nodes(reports, [[0, 2], [1, 3]], domains=[[0, 1, 2, 3]])

    def test_two_nodes_need_a_network(self):
        reports = self.under_launcher(*SIMULATED, PE, "init", env={"GPUSIM_NIC": "none"})
        self.assert_all(reports, 4, "UNSUPPORTED", "PE 0 cannot reach PE 2.*NVLink: .*Network: ")

    def test_srun_without_pmix(self):
        for mpi in ("none", "pmi2"):
            reports = self.under_launcher(*SIMULATED, PE, "init", start=("srun", f"--mpi={mpi}", "-n4"))
            self.assert_all(reports, 4, "UNSUPPORTED", "4 tasks.*--mpi=pmix")

    def test_the_shell_of_an_allocation_is_a_world_of_one(self):
        self.assertEqual(column(self.under_launcher(PE, "place", start=("salloc", "-n4")), "n_pes"), ["1"])
        output = self.dir / "batch.out"
        self.under_launcher("--wrap", f"'{PE}' place", start=("sbatch", "-n4", "-o", output))
        self.wait_until(lambda: output.exists() and output.read_text().endswith("\n"), "the batch job has run")
        self.assertRegex(output.read_text(), "launch=ONEHOP_OK\t.*\tn_pes=1\t")


class SlurmNetwork(LocalSlurm, JobTest):
    """With SLURM_NETWORK_ALL set, every program of the device API runs, which takes minutes."""

    quick = ("random_calls", "handles", "dispatch")
    slow = ("put_get", "elements", "tiles", "atomics", "signals", "barriers", "waits", "kernel_timeouts")
    slow += ("kernel_arguments", "debug_checks", "foreign_layout", "shared_library", "nvrtc", "streams")

    def run_programs(self, placement):
        modes = ("ibgda-gpu", "ibgda", "ibgda-cpu", "proxy")
        for i, name in enumerate(self.quick + self.slow * ("SLURM_NETWORK_ALL" in os.environ)):
            mode = modes[(i + (placement == "cyclic")) % len(modes)]
            with self.subTest(f"{name} in mode {mode}"):
                program, env = PROGRAM_DIR.parent / f"api/api-{name}", {**OPEN_MPI, **self.env, "ONEHOP_NET": mode}
                result = self.call(*self.start_four, "-m", placement, *SIMULATED, program, env=env, timeout=600)
                self.assertRegex(result.stdout, "^ok ")

    def test_one_gpu_for_each_task(self):
        """The local Slurm makes no cgroups, so the simulator confines each task to the GPUs that Slurm bound it to."""
        confine = ("sh", "-c", 'GPUSIM_CGROUP=$CUDA_VISIBLE_DEVICES exec env -u CUDA_VISIBLE_DEVICES "$@"', "sh")

        def mapped(*flags):
            job = (*self.srun, "-N1", "-n3", *flags, *confine, *SIMULATED, PE, "network")
            return column(self.launch(*job, env={**OPEN_MPI, **self.env}), "mapped")

        self.assertEqual(mapped("--gpus-per-task=1"), ["0", "1", "2"])
        (warning,) = self.warnings()
        self.assertRegex(warning, SLURM_REMEDY)
        for flags in (["--gpus-per-task=1", "--gpu-bind=none"], ["--gpus-per-node=3"]):
            self.assertEqual((mapped(*flags), self.warnings()), (["0 1 2"] * 3, []))

    def test_a_survey_under_both_launchers(self):
        self.require_program("mpirun")
        env = {**OPEN_MPI, **self.env, "OMPI_MCA_orte_tmpdir_base": self.dir, "ONEHOP_HEAP_SIZE": "128M"}
        for launcher, nodes in (
            ((*self.start_four, "-m", "cyclic"), [[0, 2], [1, 3]]),
            (("mpirun", "--oversubscribe", "-n", 2), [[0, 1]]),
        ):
            self.call(*launcher, ONEHOP, "survey", "--sim", "--modes", "ibgda", env=env)
            report = json.loads((self.dir / "survey.json").read_text())
            self.assertEqual([node["pes"] for node in report["nodes"]], nodes)
            self.assertEqual([node["info"]["errors"] for node in report["nodes"]], [[]] * len(nodes))
            mapped = {step["result"]["mapped_pes"] for step in report["modes"][0]["steps"]}
            self.assertEqual(mapped, {len(nodes)})  # a node's two PEs; but on a single node, NVLink is off

    def test_block_placement(self):
        self.run_programs("block")

    def test_cyclic_placement(self):
        self.run_programs("cyclic")


if __name__ == "__main__":
    main()
