"""What the name of a node says about it."""

import re

from ckptinspect.graphs.nodes import Graph

OUTPUT_NAME = re.compile(
    r"(?i)out(?:put|$|_)|pred|prob|score|logit|class|softmax|y_?hat|result|detection|embedding|^y$"
)
# A word ends at a digit, at punctuation, or where the next one starts with a capital, as in `genA` and `GNet`.
_FIRST_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_GENERATOR_WORD = re.compile(r"(?i)(?:g|gen)(?:net)?|generat\w+")
# The counter that makes a name unique, an op's version, and underscores.
_IGNORED_IN_NAMES = re.compile(r"_\d+$|V\d$|_")
# Names that TensorFlow's Python functions give to nodes whose op is called something else.
_OTHER_DEFAULT_NAMES = frozenset(
    {"truediv", "clipbyvalue", "stridedslice", "concat", "stack", "unstack", "embeddinglookup"}
)
# Names that TensorFlow's loops, conditions and RNNs give.
_CONTROL_FLOW_NAME = re.compile(r"(?:Exit|Merge|transpose)(?:_\d+)?")


def base_name(name: str) -> str:
    """`c` for `a/b/c`."""
    return name.rpartition("/")[2]


def scope_of(name: str) -> str:
    """`a/b` for `a/b/c`."""
    return name.rpartition("/")[0]


def top_scope(name: str) -> str:
    """`a` for `a/b/c`."""
    return name.partition("/")[0]


def has_default_name(graph: Graph, name: str) -> bool:
    """Whether TensorFlow named the node, as with `dense/BiasAdd_1`, and not the model's author."""
    simplified = _simplify(base_name(name))
    return simplified == _simplify(graph.ops[name]) or simplified in _OTHER_DEFAULT_NAMES


def has_custom_name(graph: Graph, name: str) -> bool:
    """Whether the model's author chose the node's name."""
    return not has_default_name(graph, name) and not _CONTROL_FLOW_NAME.fullmatch(base_name(name))


def is_named_as_output(graph: Graph, name: str) -> bool:
    """Whether the model's author gave the node a name such as `logits` or `prediction`."""
    return not has_default_name(graph, name) and bool(OUTPUT_NAME.search(base_name(name)))


def is_in_generator(name: str) -> bool:
    """Whether a node's top scope is named like the generator of a GAN: `generator`, `gen_A`, `G2` or `gNet`."""
    first_word = _FIRST_WORD.match(name)
    return first_word is not None and bool(_GENERATOR_WORD.fullmatch(first_word[0]))


def _simplify(name: str) -> str:
    return _IGNORED_IN_NAMES.sub("", name).lower()
