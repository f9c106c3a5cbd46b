"""Ties ONEHOP_LAYOUT_VERSION to the declarations that kernels and the library share."""

import hashlib
import re

import support

# A released version's line never changes.
DIGESTS = {2: "313baec81305f5ba", 3: "853ce05eab746a34"}

# Each file, and the pattern of its shared part.
WHOLE = r".*"
SHARED = {
    "base/gpu/health.h": WHOLE,
    "base/gpu/journal.h": WHOLE,
    "device/collective/layout.h": WHOLE,
    "device/layout.h": WHOLE,
    "device/moe/layout.h": WHOLE,
    "device/protocol/bulk_layout.h": WHOLE,
    "device/protocol/rail/layout.h": WHOLE,
    "ibgda/gpu/mlx5.h": WHOLE,
    "ibgda/gpu/qp.h": WHOLE,
    "include/onehop/types.h": r"struct onehop_dev_internal \{.*\} onehop_dev_t;",
    "include/onehop/moe.h": r"struct onehop_moe_internal \{.*\} onehop_moe_dev_t;",
    "include/compat/onehop_nvshmem/constants.h": r"typedef struct \{[^}]*\} oh_nvshmem_state_t;",
}

REMEDY = """
What kernels and the library share has changed, in one of: {files}.
If layout {version} has been released, raise ONEHOP_LAYOUT_VERSION in include/onehop/types.h and run this test again.
Otherwise put this in DIGESTS, in tests/project/test_layout.py:

    {version}: "{digest}"

A kernel of another version must still be able to report that. So keep the handle's fields up to near_count and the
failure record where they are, and keep the sizes of onehop_dev_t, onehop_moe_dev_t and oh_nvshmem_state_t, which the
library writes into the program's memory."""


def tokens_of(path: str, pattern: str) -> list[str]:
    """Comments and formatting do not count."""
    code = re.sub(r"/\*.*?\*/|\\\n", " ", (support.SOURCE_DIR / path).read_text(), flags=re.S)
    shared = re.search(pattern, code, flags=re.S)
    assert shared, f"{path} has no {pattern}"
    return re.findall(r"\w+|\S", shared[0])


class Version(support.TestCase):
    def test_it_changes_with_the_shared_declarations(self):
        types = (support.SOURCE_DIR / "include/onehop/types.h").read_text()
        version = int(re.search(r"#define ONEHOP_LAYOUT_VERSION (\d+)", types)[1])
        text = " ".join(token for path, pattern in SHARED.items() for token in tokens_of(path, pattern))
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        if DIGESTS.get(version) != digest:
            self.fail(REMEDY.format(files=", ".join(SHARED), version=version, digest=digest))

    def test_it_covers_every_header_that_both_sides_include(self):
        kernels = [
            path for folder in ("base", "device", "ibgda") for path in (support.SOURCE_DIR / folder).rglob("*.cuh")
        ]
        included = {
            (path.parent / name).resolve().relative_to(support.SOURCE_DIR.resolve()).as_posix()
            for path in kernels
            for name in re.findall(r'#include "(.*\.h)"', path.read_text())
        }
        self.assertGreater(len(included), 3)
        self.assertEqual(included - set(SHARED), set(), "add these to SHARED")


if __name__ == "__main__":
    support.main()
