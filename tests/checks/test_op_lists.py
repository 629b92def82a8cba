"""Our knowledge of ops, against TensorFlow's registry. `UPDATE_OPS=1` writes `ops.json` again."""

import json
import os
import re

import pytest
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

from ckptinspect.graphs.op_table import op_table
from ckptinspect.graphs.unsafe_ops import is_unsafe
from ckptinspect.graphs.updates import is_update
from ckptinspect.protos.tensorflow_pb2 import AttrValue, NodeDef
from tests.support import ROOT

RELEASE = ".".join(tf.__version__.split(".")[:2])
NAMING_FIELDS = ("type_attr", "type_list_attr", "number_attr")


@pytest.fixture(scope="module")
def registry():
    buffer = pywrap_tf_session.TF_GetAllOpList()
    ops = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(buffer)).op
    return {op.name: op for op in sorted(ops, key=lambda op: op.name)}


def table_row(op):
    def described(argument):
        return {name: getattr(argument, name) for name in ("type", *NAMING_FIELDS, "is_ref") if getattr(argument, name)}

    def default(attribute):
        value = attribute.default_value
        return list(value.list.type) if attribute.type == "list(type)" else value.type or value.i

    named = {getattr(argument, field) for argument in (*op.input_arg, *op.output_arg) for field in NAMING_FIELDS}
    row = {
        "inputs": [described(argument) for argument in op.input_arg],
        "outputs": [described(argument) for argument in op.output_arg],
        "required": [attribute.name for attribute in op.attr if not attribute.HasField("default_value")],
        "defaults": {a.name: default(a) for a in op.attr if a.name in named and a.HasField("default_value")},
        "removed": op.deprecation.version,
    }
    return {key: value for key, value in row.items() if value}


def test_the_table_of_ops_is_the_registry(registry):
    rows = {name: table_row(op) for name, op in registry.items()}
    if os.environ.get("UPDATE_OPS"):
        lines = ",\n".join(f'"{name}":{json.dumps(row, separators=(",", ":"))}' for name, row in rows.items())
        (ROOT / "ckptinspect/graphs/ops.json").write_text(f'{{"release":"{RELEASE}","ops":{{\n{lines}\n}}}}\n')
        op_table.cache_clear()
    table = op_table()
    if table.release != RELEASE:
        pytest.skip(f"the table is of TensorFlow {table.release}")
    # The ops that have no Python function differ between builds.
    public = [name for name in rows if hasattr(tf.raw_ops, name)]
    assert len(public) > 1000
    assert [name for name in public if table.ops.get(name) != rows[name]] == []


# Ops that take a variable, and leave its value as it is.
ONLY_READ = re.compile(
    r"Ref[A-Z]\w+|DebugGradientRefIdentity|IsVariableInitialized|VarIsInitializedOp|VariableShape|ResourceGather(Nd)?"
    r"|ReadVariable\w+|DisableCopyOnRead|Destroy\w+"
)
# Ops that take a resource which is not a weight: a random generator's state, an iterator or a queue.
NOT_A_WEIGHT = re.compile(r"Stateful\w+|Rng\w+|\w*IteratorGetDevice|FakeQueue")


def takes_a_variable(op):
    first = op.input_arg[0] if op.input_arg else op_def_pb2.OpDef.ArgDef()
    # The handle of an old queue, table or reader is a reference to a string.
    is_reference = first.is_ref and first.type != tf.string.as_datatype_enum
    is_handle = first.type == tf.resource.as_datatype_enum and first.name in ("resource", "ref", "var", "input")
    return is_reference or is_handle


def test_every_op_that_takes_a_variable_is_an_update_or_known_not_to_be(registry):
    public = [op for name, op in registry.items() if hasattr(tf.raw_ops, name)]
    writing = {op.name for op in public if takes_a_variable(op)}
    writing = {name for name in writing if not ONLY_READ.fullmatch(name) and not NOT_A_WEIGHT.fullmatch(name)}
    assert {op.name for op in public if is_update(op.name)} == writing


NAMES_A_PLACE = re.compile(r"file|path|dir$|prefix|url|uri|address|pattern|stream|token|memory_region")
# Their pattern is a regular expression, or their prefix that of a counter.
OPEN_NOTHING = re.compile(r"\w*Regex\w+|\w*SetStatsAggregatorDataset")


def test_every_op_that_takes_the_name_of_a_file_or_a_host_is_unsafe(registry):
    nodes = []
    for name, op in registry.items():
        inputs = [argument.name for argument in op.input_arg if argument.type == tf.string.as_datatype_enum]
        attributes = [attribute.name for attribute in op.attr if "string" in attribute.type]
        if any(map(NAMES_A_PLACE.search, inputs + attributes)) and not OPEN_NOTHING.fullmatch(name):
            nodes.append(NodeDef(op=name, attr={key: AttrValue(s=b"file:///words") for key in attributes}))
    assert len(nodes) > 50
    assert [node.op for node in nodes if not is_unsafe(node)] == []


def test_a_sampler_without_a_file_is_safe():
    assert not is_unsafe(NodeDef(op="FixedUnigramCandidateSampler"))
