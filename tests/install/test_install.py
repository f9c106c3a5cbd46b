"""onehop as other projects get it: installed and moved, and from the tarball as a subproject."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import support
from support import BUILD_DIR, NVCC, SOURCE_DIR

CONSUMER_DIR = SOURCE_DIR / "tests/install/consumer"
CONSUMER = CONSUMER_DIR / "consumer.cu"
OPTIONS = {
    option["name"]: option["value"]
    for option in json.loads((BUILD_DIR / "meson-info/intro-buildoptions.json").read_text())
}
VERSION = json.loads((BUILD_DIR / "meson-info/intro-projectinfo.json").read_text())["version"]
WITH_NVCC = {"PATH": f"{os.path.dirname(NVCC)}:{os.environ['PATH']}"}


class Consumer(support.TestCase):
    def install(self, build_dir=BUILD_DIR, prefix=OPTIONS["prefix"], name="moved prefix"):
        """Installs, then moves the prefix."""
        self.call("meson", "install", "-C", build_dir, "--no-rebuild", "--destdir", self.dir / "staged")
        self.prefix = Path(f"{self.dir}/staged{prefix}").rename(self.dir / name)
        (self.command,) = self.prefix.glob("**/bin/onehop")
        (library,) = self.prefix.glob("**/libonehop.so")
        self.lib_dir, self.include_dir = library.parent, self.prefix / OPTIONS["includedir"]

    def assert_runs_on_simulator(self, command, program):
        output = self.call(command, "run", "-n", 3, "--sim", program).stdout
        self.assertEqual(sorted(output.splitlines()), ["PE 0 heard 102", "PE 1 heard 100", "PE 2 heard 101"])

    def assert_reaches_library(self, program, **env):
        """Plain nvcc's output needs a GPU to go further, so this lets the library refuse an option."""
        errors = self.call(program, env={"ONEHOP_HEAP_SIZE": "plenty", **env}, status=1).stderr
        self.assertRegex(errors, "consumer: .*(plenty|CUDA)")


class Library(Consumer):
    def setUp(self):
        super().setUp()
        self.install()

    def test_it_is_versioned(self):
        (soname,) = self.dynamic_entries(self.lib_dir / "libonehop.so", "SONAME")
        self.assertRegex(soname, r"^libonehop\.so\.\d")
        self.assertEqual((self.lib_dir / soname).resolve().name, f"libonehop.so.{VERSION}")

    def test_it_exports_what_the_headers_declare_and_no_more(self):
        listed = self.call("nm", "--dynamic", "--defined-only", self.lib_dir / "libonehop.so").stdout.splitlines()
        exported = {name.partition("@")[0] for _, kind, name in map(str.split, listed) if kind != "A"}
        self.write("all.c", "".join(f"#include <{header}>\n" for header in self.public_headers(".h")))
        self.call("cc", "-I", self.include_dir, "-fsyntax-only", "-aux-info", "declared", "all.c")
        declared = set(re.findall(r"extern [^(]*\b(onehop_\w+) \(", (self.dir / "declared").read_text()))
        self.assertIn("onehop_init", declared)
        self.assertEqual(declared - exported, set())
        self.assertEqual({name for name in exported if not name.startswith("onehop_")}, set())

    def test_it_loads_with_no_driver(self):
        needed = self.dynamic_entries(self.lib_dir / "libonehop.so", "NEEDED")
        self.assertEqual([name for name in needed if re.match(r"lib(cuda\.|pmix|hwloc|ibverbs|mlx5)", name)], [])
        load = f"import ctypes, sys; ctypes.CDLL(sys.argv[1], mode={os.RTLD_NOW}).onehop_last_error()"
        self.call(sys.executable, "-c", load, self.lib_dir / "libonehop.so")

    def test_it_finds_the_cuda_runtime_by_itself(self):
        run_path = ":".join(self.dynamic_entries(self.lib_dir / "libonehop.so", "RUNPATH")).split(":")
        self.assertTrue(any(list(Path(folder).glob("libcudart.so.*")) for folder in run_path if folder), run_path)

    def test_nothing_points_back(self):
        for path in self.prefix.rglob("*"):
            if path.suffix in (".pc", ".cmake"):
                self.assertNotIn(OPTIONS["prefix"], path.read_text(), path)
            elif path.is_file() and path.read_bytes().startswith(b"\x7fELF"):
                self.assertEqual(self.dynamic_entries(path, "RPATH"), [], path)
                self.assertNotIn(str(BUILD_DIR), "".join(self.dynamic_entries(path, "RUNPATH")), path)

    def public_headers(self, suffix):
        root = SOURCE_DIR / "include"
        return sorted(
            path.relative_to(root) for path in root.rglob(f"*{suffix}") if not path.is_relative_to(root / "compat")
        )

    def test_each_public_header_compiles_alone(self):
        includes = ["-I", self.include_dir]
        strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]
        self.assertTrue(self.public_headers(".h") and self.public_headers(".cuh"))
        for header in self.public_headers(".h"):
            self.write("alone.c", f"#include <{header}>\n" * 2)
            self.call("cc", "-std=c11", *strict, *includes, "alone.c")
            self.call("c++", "-std=c++11", *strict, *includes, "-x", "c++", "alone.c")
        for header in self.public_headers(".cuh"):
            self.write("alone.cu", f"#include <{header}>\n" * 2)
            self.call(
                NVCC, "-arch=sm_80", "--Werror=all-warnings", "-Xcompiler=-Wall,-Werror", *includes, "-c", "alone.cu"
            )


class MovedPrefix(Consumer):
    def test_the_example_and_the_commands(self):
        self.install()
        shutil.copytree(SOURCE_DIR / "examples", self.dir / "examples")
        (self.dir / "links").mkdir()
        (self.dir / "links/onehop").symlink_to(self.command)
        env = {"PATH": f"{self.dir}/links:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": None}
        result = self.call("sh", "-c", "onehop cc examples/ring.cu -o ring && onehop run -n 4 ./ring", env=env)
        self.assertIn("PE 3", result.stdout)
        self.assertEqual(self.dynamic_entries("ring", "RUNPATH")[0].split(":")[0], str(self.lib_dir))

        self.assertIn(VERSION, self.call("onehop", "info", "--sim", "--json", env=env).stdout)
        self.assertIn("flight record", self.call("onehop", "report", "--help", env=env).stdout)
        bench = json.loads(self.call("onehop", "bench", "allreduce", "--pes", 2, "--sim", "--json", env=env).stdout)
        self.assertEqual({row["wrong"] for row in bench["rows"]}, {0})

        (self.lib_dir / "onehop/sim").rename(self.dir / "elsewhere")
        self.assertIn("meson install", self.call(self.command, "run", "--sim", "true", status=1).stderr)


class PkgConfig(Consumer):
    def test_a_consumer(self):
        self.require_program("pkg-config")
        self.install()
        env = {"PKG_CONFIG_PATH": self.lib_dir / "pkgconfig"}
        self.assertEqual(self.call("pkg-config", "--modversion", "onehop", env=env).stdout, f"{VERSION}\n")
        flags = shlex.split(self.call("pkg-config", "--cflags", "--libs", "onehop", env=env).stdout)
        self.call(NVCC, "-arch=sm_90", CONSUMER, *flags, "-o", "consumer")
        self.assert_reaches_library("./consumer", LD_LIBRARY_PATH=self.lib_dir)


class BareFlags(Consumer):
    def test_a_consumer(self):
        self.install()
        includes = ["-I", self.include_dir]
        self.call(NVCC, "-arch=sm_90", CONSUMER, *includes, "-L", self.lib_dir, "-lonehop", "-o", "consumer")
        self.assert_reaches_library("./consumer", LD_LIBRARY_PATH=self.lib_dir)

    def test_host_code_needs_no_cuda_flags(self):
        self.install()
        self.write("host.c", "#include <onehop.h>\nint main(void) { return !onehop_last_error(); }")
        self.call("cc", "host.c", "-I", self.include_dir, "-L", self.lib_dir, "-lonehop", "-o", "host")
        self.call("./host", env={"LD_LIBRARY_PATH": self.lib_dir})


class CMake(Consumer):
    def setUp(self):
        super().setUp()
        self.require_program("cmake")
        self.install()

    def configure(self, source_dir, *options, status=0):
        shutil.rmtree(self.dir / "build", ignore_errors=True)
        command = ["cmake", "-S", source_dir, "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={self.prefix}"]
        return self.call(*command, *options, status=status)

    def test_a_consumer(self):
        self.configure(CONSUMER_DIR, f"-DCMAKE_CUDA_COMPILER={NVCC}", "-DCMAKE_CUDA_ARCHITECTURES=90")
        self.call("cmake", "--build", "build")
        self.assert_reaches_library("build/consumer")

    def test_versions(self):
        major, minor, _ = VERSION.split(".")
        for wanted, status in {
            f"{major}.{minor}": 0,
            f"{VERSION} EXACT": 0,
            "0.0.1...99": 0,
            f"0.0.1...<{VERSION}": 1,
            f"{major}.{int(minor) + 1}": 1,
            "0.0.1": 1,
        }.items():
            find = f"find_package(onehop {wanted} REQUIRED)\n"
            self.write("p/CMakeLists.txt", f"cmake_minimum_required(VERSION 3.19)\nproject(p NONE)\n{find}{find}")
            with self.subTest(wanted):
                self.configure("p", f"-Donehop_DIR={self.lib_dir}/cmake/onehop", status=status)


class Registers(Consumer):
    """With -rdc, each way to build leaves room for two blocks of 1,024 threads, whatever the toolkit."""

    PROGRAM = """#include <nvshmem.h>
        __global__ void unbounded(int *a, int n) { nvshmem_int_atomic_add(a, n, n); }
        __global__ void __launch_bounds__(1024, 2) bounded(int *a, int n) { nvshmem_int_atomic_add(a, n, n); }
        int main() {}"""

    def setUp(self):
        super().setUp()
        self.install()
        self.write("p/app.cu", self.PROGRAM)

    def assert_limited(self, result):
        output = result.stdout + result.stderr
        self.assertLessEqual(max(map(int, re.findall(r"used (\d+) registers", output))), 32)
        self.assertNotIn("warning", output)

    def test_the_command(self):
        self.assert_limited(self.call(self.command, "cc", "--nvshmem", "-rdc=true", "-Xnvlink=-v", "p/app.cu"))

    def test_pkg_config(self):
        self.require_program("pkg-config")
        env = {"PKG_CONFIG_PATH": self.lib_dir / "pkgconfig"}
        flags, rdc_flags = (
            shlex.split(self.call("pkg-config", option, "onehop-nvshmem", env=env).stdout)
            for option in ("--cflags", "--variable=rdc_flags")
        )
        command = [NVCC, "-arch=sm_90", "-rdc=true", "p/app.cu", *flags]
        self.assert_limited(self.call(*command, *rdc_flags, "-dlink", "-Xnvlink=-v"))
        self.assertEqual("-maxrregcount=32" in self.call(*command, "-M").stderr, support.cuda_version() < (12, 9))

    def test_cmake(self):
        self.require_program("cmake")
        lines = [
            "cmake_minimum_required(VERSION 3.18)",
            "project(app LANGUAGES CUDA)",
            "find_package(NVSHMEM REQUIRED)",
            "link_libraries(nvshmem::nvshmem)",
            "add_executable(app app.cu)",
            "add_executable(roomy app.cu)",
            "add_executable(whole app.cu)",
            "set_target_properties(app roomy PROPERTIES CUDA_SEPARABLE_COMPILATION ON)",
            "set_target_properties(roomy PROPERTIES ONEHOP_MAXRREGCOUNT 64)",
            "target_link_options(app PRIVATE $<DEVICE_LINK:-Xnvlink=-v>)",
        ]
        self.write("p/CMakeLists.txt", "\n".join(lines))
        options = [f"-DCMAKE_CUDA_COMPILER={NVCC}", f"-DNVSHMEM_DIR={self.lib_dir}/onehop/nvshmem"]
        self.call("cmake", "-S", "p", "-B", "build", "-G", "Ninja", "-DCMAKE_CUDA_ARCHITECTURES=90", *options)
        self.assert_limited(self.call("ninja", "-C", "build", "app"))
        for target, limits in (("roomy", ["64"] if support.cuda_version() < (12, 9) else []), ("whole", [])):
            commands = self.call("ninja", "-C", "build", "-t", "commands", target).stdout
            self.assertEqual(re.findall(r"-maxrregcount=(\d+)", commands), limits)


class Nvshmem(Consumer):
    PROGRAM = """#include <nvshmemx.h>
        __global__ void ask(int *pe) { *pe = nvshmem_my_pe(); }
        int main() { nvshmem_init(); ask<<<1, 1>>>((int *)nvshmem_malloc(4)); nvshmem_finalize(); puts("done"); }"""

    def setUp(self):
        super().setUp()
        self.install()
        self.write("p/app.cu", self.PROGRAM)

    def assert_reaches_layer(self, program, **env):
        errors = self.call(program, env={"NVSHMEM_SYMMETRIC_SIZE": "plenty", **env}, status=1).stderr
        self.assertIn('onehop: nvshmem_init: NVSHMEM_SYMMETRIC_SIZE is "plenty"', errors)

    def test_the_command(self):
        self.call(self.command, "cc", "--nvshmem", "p/app.cu", "-o", "app")
        self.assertEqual(self.call(self.command, "run", "--sim", "-n", 2, "./app").stdout, "done\n" * 2)

    def test_pkg_config(self):
        self.require_program("pkg-config")
        env = {"PKG_CONFIG_PATH": self.lib_dir / "pkgconfig"}
        flags = shlex.split(self.call("pkg-config", "--cflags", "--libs", "onehop-nvshmem", env=env).stdout)
        self.call(NVCC, "-arch=sm_90", "p/app.cu", *flags, "-o", "app")
        self.assert_reaches_layer("./app", LD_LIBRARY_PATH=self.lib_dir)

    def test_cmake_finds_it_only_when_told(self):
        self.require_program("cmake")
        lines = [
            "cmake_minimum_required(VERSION 3.18)",
            "project(app LANGUAGES CUDA)",
            "find_package(NVSHMEM 3.0 QUIET)",
            "if(NVSHMEM_FOUND)",
            "add_executable(app app.cu)",
            "set_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON)",
            "target_link_libraries(app PRIVATE nvshmem::nvshmem_host nvshmem::nvshmem_device)",
            "endif()",
        ]
        self.write("p/CMakeLists.txt", "\n".join(lines))
        cmake = ["cmake", "-S", "p", "-B", "build", "-G", "Ninja", f"-DCMAKE_CUDA_COMPILER={NVCC}"]
        self.call(*cmake, "-DCMAKE_CUDA_ARCHITECTURES=90", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.assertNotIn(f"NVSHMEM_DIR:PATH={self.prefix}", (self.dir / "build/CMakeCache.txt").read_text())
        self.call(*cmake, f"-DNVSHMEM_DIR={self.lib_dir}/onehop/nvshmem")
        self.call("cmake", "--build", "build")
        self.assert_reaches_layer("build/app")

    def test_it_keeps_the_symbols_that_built_programs_link(self):
        symbols = self.call("nm", "--dynamic", "--defined-only", self.lib_dir / "libonehop-nvshmem.so").stdout
        linked = set(Path(__file__).with_name("nvshmem-exports.txt").read_text().split())
        self.assertGreater(len(linked), 50)
        self.assertEqual(linked - set(re.findall(r"\w+", symbols)), set())

    def test_no_name_of_the_real_one_is_taken(self):
        self.assertEqual([*self.include_dir.glob("nvshmem*"), *self.prefix.rglob("libnvshmem*")], [])
        symbols = self.call("nm", "--dynamic", "--defined-only", self.lib_dir / "libonehop-nvshmem.so").stdout
        self.assertIn(" onehop_nvshmem_init", symbols)
        self.assertNotIn(" nvshmem", symbols)


class TarballAsSubproject(Consumer):
    """One more build of onehop serves for the tarball, the subproject and an unusual layout of the prefix."""

    def planned_cuda_objects(self):
        plan = self.call("ninja", "-C", "build", "-n", "-v", env=WITH_NVCC).stdout
        return re.findall(r"-o (\S+\.cu\.o)", plan)

    def test_build_install_and_rebuild(self):
        if not (SOURCE_DIR / ".git").exists():
            self.skipTest("meson dist needs a git checkout")
        self.call("meson", "dist", "-C", BUILD_DIR, "--no-tests", "--allow-dirty", "--formats", "gztar")
        source = shutil.copytree(CONSUMER_DIR, self.dir / "source") / "subprojects/onehop"
        source.mkdir(parents=True)
        self.call("tar", "-xf", BUILD_DIR / f"meson-dist/onehop-{VERSION}.tar.gz", "--strip-components=1", "-C", source)
        layout = ["--prefix=/opt/onehop", "--bindir=tools/bin", "--libdir=lib64", "--libexecdir=lib/helpers"]
        self.call("meson", "setup", "build", "source", "--wrap-mode=forcefallback", *layout, env=WITH_NVCC)
        # The other builds optimise these same kernels, which takes most of a build's time.
        quickly = {"NVCC_APPEND_FLAGS": "-Ofc=max"} if support.cuda_version() >= (13, 0) else {}
        self.call("ninja", "-C", "build", env=WITH_NVCC | quickly)
        self.assert_reaches_library("build/consumer")
        self.assert_runs_on_simulator("build/subprojects/onehop/tools/onehop", "build/portable-consumer")
        self.install(self.dir / "build", "/opt/onehop")

        # Editing a header rebuilds the CUDA sources that use it, and only an edit does.
        self.assertEqual(self.planned_cuda_objects(), [])
        (source / "include/onehop/types.h").touch()
        self.assertTrue(any("lamport" in name for name in self.planned_cuda_objects()))

        shutil.rmtree(source)
        shutil.rmtree(self.dir / "build")
        self.call(self.command, "cc", CONSUMER, "-o", "consumer")
        self.assert_runs_on_simulator(self.command, "./consumer")
        self.assertIn(VERSION, self.call(self.command, "info", "--sim").stdout)


if __name__ == "__main__":
    support.main()
