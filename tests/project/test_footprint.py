"""The registers and stack of the probes of scripts/footprint, and how it counts instructions."""

import re
import sys

import support

PROBES_DIR = support.SOURCE_DIR / "tools/footprint"
sys.path.insert(0, str(PROBES_DIR))
from sass import Listing  # noqa: E402

# As docs/reference/performance.md has them. Lower them with the code; a rise needs a reason.
REGISTERS = {"put_signal": 56, "store": 48, "store -DONEHOP_NO_NETWORK": 16, "barrier": 60, "allreduce": 104}
THEIR_COMPILER = "V13.0."
ONE_CALL = support.SOURCE_DIR / "tests/project/one_call.cu"
NOT_POINT_TO_POINT = re.compile("all|reduce_scatter|broadcast|channel|with_timeout|dev_|translate_pe|ptr")


class Held(support.TestCase):
    def registers(self, source, *flags):
        """Those of each kernel, none of which may have a stack."""
        if THEIR_COMPILER not in self.call(support.NVCC, "--version").stdout:
            self.skipTest(f"the figures are those of nvcc {THEIR_COMPILER}x")
        common = ["-std=c++17", "-O3", "-arch=sm_90", f"-I{support.SOURCE_DIR}", f"-I{support.SOURCE_DIR}/include"]
        report = self.call(support.NVCC, *common, *flags, "-cubin", "-Xptxas=-v", source).stderr
        self.assertEqual(set(re.findall(r"(\d+) bytes stack frame", report)), {"0"})
        return {name: int(n) for name, n in re.findall(r"(?s)entry function '(\w+)'.*?Used (\d+) registers", report)}

    def assert_1024_threads_launch(self, kernels):
        self.assertTrue(kernels)
        self.assertEqual({name: n for name, n in kernels.items() if n > 64}, {})

    def test_no_probe_takes_more_registers_or_any_stack(self):
        for probe, most in REGISTERS.items():
            with self.subTest(probe):
                kernels = self.registers(PROBES_DIR / "onehop.cu", *f"-DPROBE_{probe}".split())
                self.assertLessEqual(kernels["probe"], most)

    def test_every_call_but_the_collectives_fits_1024_threads(self):
        header = (support.SOURCE_DIR / "include/onehop/device.cuh").read_text()
        calls = set(re.findall(r"ONEHOP_DEVICE [\w *]+?onehop_(\w+)\(", header))
        self.assertGreater(len(calls), 50)
        named = set(re.findall(r"\w+", ONE_CALL.read_text().replace("onehop_", "")))
        self.assertEqual({call for call in calls - named if not NOT_POINT_TO_POINT.match(call)}, set())
        for scope in ("THREAD", "WARP", "BLOCK"):
            with self.subTest(scope):
                self.assert_1024_threads_launch(self.registers(ONE_CALL, f"-DSCOPE=ONEHOP_{scope}"))

    def test_the_readmes_kernel_fits_1024_threads(self):
        readme = (support.SOURCE_DIR / "README.md").read_text()
        self.write("readme.cu", re.search(r"(?s)```cuda\n(.*?)```", readme)[1])
        self.assert_1024_threads_launch(self.registers("readme.cu"))


LISTING = """
unused:
        /*0000*/                   MEMBAR.ALL.SYS ;
        /*0010*/                   EXIT ;
probe:
        /*0000*/                   LDC R1, c[0x0][0x28] ;
        /*0010*/              @!P0 BRA `(.L_x_0) ;
        /*0020*/                   LDG.E R2, desc[UR4][R2.64] ;
        /*0030*/                   CALL.REL.NOINC `($probe$callee) ;
        /*0040*/                   CALL.ABS.NOINC `(vprintf) ;
        /*0050*/                   BRA P2, `(.L_x_0) ;
        /*0060*/               @P1 EXIT ;
        /*0070*/                   BRX R4 -0x80 (*"BRANCH_TARGETS .L_x_1,.L_x_0"*) ;
        /*0080*/                   IADD3 R0, R0, 0x1, RZ ;
.L_x_0:
        /*0090*/                   STG.E desc[UR4][R2.64], R5 ;
        /*00a0*/                   EXIT ;
.L_x_1:
        /*00b0*/                   NOP;
        /*00c0*/                   EXIT ;
$probe$callee:
        /*00d0*/                   MEMBAR.ALL.GPU ;
        /*00e0*/                   RET.REL.NODEC R2 `(probe) ;
.L_x_2:
        /*00f0*/                   BRA `(.L_x_2);
"""


class Counting(support.TestCase):
    def test_only_what_the_kernel_can_reach_counts(self):
        reached = [instruction.family for instruction in Listing(LISTING).reachable("probe")]
        self.assertEqual(" ".join(reached), "LDC BRA LDG CALL CALL BRA EXIT BRX STG EXIT EXIT MEMBAR RET")

    def test_the_shortest_run_with_a_store(self):
        listing = Listing(LISTING)
        self.assertEqual(
            [step.family for step in listing.shortest_run_with_store("probe")], ["LDC", "BRA", "STG", "EXIT"]
        )
        self.assertEqual(listing.shortest_run_with_store("unused"), [])

    def test_bad_input_is_named(self):
        script = [sys.executable, support.SOURCE_DIR / "scripts/footprint"]
        self.assertIn("there is no probe 'puts'", self.call(*script, "puts", status=2).stderr)
        env = {"NO_INSTALL": 1, "CUDA_HOME": support.NVCC.removesuffix("/bin/nvcc")}
        self.assertIn("pip install", self.call(*script, "--packages", "none", env=env, status=1).stderr)


if __name__ == "__main__":
    support.main()
