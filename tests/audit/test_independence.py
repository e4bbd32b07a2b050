"""The import linter does not read the audit's Cython declarations, so they are checked here."""

import re
from pathlib import Path

import slicewright.audit


def test_the_compiled_audit_shares_no_declaration_with_the_kernels():
    declarations = "".join(each.read_text() for each in Path(slicewright.audit.__file__).parent.glob("*.pxd"))
    imported = re.findall(r"^(?:from|cimport|include) (\S+)", declarations, re.MULTILINE)
    assert {name.rpartition(".")[0] or name for name in imported} == {"cython", "slicewright.audit"}
