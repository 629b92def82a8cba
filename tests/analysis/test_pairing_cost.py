"""Pairing takes work in step with the number of names, and its shortcuts change no answer."""

import cProfile
import itertools
import random

import pytest

import ckptinspect
from ckptinspect.analysis.difference import Comparison
from ckptinspect.analysis.difference_layout import have_one_layout, no_difference
from ckptinspect.analysis.plan import plan
from ckptinspect.analysis.template_pairing import Side, _nested, pair_with_template
from tests.support import EVERY_FIXTURE, FIXTURES


def calls_of(function, *arguments):
    profile = cProfile.Profile()
    result = profile.runcall(function, *arguments)
    return sum(entry.callcount for entry in profile.getstats()), result


def listing(folder, pattern, count):
    path = folder / f"{len(list(folder.iterdir()))}.txt"
    path.write_text("".join(f"{pattern.format(number)}/kernel (DT_FLOAT) [4,4]\n" for number in range(count)))
    return ckptinspect.scan(path)


@pytest.mark.parametrize(
    ("theirs", "rule", "counts"), [("new/l{}", "old/=new/", (25, 250)), ("m{}", None, (100, 1000))]
)
def test_finding_a_rename_is_linear(tmp_path, theirs, rule, counts):
    calls = []
    for count in counts:
        sides = listing(tmp_path, "old/l{}", count), listing(tmp_path, theirs, count)
        made, comparison = calls_of(lambda a, b: Comparison(a, b, None, [], values=False), *sides)
        assert comparison.rule == rule
        calls.append(made)
    assert calls[1] < 12 * calls[0]


def test_pairing_with_a_template_is_linear(tmp_path):
    calls = []
    for count in (30, 300):
        files = listing(tmp_path, "model/dense_{}", count), listing(tmp_path, "dense_{}", count)
        ours, theirs = (Side(plan(file, file.variables), set()) for file in files)
        made, pairing = calls_of(pair_with_template, ours, theirs, [], "")
        assert [pair.ours.label for pair in pairing.pairs] == [f"model/{pair.theirs.label}" for pair in pairing.pairs]
        assert len(pairing.pairs) == count
        calls.append(made)
    assert calls[1] < 12 * calls[0]


def test_nested_names_are_those_that_trying_every_pair_finds():
    chance = random.Random(0)
    for _ in range(50):
        shorter, longer = ({tuple(chance.choices("abc", k=chance.randrange(5))) for _ in range(8)} for _ in range(2))
        pairs = itertools.product(shorter, longer)
        expected = {(one, other) for one, other in pairs if one and one in itertools.combinations(other, len(one))}
        assert set(_nested(shorter, longer)) == expected


@pytest.mark.parametrize("fixture", EVERY_FIXTURE, ids=str)
def test_comparing_by_columns_gives_what_pairing_does(fixture):
    with ckptinspect.scan(FIXTURES / fixture) as a, ckptinspect.scan(FIXTURES / fixture) as b:
        assert have_one_layout(a, b)
        assert no_difference(a, b) == Comparison(a, b, None, [], values=False).of_structure()
