"""The docstrings are complete, and docs/reference.md is made of them. test_docs.py runs that page's examples."""

import inspect
import os

import pytest

from tests.reference import CLASSES, FUNCTIONS, entries_of, reference_page, sections_of
from tests.support import ROOT


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_call_documents_its_arguments_result_and_errors_with_an_example(name):
    sections = sections_of(FUNCTIONS[name])
    assert list(sections) == ["", "Args", "Returns", "Raises", "Example"]
    assert all(sections.values())
    assert list(entries_of(sections["Args"])) == list(inspect.signature(FUNCTIONS[name]).parameters)
    assert all(issubclass(CLASSES[error], Exception) for error in entries_of(sections["Raises"]))
    assert f"{name}(" in sections["Example"]


@pytest.mark.parametrize("name", CLASSES)
def test_each_class_has_a_docstring_of_its_own(name):
    assert CLASSES[name].__doc__ and not CLASSES[name].__doc__.startswith(f"{name}(")


def test_the_reference_is_up_to_date():
    page = ROOT / "docs/reference.md"
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(reference_page(), "utf-8")
    assert page.read_text("utf-8") == reference_page()
