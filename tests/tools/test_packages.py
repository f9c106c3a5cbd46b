"""The optional packages come and go round a build folder of the real project.

They are mocks, which pkg-config finds in the test's folder alone. The machine's own are never touched.
"""

import json
import os
import shutil

import support
from support import BUILD_DIR, SOURCE_DIR

MODULES = ("pmix", "hwloc", "libibverbs", "ompi-c")
# To a compiler check, rdma-core's headers are there only while the mock is.
COMPILER = """#!/bin/sh
for source in "$@"; do
    case $source in
    */testfile.c) [ -e "$PKG_CONFIG_LIBDIR/libibverbs.pc" ] || ! grep -q infiniband/ "$source" || exit 1 ;;
    esac
done
exec cc "$@"
"""


class Sandbox(support.TestCase):
    def setUp(self):
        super().setUp()
        self.require_program("pkg-config")
        self.build = self.dir / "build"
        self.env = {
            "CC": self.write("hiding-cc", COMPILER, executable=True),
            "PKG_CONFIG_LIBDIR": self.dir,
            "PKG_CONFIG_PATH": None,
            "PATH": f"{os.path.dirname(support.NVCC)}:{os.environ['PATH']}",
        }

    def configure(self, *options):
        """As scripts/bench and scripts/test do. Returns whether it found that needed."""
        script = 'source "$0"; configure "$@"'
        common = SOURCE_DIR / "scripts/common.sh"
        return "Configuring" in self.call("bash", "-euc", script, common, self.build, *options, env=self.env).stderr


class ComingAndGoing(Sandbox):
    def install(self, *modules, version=99):
        for module in modules:
            self.write(f"{module}.pc", f"Name: {module}\nDescription: mock\nVersion: {version}\n")

    def remove(self, *modules):
        for module in modules:
            (self.dir / f"{module}.pc").unlink()

    def introspect(self, name):
        return json.loads((self.build / f"meson-info/intro-{name}.json").read_text())

    def assert_takes(self, *modules):
        commands = (self.build / "compile_commands.json").read_text()
        taken = {module for module in MODULES if f"-DOH_HAS_{module.upper()}=1" in commands}
        taken |= {"ompi-c"} if "mpi_pe.c" in commands else set()
        self.assertEqual(taken, set(modules))
        tests = {test["name"] for test in self.introspect("tests")}
        has_nic = ["sim/nic/requester.c" in commands, "nic.calls" in tests, "network.Modes" in tests]
        self.assertEqual(has_nic, ["libibverbs" in modules] * 3)

    def test_the_benchmark_first_and_then_the_tests(self):
        self.configure("-Dgpu_arch=sm_80")
        self.assert_takes()
        self.call("meson", "configure", self.build, "-Dwerror=true", env=self.env)
        self.install(*MODULES)
        self.configure()
        self.assert_takes(*MODULES)
        self.assertFalse(self.configure())

        self.remove(*MODULES)
        self.configure()
        self.assert_takes()
        options = {option["name"]: option["value"] for option in self.introspect("buildoptions")}
        self.assertEqual((options["gpu_arch"], options["werror"]), (["sm_80"], True))

    def test_a_folder_that_is_configured_by_hand(self):
        self.call("meson", "setup", self.build, SOURCE_DIR, "-Dhwloc=disabled", env=self.env)
        self.install("pmix", version=1)
        self.install("hwloc", "libibverbs")
        self.configure()
        self.assert_takes("libibverbs")
        self.install("pmix")
        self.configure()
        self.assert_takes("libibverbs", "pmix")

        self.remove("pmix")
        self.call("meson", "configure", "--clearcache", self.build, env=self.env)
        self.call("meson", "setup", "--reconfigure", self.build, SOURCE_DIR, env=self.env)
        self.assert_takes("libibverbs")
        self.install("pmix")
        self.configure()
        self.assert_takes("libibverbs", "pmix")


class WithoutNic(Sandbox):
    def lay_out_the_other_parts(self):
        """The programs are mocks, so nothing loads the simulator but a shell."""
        if not (BUILD_DIR / "sim/libcuda.so.1").exists():
            self.skipTest("built without the simulator")
        (self.build / "sim").mkdir(parents=True, exist_ok=True)
        for library in (BUILD_DIR / "sim").glob("libcuda*.so.*[0-9]"):
            (self.build / "sim" / library.name).symlink_to(library)
        for program in ("info", "bench"):
            self.write(f"build/tools/{program}/onehop-{program}", "#!/bin/sh\n", executable=True)

    def test_a_build_without_it_says_so(self):
        self.configure("-Dtests=false", "-Dbuildtype=plain")
        self.call("ninja", "-C", self.build, "tools/onehop", env=self.env)
        self.lay_out_the_other_parts()
        command = self.build / "tools/onehop"
        for arguments in ("run --sim -n 2 --nodes 2 true", "bench allreduce --sim --pes 2 --nodes 2", "info --sim"):
            errors = self.call(command, *arguments.split()).stderr
            self.assertEqual(errors.count("this build has no software NIC"), 1, arguments)
            self.assertIn("Install libibverbs-dev", errors)
        self.assertNotIn("NIC", self.call(command, "run", "--sim", "-n", 2, "true").stderr)

    def test_one_that_has_yet_to_be_built_is_named(self):
        if not (BUILD_DIR / "sim/nic/libibverbs.so.1").exists():
            self.skipTest("built without rdma-core")
        self.lay_out_the_other_parts()
        for name in ("onehop", "source_root.txt"):
            shutil.copy(BUILD_DIR / "tools" / name, self.build / "tools")
        errors = self.call(self.build / "tools/onehop", "run", "--sim", "-n", 2, "--nodes", 2, "true", status=1).stderr
        self.assertRegex(errors, "nic/libibverbs.so.1 is missing. Run 'meson compile'")


if __name__ == "__main__":
    support.main()
