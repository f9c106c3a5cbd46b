"""NVSHMEM programs as their users build and run them."""

import os
import re
from pathlib import Path

import support
from support import BUILD_DIR, NVCC, ONEHOP, SOURCE_DIR

HERE, PROGRAMS = Path(__file__).parent, BUILD_DIR / "tests/nvshmem"
OUR_HEADERS = ["-I", SOURCE_DIR / "include/compat", "-I", SOURCE_DIR / "include", "-I", SOURCE_DIR]


class Job(support.TestCase):
    def live(self, *arguments, pes=3, nodes=1, status=0, **env):
        env = {"NVSHMEM_SYMMETRIC_SIZE": "8M", "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "lo", **env}
        launch = ["run", "--sim", "-n", pes, "--nodes", nodes, "--grace", "60s"]
        result = self.onehop(*launch, PROGRAMS / "nvshmem-lives", *arguments, env=env, status=status)
        self.assertNotIn("SIGTERM", result.stderr)
        self.assertNotIn("went on", result.stdout)
        if status == 0 and "exit" not in arguments[0]:
            self.assertEqual(result.stdout.count(" ends\n"), pes, result.stdout)
        return result


class Starting(Job):
    def test_init_again_and_again(self):
        self.assertNotIn("onehop:", self.live("repeated").stderr)

    def test_a_unique_id(self):
        self.assertRegex(self.live("unique_id").stderr, "is PE 1 of 3, and cannot also be PE 1 of 4")

    def test_with_no_launcher(self):
        self.assertEqual(self.onehop("run", "--sim", PROGRAMS / "nvshmem-lives", "work").stdout, "PE 0 ends\n")

    def test_a_call_before_init(self):
        self.assertIn("nvshmem_malloc: NVSHMEM is not initialised", self.live("no_init", pes=1, status=1).stderr)
        self.assertIn("NVSHMEM is not set up for this kernel", self.live("early_kernel", pes=1, status=3).stderr)


class HostMemory(Job):
    def test_untouched_blocks_take_none(self):
        self.live("large_blocks", 0, pes=2, NVSHMEM_SYMMETRIC_SIZE="2G", GPUSIM_PROCESS_MIB=300)

    def test_puts_that_overflow_a_remote_host(self):
        env = {"NVSHMEM_SYMMETRIC_SIZE": "2G", "GPUSIM_PROCESS_MIB": 300}
        errors = self.live("large_blocks", 512 << 20, pes=2, nodes=2, status=1, **env).stderr
        self.assertIn("PE 1: a NIC's transfer ran out of memory", errors)


class Mpi(support.TestCase):
    def test_a_communicator(self):
        self.require_program("mpirun")
        env = {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1, "ASAN_OPTIONS": "detect_leaks=0"}
        settings = {"pml": "ob1", "btl": "self,tcp", "btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
        env |= {f"OMPI_MCA_{name}": value for name, value in {**settings, "orte_tmpdir_base": self.dir}.items()}
        command = ["mpirun", "--oversubscribe", "-n", 4, ONEHOP, "run", "--sim", PROGRAMS / "nvshmem-mpi"]
        lines = sorted(self.call(*command, env=env).stdout.splitlines())
        self.assertEqual(lines, [f"rank {rank}: sum {2 + rank % 2 * 2}" for rank in range(4) for _ in range(2)])


class Ending(Job):
    def test_global_exit_gives_every_pe_its_status(self):
        for how, status in (("host_exit", 42), ("host_exit", 0), ("kernel_exit", 7), ("kernel_exit", 0)):
            with self.subTest(f"{how} {status}"):
                result = self.live(how, status, status=status)
                self.assertEqual(result.stdout, "unflushed" if how == "host_exit" else "")
                self.assertNotIn("onehop:", result.stderr)

    def test_what_cannot_be_returned_ends_the_job(self):
        for arguments, cause in (
            (["kernel_bad_pe", 9], "a kernel on PE 2 named PE 9"),
            (["host_bad_address"], "PE 2: nvshmem_int_p: .*not in the heap"),
            (["bad_free"], "PE 2: nvshmem_free: .* is not a block"),
            (["vanish"], "PE 2"),
        ):
            with self.subTest(arguments[0]):
                self.assertRegex(self.live(*arguments, status=1).stderr, cause)

    def test_under_mps_no_kernel_outlives_its_process(self):
        outstanding = "exits with work outstanding"
        self.assertIn(outstanding, self.live("vanish_under_kernel", pes=1, status=1, GPUSIM_MPS=1).stderr)
        errors = self.live("exit_under_kernels", 5, pes=4, status=None, GPUSIM_MPS=1, GPUSIM_SMS=1).stderr
        self.assertNotRegex(errors, f"{outstanding}|still running")
        self.assertEqual(len(re.findall(r"fault on GPU \d: trap", errors)), 4, errors)
        self.assertNotIn("gpusim", self.live("repeated", pes=2, GPUSIM_MPS=1).stderr)

    def test_a_timeout_leaves_flight_records(self):
        errors = self.live("timeout", status=1, ONEHOP_TIMEOUT="3s", ONEHOP_RECORD_DIR="records").stderr
        self.assertRegex(errors, "waited 3 s|did not arrive")
        self.assertEqual(len(list(self.dir.glob("records/*"))), 3)

    def test_finalize_may_be_left_out(self):
        self.assertNotIn("onehop:", self.live("no_finalize").stderr)

    def test_pes_that_return_wait_for_a_slow_one(self):
        self.assertNotIn("onehop:", self.live("slow_root", 1).stderr)
        errors = self.live("slow_root", 0, ONEHOP_WARN_AFTER="1s").stderr
        self.assertRegex(errors, "PE 2 has waited 1 s for PE 0 in onehop_finalize")
        self.assertNotIn("error", errors)

    def test_a_pe_that_returns_is_not_waited_for(self):
        for on_gpu, call in ((0, "onehop_host_barrier"), (1, "barrier 2 on the GPU")):
            errors = self.live("returns", on_gpu, status=1).stderr
            self.assertRegex(errors, f"PE 2 is in onehop_finalize while PE [01] is in {call}")

    def test_finalize_may_come_from_any_exit_handler(self):
        self.assertNotIn("onehop_finalize", self.live("earlier_handler", ONEHOP_TIMEOUT="30s").stderr)

    def test_a_failure_counts_after_cuda_has_gone(self):
        self.live("fails_after_cuda", pes=1, status=7)

    def test_a_forked_child_ends_alone(self):
        errors = self.live("forks", ASAN_OPTIONS="detect_leaks=0").stderr  # a child has lost its parent's threads
        self.assertIn("nvshmem_barrier_all: this process was forked from a PE", errors)
        self.assertEqual(errors.count("onehop:"), 1)


class Variables(Job):
    def test_the_heap_and_the_teams(self):
        for size, in_bytes, more in (
            ("1.5m", 3 << 19, {}),
            ("2048kk", 2 << 20, {}),
            ("1g", 4096, {"ONEHOP_HEAP_SIZE": "4K"}),
        ):
            result = self.live("limits", in_bytes, pes=2, NVSHMEM_SYMMETRIC_SIZE=size, NVSHMEM_MAX_TEAMS=6, **more)
            self.assertEqual(result.stdout.count("5 teams\n"), 2)
            self.assertRegex(result.stderr, "(?s)raise NVSHMEM_SYMMETRIC_SIZE.*raise NVSHMEM_MAX_TEAMS")

    def test_a_bad_value_is_named(self):
        bad = {"SYMMETRIC_SIZE": "-1G", "IB_GID_INDEX": "3,net=none", "IB_SL": "99", "DISABLE_P2P": "maybe"}
        for name, value in {**bad, "BOOTSTRAP_UID_SOCK_IFNAME": "=l"}.items():
            with self.subTest(name):
                errors = self.live("work", pes=1, status=1, **{f"NVSHMEM_{name}": value}).stderr
                self.assertRegex(errors, f"NVSHMEM_{name}.*{value}")

    def test_the_options_that_they_come_to(self):
        given = {"IB_GID_INDEX": 3, "IB_SL": 2, "IB_TRAFFIC_CLASS": 96, "QP_DEPTH": 1000, "DISABLE_MNNVL": "true"}
        given |= {"REMOTE_TRANSPORT": "none", "HCA_LIST": "^mlx5_0:1,mlx5_3", "DEBUG": "INFO"}
        given |= {"IBGDA_NUM_RC_PER_PE": 3}
        errors = self.live(
            "work", pes=1, ONEHOP_SERVICE_LEVEL=1, **{f"NVSHMEM_{k}": v for k, v in given.items()}
        ).stderr
        options = set(re.search(r"onehop: options (\S+)", errors)[1].split(","))
        wanted = "gid_index=3 traffic_class=96 queue_depth=1024 fabric=off net=none nic=^mlx5_0+mlx5_3 interface=lo"
        wanted += " patient=on queues=4"
        self.assertLessEqual(set(wanted.split()), options)
        self.assertNotIn("service_level=2", options)
        self.assertIn("PE 0 of 1: GPU 0", errors)

    def test_the_debug_file(self):
        self.live("work", pes=2, NVSHMEM_DEBUG="INFO", NVSHMEM_DEBUG_FILE="log.%h.%p")
        logs = [path.read_text() for path in self.dir.glob(f"log.{os.uname().nodename}.[0-9]*")]
        self.assertEqual(sorted(re.search(r"PE (.) of 2: GPU", log)[1] for log in logs), ["0", "1"])


class NetworkVariables(Job):
    def two_nodes(self, status=0, **given):
        env = {f"NVSHMEM_{name}": value for name, value in given.items()}
        return self.live("work", pes=2, nodes=2, status=status, NVSHMEM_DEBUG="INFO", **env).stderr

    def test_the_mode_and_the_nic(self):
        self.assertRegex(self.two_nodes(IB_ENABLE_IBGDA=0, HCA_LIST="mlx5_1:1"), "network mode proxy on mlx5_1")
        errors = self.two_nodes(IB_ENABLE_IBGDA=1, REMOTE_TRANSPORT="none", IBGDA_NIC_HANDLER="cpu", HCA_LIST="^mlx5_0")
        self.assertRegex(errors, "network mode ibgda-cpu on mlx5_[1-9]")
        self.assertIn("NVSHMEM_HCA_LIST=absent", self.two_nodes(status=1, HCA_LIST="absent"))

    def test_the_handler_gpu_takes_the_best_mode_in_which_the_gpu_rings(self):
        env = {"NVSHMEM_IB_ENABLE_IBGDA": 1, "NVSHMEM_IBGDA_NIC_HANDLER": "gpu", "NVSHMEM_DEBUG": "INFO"}
        for devx, mode in (("on", "ibgda-gpu"), ("off", "ibgda")):
            errors = self.live("work", pes=2, nodes=2, GPUSIM_NIC_DEVX=devx, **env).stderr
            self.assertIn(f"network mode {mode} on", errors)

    def test_a_pe_on_another_rail_is_refused_by_name(self):
        rails = {"GPUSIM_NIC_RAILS": "separate", "ONEHOP_RAILS": "separate"}
        errors = self.live("kernel_bad_pe", 0, pes=4, nodes=2, status=1, **rails).stderr
        self.assertRegex(errors, r"a kernel on PE 3 \(NIC mlx5_1\) cannot reach PE 0 \(NIC mlx5_0\)")


class Building(support.TestCase):
    def build_parts(self, *flags):
        """With the flags of a Makefile that still names a real NVSHMEM."""
        self.write("real/nvshmem.h", "#error the real one")
        cc = ["cc", "--nvshmem", "-Ireal", *flags]
        for part in ("first", "second", "linked", "opened"):
            product = ["-c", "-o", f"{part}.o"] if part in ("first", "second") else ["-shared", "-o", f"lib{part}.so"]
            early = ["-DSTARTS_BEFORE_MAIN"] if part == "first" and "-rdc=true" in flags else []
            self.onehop(*cc, f"-DPART={part}", *early, HERE / "parts/part.cu", *product)
        self.write("last.cu", "__global__ void makes_no_nvshmem_call() {}\n")
        objects = ["first.o", "second.o", *(["last.cu"] if "-rdc=true" in flags else [])]
        libraries = ["-L.", "-llinked", "-Xlinker", f"-rpath,{self.dir}", "-lnvshmem_host", "-l", "nvshmem_device"]
        self.onehop(*cc, HERE / "parts/main.c", *objects, *libraries, "real/libnvshmem.a", "-o", "parts")
        lines = self.onehop("run", "--sim", "-n", 2, "./parts").stdout.splitlines()
        self.assertEqual(sorted(lines), ["PE 0 has 4222", "PE 1 has 2111"])

    def test_several_files_and_libraries(self):
        self.build_parts("-std=c++14")

    def test_the_same_with_rdc(self):
        self.build_parts("-rdc=true")

    def test_another_layout_ends_the_job_by_name(self):
        calls = ["nvshmem_int_p(word, 1, 0)", "*word = !nvshmem_ptr(word, 0)", "*word = nvshmem_team_n_pes(0)"]
        cases = " ".join(f"if (which == {i}) {call};" for i, call in enumerate(calls))
        self.write(
            "p.cu",
            f"#include <nvshmem.h>\n__global__ void f(int *word, int which) {{ {cases} }}\n"
            "int main(int argc, char **argv) { nvshmem_init(); f<<<1, 1>>>((int *)nvshmem_malloc(4), *argv[1] - '0');"
            "cudaDeviceSynchronize(); nvshmem_finalize(); }",
        )
        self.onehop("cc", "--nvshmem", "-DONEHOP_LAYOUT_VERSION=77", "p.cu", "-o", "p")
        for which in range(len(calls)):
            result = self.onehop("run", "--sim", "./p", which, env={"NVSHMEM_SYMMETRIC_SIZE": "16M"}, status=1)
            self.assertRegex(result.stderr, r"layout 77, but the library has layout \d+; recompile")

    def registers(self, source, *flags):
        self.write("p.cu", "#include <nvshmem.h>\n" + source)
        result = self.onehop("cc", "--nvshmem", *flags, "--resource-usage", "-shared", "p.cu", "-o", "p.so")
        return max(map(int, re.findall(r"[Uu]sed (\d+) registers", result.stdout + result.stderr)))

    def test_a_block_may_have_1024_threads(self):
        """The simulator cannot show that a GPU would refuse the launch, so this counts."""
        calls = "(int *a, int n) { nvshmemx_int_get_block(a, a + n, n, n); nvshmem_int_atomic_inc(a, n); }\n"
        self.assertLessEqual(self.registers("__global__ void f" + calls), 64)
        both = f"__global__ void f{calls} __global__ void __launch_bounds__(1024, 2) g{calls}"
        reduces = "__global__ void h(int *a, int n) { nvshmemx_int_sum_reduce_block(n, a, a, n); }\n"
        self.assertLessEqual(self.registers(both + reduces, "-rdc=true"), 32)

    def test_the_header_needs_the_flag(self):
        self.write("p.c", "#include <nvshmem.h>\n#ifdef ONEHOP_NVSHMEM\n#error shadowed\n#endif\n")
        self.assertNotIn("shadowed", self.onehop("cc", "-c", "p.c", status=None).stderr)


class Headers(support.TestCase):
    def test_every_name_is_called_by_a_test(self):
        self.write("all.cu", "#include <nvshmem.h>\n")
        text = self.call(NVCC, "-arch=sm_90", *OUR_HEADERS, "-E", "all.cu").stdout
        call = re.compile(r"\b(nvshmemx?_\w+) ?\(")
        sources = [PROGRAMS / "names.inc", *HERE.glob("*.c"), *HERE.glob("*.cu")]
        called = {name for path in sources for name in call.findall(path.read_text())}
        self.assertGreater(len(called), 2500)
        absent = set(re.findall(r"(nvshmemx_\w+) \([^()]*\) __attribute__\(\(error", text))
        self.assertEqual(set(call.findall(text)) - absent - called, set())

    def test_c_and_cpp_without_cuda(self):
        self.write("p.c", "#include <nvshmemx.h>\n#include <host/nvshmem_api.h>\n#include <host/nvshmemx_api.h>\n")
        strict = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror", "-fsyntax-only", *OUR_HEADERS]
        self.call("cc", "-std=c11", *strict, "p.c")
        self.call("c++", "-std=c++11", *strict, "-x", "c++", "p.c")

    def test_a_program_may_define_its_macros_first(self):
        # Every word in capitals that the headers hold without a prefix. CUDA's own headers need T too.
        headers = [*SOURCE_DIR.glob("include/**/*.*h"), *SOURCE_DIR.glob("device/**/*.*h")]
        headers += [*SOURCE_DIR.glob("base/gpu/*.*h"), *SOURCE_DIR.glob("ibgda/gpu/*.*h")]
        words = {word for path in headers for word in re.findall(r"\b[A-Z][A-Z0-9_]*\b", path.read_text())}
        taken = re.compile(r"OH_|ONEHOP_|NVSHMEM|CUDA|(T|NULL|GCC)$|\w+_MAX$")
        macros = [word for word in words | {"N", "COUNT", "WIDTH"} if not taken.match(word)]
        defines = "".join(f"#define {word} 64\n" for word in macros)
        self.write("p.cu", f"#include <cuda.h>\n{defines}#include <nvshmemx.h>\n#include <onehop/moe.cuh>\n")
        self.call(NVCC, "-arch=sm_90", "-DONEHOP_DIAGNOSTICS", *OUR_HEADERS, "-ptx", "p.cu")

    def test_what_is_not_provided_does_not_compile(self):
        for call in ("nvshmemx_buffer_register_symmetric_at_preferred_address(0, 0, 0, 0)", "nvshmemx_qp_create(0, 0)"):
            self.write("p.c", f"#include <nvshmem.h>\nvoid f(void) {{ {call}; }}\n")
            self.assertIn("onehop does not provide", self.call("cc", *OUR_HEADERS, "-c", "p.c", status=1).stderr)

    def test_hostlib_only_leaves_out_the_device(self):
        self.write("p.cu", "#include <nvshmem_host.h>\nint f() { return nvshmem_my_pe(); }\n")
        text = self.call(NVCC, "-arch=sm_90", "-DNVSHMEM_HOSTLIB_ONLY", *OUR_HEADERS, "-ptx", "p.cu", "-o", "-").stdout
        self.assertNotIn("oh_nvshmem_state", text)


class RealHeaders(support.TestCase):
    def test_the_example_and_the_benchmark_compile_against_them(self):
        homes = [os.environ.get("NVSHMEM_HOME"), *SOURCE_DIR.glob(".deps/**/nvidia/nvshmem")]
        headers = next((Path(home, "include") for home in homes if home and Path(home, "include").exists()), None)
        if not headers:
            self.skipTest("NVSHMEM is not installed; set NVSHMEM_HOME, or run scripts/footprint")
        for source in ("examples/jacobi.cu", "tools/bench/nvshmem_p2p.cu"):
            flags = ["-arch=sm_90", "-rdc=true", "-I", headers, "-I", Path(NVCC).parents[1] / "include/cccl"]
            ptx = self.call(NVCC, *flags, "-ptx", SOURCE_DIR / source, "-o", "-").stdout
            self.assertIn(".entry", ptx)
            self.assertNotIn("oh_nvshmem", ptx)


class Benchmark(support.TestCase):
    def table(self, *arguments, pes=2, status=0):
        launch = ["run", "--sim", "-n", pes, PROGRAMS / "nvshmem-p2p"]
        return self.onehop(*launch, *arguments, env={"NVSHMEM_SYMMETRIC_SIZE": "8M"}, status=status)

    def test_each_scope_moves_the_right_data_and_shows_no_time(self):
        for threads, pes in ((1, 2), (32, 3), (256, 2)):
            lines = self.table("-b", 3, "-e", "1k", "-f", 16, "-t", threads, pes=pes).stdout.splitlines()
            self.assertIn(f"PE 0 to PE {pes - 1} by loads and stores; {threads} threads", lines[0])
            rows = [line.split() for line in lines if not line.startswith("#")]
            self.assertEqual(rows, [[size, "-", "-", "-", "0"] for size in ("3", "48", "768")])

    def test_bad_arguments(self):
        for arguments in ("-b 0", "-b 2k -e 1k", "-f 1", "-n x", "-e 2G", "-e -1", "-t 64", "more"):
            self.assertIn("Usage", self.table(*arguments.split(), pes=1, status=2).stderr)
        self.assertIn("2 PEs or more", self.table(pes=1, status=1).stderr)
        self.assertIn("raise NVSHMEM_SYMMETRIC_SIZE", self.table("-e", "8M", status=1).stderr)


if __name__ == "__main__":
    support.main()
