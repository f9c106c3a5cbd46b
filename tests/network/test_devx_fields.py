"""Compares ibgda/devx/fields.h with Linux's headers. Their structures give each bit a byte, so a member's offset and
size are a field's first bit and width."""

import re
from pathlib import Path

import support

TABLE = support.SOURCE_DIR / "ibgda/devx/fields.h"
COMMANDS_ON_A_QP = ("create_qp_in", "rst2init_qp_in", "init2rtr_qp_in", "rtr2rts_qp_in")
# Linux 6.1 leaves these reserved, and Linux 6.12 still the first. That one was compared by hand with rdma-core 44's
# providers/mlx5/mlx5_ifc.h, which no binary package installs.
MAY_BE_UNNAMED = {"qpc.dbr_umem_id", "wq_umem_offset", "wq_umem_id"}
PRELUDE = """#include <stddef.h>
#include <stdio.h>
typedef unsigned char u8;
#define BIT(n) (1ull << (n))
#define BIT_ULL(n) (1ull << (n))
#define DECLARE_FLEX_ARRAY(type, name) type name[0]
#include "mlx5_ifc.h"
#include "fields.h"
"""


class Fields(support.TestCase):
    def setUp(self):
        super().setUp()
        fetched = self.call(support.SOURCE_DIR / "tests/rigs/fetch-linux-headers", status=None)
        if fetched.returncode == support.SKIP_STATUS:
            self.skipTest(fetched.stderr)
        self.assertEqual(fetched.returncode, 0, fetched.stderr)
        self.linux = Path(fetched.stdout.strip())

    def rows(self, table):
        """The compiler expands the table, so no line of it can be missed."""
        text = f'#include "{TABLE}"\n#define ROW(...) @ __VA_ARGS__\n{table}(ROW)\n'
        expanded = self.call("cc", "-E", "-P", "-xc", "-", input=text).stdout
        rows = [[cell.strip() for cell in row.split(",")] for row in expanded.split("@")[1:]]
        self.assertTrue(rows)
        return rows

    def assert_equal_in_c(self, pairs, declarations=""):
        """Each pair is an expression of onehop's, and Linux's for the same number."""
        lines = "".join(f'printf("%lld %lld\\n", (long long)({ours}), (long long)({its}));\n' for ours, its in pairs)
        source = self.write("compare.c", f"{PRELUDE}{declarations}\nint main(void) {{\n{lines}}}\n")
        folders = (self.linux, TABLE.parent, support.SOURCE_DIR / "include")
        self.call("cc", *(f"-I{folder}" for folder in folders), source, "-o", "compare")
        results = [line.split() for line in self.call(self.dir / "compare").stdout.splitlines()]
        self.assertEqual(len(results), len(pairs))
        self.assertEqual([(pair, result) for pair, result in zip(pairs, results) if result[0] != result[1]], [])

    def members_of(self, structure):
        header = (self.linux / "mlx5_ifc.h").read_text()
        body = re.search(rf"(?ms)^struct mlx5_ifc_{structure}_bits \{{(.*?)^\}}", header)[1]
        return re.findall(r"(\w+)(?:\[\w*\])*;", body)

    def test_fields(self):
        pairs = []
        for name, _, _, structure, member in self.rows("OH_DEVX_FIELDS"):
            first, width = f"(OH_FIELD_{name} >> 8)", f"(OH_FIELD_{name} & 0xff)"
            prefix, _, leaf = member.rpartition(".")
            if member in MAY_BE_UNNAMED and leaf not in (members := self.members_of(prefix or structure)):
                print(f"Linux does not name {member}, so it is only checked to lie in reserved bits")
                gaps = [f"{prefix}.{each}".lstrip(".") for each in members if each.startswith("reserved")]
                within = (
                    f"({first} >= {start} && {first} + {width} <= {start} + {size})"
                    for start, size in (place_of(structure, gap) for gap in gaps)
                )
                pairs.append((" || ".join(within), "1"))
                continue
            # onehop writes a QP's context at one place, whatever the command.
            for each in COMMANDS_ON_A_QP if member.startswith("qpc.") else sharers(name, structure):
                pairs += zip((first, width), place_of(each, member))
        self.assert_equal_in_c(pairs)

    def test_sizes(self):
        pairs = [
            (f"OH_DEVX_{name} * 8", f"sizeof(struct mlx5_ifc_{each}_bits)")
            for name, _, structure in self.rows("OH_DEVX_SIZES")
            for each in sharers(name, structure)
        ]
        self.assert_equal_in_c(pairs)

    def assert_values(self, pairs, declarations=""):
        """The headers beside mlx5_ifc.h compile only in the kernel, so the enumerations are cut out of them."""
        wanted = set(re.findall(r"\w+", " ".join(expression for _, expression in pairs)))
        text = "".join((self.linux / header).read_text() for header in ("device.h", "driver.h", "qp.h"))
        enumerations = re.findall(r"(?ms)^enum\s*\w*\s*\{.*?\};", text)
        used = [each for each in enumerations if wanted & set(re.findall(r"(?m)^\s*([A-Z]\w+)", each))]
        self.assert_equal_in_c(pairs, "\n".join([declarations, *used]))

    def test_values(self):
        self.assert_values([(f"OH_DEVX_{name}", expression) for name, _, expression in self.rows("OH_DEVX_VALUES")])

    def test_the_values_of_a_wqe_that_rdma_core_lacks(self):
        pairs = [
            ("OH_WQE_FENCED", "MLX5_FENCE_MODE_SMALL_AND_FENCE"),
            ("OH_WQE_STRONG_ORDERING", "MLX5_FENCE_MODE_STRONG_ORDERING"),
            ("OH_OPCODE_MASKED_COMPARE_SWAP", "MLX5_OPCODE_ATOMIC_MASKED_CS"),
            ("OH_OPCODE_MASKED_ADD", "MLX5_OPCODE_ATOMIC_MASKED_FA"),
            ("OH_OPCODE_DUMP", "MLX5_OPCODE_DUMP"),
        ]
        self.assert_values(pairs, f'#include "{support.SOURCE_DIR}/ibgda/gpu/mlx5.h"')


def place_of(structure, member):
    whole = f"struct mlx5_ifc_{structure}_bits"
    return f"offsetof({whole}, {member})", f"sizeof((({whole} *)0)->{member})"


def sharers(name, structure):
    """The structures for which onehop uses a line of the table."""
    answers = [command[: -len("in")] + "out" for command in COMMANDS_ON_A_QP]
    return {
        "COMMAND_BYTES": COMMANDS_ON_A_QP,
        "ANSWER_BYTES": answers,
        "OPCODE": (*COMMANDS_ON_A_QP, "query_hca_cap_in"),
        "QPN": COMMANDS_ON_A_QP[1:],
        "STATUS": (*answers, "query_hca_cap_out"),
        "SYNDROME": (*answers, "query_hca_cap_out"),
    }.get(name, [structure])


if __name__ == "__main__":
    support.main()
