from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_through_others():
    """Imports inside functions and under TYPE_CHECKING count too. A CycleError names the modules."""
    graph = grimp.build_graph("celery_tempus", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("celery_tempus.db.store") < order.index("celery_tempus.app")
