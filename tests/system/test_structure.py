"""What `lint-imports` does not check of the package's structure."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

import grimp
import pytest
from support import ROOT


def test_no_module_imports_itself_through_others():
    """Imports inside functions count, and so do those for type checkers."""
    graph = grimp.build_graph("fairseq_divslt", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "fairseq_divslt.export.model_file" in imports["fairseq_divslt.cli.export"]  # which is inside a function
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for path in (ROOT / "fairseq_divslt").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(path.relative_to(ROOT)))
    assert places["UserError"] == ["fairseq_divslt/errors.py"]
    twice = [f"{name}: {', '.join(paths)}" for name, paths in places.items() if len(paths) > 1]
    assert not twice, "\n".join(twice)
