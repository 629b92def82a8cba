"""The shape of the package, where import-linter's contracts do not reach."""

import ast
from graphlib import TopologicalSorter

import pytest

from ckptinspect.checks.audit import CHECKS
from ckptinspect.formats.registry import FORMATS
from ckptinspect.rules import INTEGRITY_RULES, Rule
from tests.support import ROOT

PACKAGE = ROOT / "ckptinspect"
MODULES = [file for file in sorted(PACKAGE.rglob("*.py")) if not file.name.endswith("_pb2.py")]


def nodes_of(file):
    return ast.walk(ast.parse(file.read_text("utf-8")))


def test_there_are_no_import_cycles():
    """Imports inside functions and for type checking count too. The display methods of results are the exception."""
    grimp = pytest.importorskip("grimp")
    graph = grimp.build_graph("ckptinspect", cache_dir=None)
    graph.remove_import(importer="ckptinspect.model.displayable", imported="ckptinspect.render.results")
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_nothing_is_imported_by_a_string():
    assert [file for file in MODULES if "import_module" in file.read_text("utf-8")] == []


def test_no_code_outside_formats_compares_with_a_formats_name():
    names = {format.name for format in FORMATS}
    found = []
    for file in MODULES:
        if PACKAGE / "formats" in file.parents:
            continue
        for comparison in (node for node in nodes_of(file) if isinstance(node, ast.Compare)):
            constants = {node.value for node in ast.walk(comparison) if isinstance(node, ast.Constant)}
            if constants & names:
                found.append(f"{file}:{comparison.lineno}")
    assert found == []


def test_every_rule_of_audit_has_a_check():
    assert CHECKS.keys() == set(Rule) - INTEGRITY_RULES
