"""The checks of `verify`: whether a checkpoint's files are complete and undamaged."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from ckptinspect.checks.hits import Hit, Hits, Skip
from ckptinspect.graphs.source import GraphSource
from ckptinspect.model.problem import Problem
from ckptinspect.model.source import Source
from ckptinspect.rules import INTEGRITY_RULES, Caveat, Rule
from ckptinspect.text import plural

# More problems of one kind than this become one finding.
_MOST_ALIKE = 4


def check_integrity(source: Source, damage: Mapping[str, str] | None) -> Iterator[tuple[Rule, Hits | Skip]]:
    """`damage` has the error of each tensor that failed to read, and is None if no values were read."""
    problems_by_rule: dict[Rule, list[Problem]] = defaultdict(list)
    unseen = []
    for problem in _problems(source, damage):
        if problem.rule is Caveat.UNSEEN_GRAPH:
            unseen.append(problem)
        else:
            problems_by_rule[Rule(problem.rule)].append(problem)
    for rule, problems in problems_by_rule.items():
        for problem in _folded(problems):
            yield rule, _as_hits(problem)
    if source.checksums and damage is None:
        yield Rule.DAMAGED_TENSOR, Skip("--quick does not read tensor values.")
    for problem in unseen:
        yield Rule.DAMAGED_GRAPH, Skip(problem.message)


def _problems(source: Source, damage: Mapping[str, str] | None) -> Iterator[Problem]:
    if isinstance(source, GraphSource):
        source.graph  # noqa: B018 - reading it records its damage
    for problem in source.problems:
        # The diagnosis below says more about a damaged tensor.
        is_diagnosed = damage is not None and not damage.keys().isdisjoint(problem.variables)
        is_reported = problem.rule in INTEGRITY_RULES or problem.rule is Caveat.UNSEEN_GRAPH
        if is_reported and not is_diagnosed:
            yield problem
    yield from source.check_layout()
    if damage is not None:
        yield from source.diagnose(damage)
        yield from source.check_container()
        yield from source.check_graph()


def _folded(problems: list[Problem]) -> list[Problem]:
    if len(problems) <= _MOST_ALIKE:
        return problems
    first = problems[0]
    message = f"{first.message} The same problem occurs in {plural(len(problems) - 1, 'more place')}."
    return [
        first._replace(message=message, variables=tuple(name for problem in problems for name in problem.variables))
    ]


def _as_hits(problem: Problem) -> Hits:
    return Hits([Hit(name, "") for name in problem.variables or [""]], lambda _: problem.message, problem.fix)
