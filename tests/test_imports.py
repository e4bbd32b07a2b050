"""No module imports itself through others.

The import contracts forbid circles between siblings. This also finds those through a package's `__init__`.
"""

from graphlib import TopologicalSorter

import grimp


def test_the_modules_can_be_put_in_import_order():
    graph = grimp.build_graph("slicewright", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # The graph cannot see compiled modules, and reads an import of one as an import of the root package.
    imports["slicewright.kernels"].discard("slicewright")
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("slicewright.model") < order.index("slicewright.core.scheduler")
