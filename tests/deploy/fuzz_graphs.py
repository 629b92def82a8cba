"""Freezes and runs mutated graphs: python -m tests.deploy.fuzz_graphs SEED ROUNDS

It is a process of its own, because TensorFlow can abort. The last line of its stderr then names the seed.
"""

import faulthandler
import random
import sys
import tempfile
import traceback
from pathlib import Path

from ckptinspect import CkptError, freeze, run
from ckptinspect.graphs.nodes import Graph
from ckptinspect.protos.tensorflow_pb2 import GraphDef, MetaGraphDef, SavedModel
from ckptinspect.runtime import tensorflow, tensorflow_logs_hidden
from tests.fuzzing import MEMORY_BYTES, ROUND_SECONDS, mutate_message
from tests.support import FIXTURES, copied


def mutate_graph(chance, message, graph_def):
    """Mostly what is on the way to the outputs, since the rest is pruned unseen."""
    graph = Graph.bare(graph_def, "")
    serving = graph.ancestors(name for name in graph.nodes if name in ("probabilities", "StatefulPartitionedCall"))
    called = graph.called_by(graph.nodes[name] for name in serving)
    functions = [function for function in graph_def.library.function if function.signature.name in called]
    bodies = [[node for node in graph_def.node if node.name in serving], list(graph_def.node)]
    bodies += [list(function.node_def) for function in functions]
    for _ in range(chance.choice([1, 1, 2, 5])):
        body = chance.choice([body for body in bodies if body])
        words = [word for node in body for word in (node.name, node.op, *node.input)]
        parts = body if chance.random() < 0.85 else [message, *functions]
        mutate_message(chance, chance.choice(parts), words)


def mutated_model(chance, folder, frozen):
    kind = chance.choice([GraphDef, MetaGraphDef, SavedModel])
    if kind is GraphDef:
        model = file = folder / "frozen.pb"
        file.write_bytes(chance.choice(frozen))
    elif kind is MetaGraphDef:
        model = file = copied(chance.choice(["averaged/model.ckpt.meta", "run/model.ckpt-100.meta"]), folder)
    else:
        model = copied(chance.choice(["lookup", "keras2/saved_model"]), folder)
        file = model / "saved_model.pb"
        (model / "fingerprint.pb").unlink(missing_ok=True)
    message = kind.FromString(file.read_bytes())
    part = message.meta_graphs[0] if kind is SavedModel else message
    mutate_graph(chance, part, part if kind is GraphDef else part.graph_def)
    file.write_bytes(message.SerializeToString())
    return model


def faults(seed, frozen):
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        model = mutated_model(chance, Path(scratch), frozen)
        for call in (lambda: freeze(model, Path(scratch, "out.pb")), lambda: run(model, random=True)):
            try:
                call()
            except CkptError:
                pass
            except Exception as error:
                yield "".join(traceback.format_exception(error, limit=-2))


def frozen_fixtures():
    with tempfile.TemporaryDirectory() as scratch:
        return [
            Path(freeze(FIXTURES / name, Path(scratch, f"{name}.pb")).out).read_bytes() for name in ("run", "lookup")
        ]


def main(first, rounds):
    tensorflow("Fuzzing")
    frozen = frozen_fixtures()
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (2 * MEMORY_BYTES, 2 * MEMORY_BYTES))
    found = set()
    for seed in range(first, first + rounds):
        print(f"seed {seed}", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(ROUND_SECONDS, exit=True, file=sys.stdout)
        for fault in faults(seed, frozen):
            place = fault.rpartition("  File ")[2].partition("\n")[0]
            if place not in found:
                print(f"seed {seed}\n{fault}", flush=True)
            found.add(place)
    return bool(found)


if __name__ == "__main__":
    with tensorflow_logs_hidden():
        sys.exit(main(int(sys.argv[1]), int(sys.argv[2])))
