"""scripts/mutate knows every site of the library. Hunting the mutants is too slow for CI."""

import re
import shutil

import support

FOLDERS = [folder for folder in ("base", "ibgda", "device", "collectives") if (support.SOURCE_DIR / folder).exists()]
# By their names, where the script goes by their PTX.
ORDERING_NAME = re.compile(r"\boh_(?:fence_|(?:load|store)_(?:acquire|release)|tma_store_wait|pdl_wait)\w*")


class Sites(support.TestCase):
    def setUp(self):
        super().setUp()
        for folder in [*FOLDERS, "scripts"]:
            shutil.copytree(support.SOURCE_DIR / folder, self.dir / folder)

    def listing(self, *arguments, status=0):
        result = self.call(self.dir / "scripts/mutate", "--list", *arguments, status=status)
        return result.stdout + result.stderr

    def add_primitive(self, ptx):
        with (self.dir / "base/gpu/ptx.cuh").open("a") as file:
            file.write(f'OH_INLINE void oh_novelty()\n{{\n    asm volatile("{ptx}");\n}}\n')

    def test_every_call_is_a_site(self):
        primitives = set(ORDERING_NAME.findall((self.dir / "base/gpu/ptx.cuh").read_text()))
        calls = {
            f"{path.relative_to(self.dir)}:{number}"
            for folder in FOLDERS
            for path in (self.dir / folder).rglob("*.cu*")
            for number, line in enumerate(path.read_text().splitlines(), 1)
            if primitives & set(re.findall(r"(\w+)\(", line)) and path.name != "ptx.cuh"
        }
        self.assertGreater(len(calls), 15)
        self.assertLessEqual(calls, set(re.findall(r"\S+:\d+", self.listing())))

    def test_a_new_primitive_and_its_excuses_are_found(self):
        self.add_primitive("fence.acq_rel.gpu;")
        self.write(
            "device/new.cuh",
            "oh_novelty(); /* Survives mutation: beside. */\n"
            "oh_novelty(); /* not oh_novelty() */\n"
            "/* Survives mutation: above,\n * in two lines. */\n"
            "oh_novelty();\n",
        )
        self.assertEqual(
            self.listing("device/new.cuh").splitlines(),
            [
                "excused   device/new.cuh:1 oh_novelty, gpu to cta",
                "          beside.",
                "to catch  device/new.cuh:2 oh_novelty, gpu to cta",
                "excused   device/new.cuh:5 oh_novelty, gpu to cta",
                "          above, in two lines.",
            ],
        )

    def test_a_primitive_that_it_cannot_weaken_is_refused(self):
        self.add_primitive("membar.sys;")
        self.assertRegex(self.listing(status=2), r"base/gpu/ptx.cuh:\d+: cannot weaken")

    def test_a_fence_that_is_no_primitive_is_refused(self):
        self.write("device/new.cuh", "\n__threadfence();\n")
        self.assertIn("device/new.cuh:2: use base/gpu/ptx.cuh", self.listing(status=2))

    def test_an_unknown_site_is_refused(self):
        self.assertIn("nothing to weaken at docs", self.listing("docs", status=2))


if __name__ == "__main__":
    support.main()
