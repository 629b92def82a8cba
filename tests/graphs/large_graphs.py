"""Graphs of any size, each of which grows in one way."""

from ckptinspect.protos.tensorflow_pb2 import DataType, GraphDef

FLOAT = {"type": DataType.DT_FLOAT}
INT = {"type": DataType.DT_INT32}
SQUARE = {"shape": {"dim": [{"size": 4}, {"size": 4}]}}


class Builder:
    def __init__(self):
        self.graph_def = GraphDef(versions={"producer": 1000})
        self.outputs = []
        self.x = self.placeholder("x")

    def node(self, name, op, *inputs, **attributes):
        self.graph_def.node.add(name=name, op=op, input=inputs, attr=attributes or {"T": FLOAT})
        return name

    def placeholder(self, name):
        return self.node(name, "Placeholder", dtype=FLOAT, shape=SQUARE)

    def variable(self, name):
        return self.node(name, "VariableV2", dtype=FLOAT, shape=SQUARE)

    def layer(self, scope, x):
        weight = self.node(f"{scope}/w/read", "Identity", self.variable(f"{scope}/w"))
        return self.node(f"{scope}/Relu", "Relu", self.node(f"{scope}/MatMul", "MatMul", x, weight))

    def sum(self, name, terms):
        return self.node(name, "AddN", *terms, T=FLOAT, N={"i": len(terms)})

    def train(self, losses):
        gradient = self.sum("loss/AddN", losses)
        for node in [node for node in self.graph_def.node if node.op == "VariableV2"]:
            scope = node.name.removesuffix("/w")
            gradient = self.node(f"gradients/{scope}/Relu_grad/ReluGrad", "ReluGrad", gradient, f"{scope}/Relu")
            self.node(f"sgd/update_{scope}/ApplyGradientDescent", "ApplyGradientDescent", node.name, gradient, gradient)

    def function(self, name, callee=None):
        arguments = {"input_arg": [{"name": "a", **FLOAT}], "output_arg": [{"name": "b", **FLOAT}]}
        function = self.graph_def.library.function.add(signature={"name": name, **arguments})
        function.node_def.add(name="n", op=callee or "Relu", input=["a"], attr={} if callee else {"T": FLOAT})
        function.ret["b"] = "n:b:0" if callee else "n:activations:0"
        return name


def _tasks(graph, size, target):
    hidden, losses = graph.x, []
    for n in range(size):
        hidden = graph.layer(f"l{n}", hidden)
        losses.append(graph.node(f"t{n}/SquaredDifference", "SquaredDifference", hidden, target(n)))
    graph.train(losses)
    graph.outputs = [hidden]


def many_labels(graph, size):
    _tasks(graph, size, lambda n: graph.placeholder(f"label_{n}"))


def many_unnamed_labels(graph, size):
    _tasks(graph, size, lambda n: graph.placeholder(f"Placeholder_{n}"))


def many_inputs(graph, size):
    hidden = graph.sum("features", [graph.placeholder(f"feature_{n}") for n in range(size)])
    for n in range(size):
        hidden = graph.layer(f"l{n}", hidden)
    graph.train([graph.node("Square", "Square", hidden)])
    graph.outputs = [hidden]


def many_heads(graph, size):
    graph.outputs = [graph.layer(f"l{n}", graph.x) for n in range(size)]
    labels = graph.placeholder("labels")
    graph.train([graph.node(f"{head}/Sub", "Sub", head, labels) for head in graph.outputs])


def many_heads_on_a_deep_model(graph, size):
    hidden = graph.x
    for n in range(size):
        hidden = graph.layer(f"l{n}", hidden)
    graph.outputs = [graph.node(f"out_{n}", "Tanh", hidden) for n in range(size)]


def long_chain_of_identities(graph, size):
    weight = graph.variable("w")
    hidden = graph.x
    for n in range(size):
        weight = graph.node(f"i{n}", "Identity", weight)
        hidden = graph.node(f"m{n}", "MatMul", hidden, weight)
    graph.outputs = [hidden]


def many_moving_averages(graph, size):
    hidden = graph.x
    for n in range(size):
        hidden = graph.layer(f"l{n}", hidden)
        update = graph.node(f"l{n}/AssignSub", "AssignSub", graph.variable(f"l{n}/mean"), hidden)
        hidden = graph.node(f"l{n}/Identity", "Identity", hidden, f"^{update}")
    graph.outputs = [hidden]


def many_functions(graph, size):
    hidden = graph.layer("l", graph.x)
    for n in range(size):
        function = {"func": {"name": graph.function(f"f{n}", graph.function(f"g{n}"))}}
        types = {"list": {"type": [DataType.DT_FLOAT]}}
        hidden = graph.node(f"call{n}", "StatefulPartitionedCall", hidden, f=function, Tin=types, Tout=types)
    graph.outputs = [hidden]


def many_conditions(graph, size):
    boolean = {"type": DataType.DT_BOOL}
    flag = graph.node("is_training", "Placeholder", dtype=boolean, shape={"shape": {}})
    hidden = graph.x
    for n in range(size):
        switch = graph.node(f"c{n}/Switch", "Switch", graph.layer(f"l{n}", hidden), flag)
        shape = graph.node(f"c{n}/Shape", "Shape", f"{switch}:1")
        noise = graph.node(f"c{n}/dropout/RandomUniform", "RandomUniform", shape, T=INT, dtype=FLOAT)
        dropped = graph.node(f"c{n}/dropout/Mul", "Mul", f"{switch}:1", noise)
        hidden = graph.node(f"c{n}/Merge", "Merge", switch, dropped, T=FLOAT, N={"i": 2})
    graph.outputs = [hidden]


def long_chain_of_control_edges(graph, size):
    hidden, group = graph.x, graph.node("start", "NoOp")
    for n in range(size):
        group = graph.node(f"group{n}", "NoOp", f"^{group}")
        hidden = graph.node(f"i{n}", "Identity", graph.layer(f"l{n}", hidden), f"^{group}")
    graph.outputs = [hidden]


def many_summaries_of_one_layer(graph, size):
    hidden = graph.layer("l", graph.x)
    for n in range(size):
        graph.node(f"s{n}", "ScalarSummary", graph.node(f"Neg_{n}", "Neg", hidden), graph.x)
    graph.outputs = [hidden]


def references_in_reverse_order(graph, size):
    weight = graph.variable("w")
    for n in range(size):
        weight = graph.node(f"r{n}", "RefIdentity", weight)
    graph.outputs = [graph.node("MatMul", "MatMul", graph.x, weight)]
    graph.graph_def.node.reverse()


def many_results_of_one_call(graph, size):
    """As in a SavedModel, whose signature calls a wrapper that calls the model."""
    results = [{"name": f"r{n}", **FLOAT} for n in range(size)]
    arguments = {"input_arg": [{"name": "a", **FLOAT}], "output_arg": results}
    graph.graph_def.library.function.add(
        signature={"name": "inner", **arguments},
        node_def=[{"name": f"n{n}", "op": "Relu", "input": ["a"], "attr": {"T": FLOAT}} for n in range(size)],
        ret={f"r{n}": f"n{n}:activations:0" for n in range(size)},
    )
    types = {"Tin": {"list": {"type": [DataType.DT_FLOAT]}}, "Tout": {"list": {"type": [DataType.DT_FLOAT] * size}}}
    call = {"name": "c", "op": "PartitionedCall", "input": ["a"], "attr": {"f": {"func": {"name": "inner"}}, **types}}
    graph.graph_def.library.function.add(
        signature={"name": "outer", **arguments},
        node_def=[call],
        ret={f"r{n}": f"c:output:{n}" for n in range(size)},
    )
    graph.node("call", "PartitionedCall", graph.layer("l", graph.x), f={"func": {"name": "outer"}}, **types)
    graph.outputs = [f"call:{n}" for n in range(size)]


KINDS = [
    many_results_of_one_call,
    many_summaries_of_one_layer,
    references_in_reverse_order,
    many_labels,
    many_unnamed_labels,
    many_inputs,
    many_heads,
    many_heads_on_a_deep_model,
    long_chain_of_identities,
    many_moving_averages,
    many_functions,
    many_conditions,
    long_chain_of_control_edges,
]
