"""The large PyTorch, GGUF and ONNX inputs, written by INTEROP_PYTHON."""

import numpy as np

from benchmarks.inputs.large import bert_weights

VOCABULARY = 32_000


def after_a_step_of_adam(shapes):
    """The state dicts of a model and of its optimizer."""
    import torch

    weights = {name.replace("/", "."): torch.rand(shape, requires_grad=True) for name, shape in shapes.items()}
    optimizer = torch.optim.Adam(weights.values())
    for weight in weights.values():
        weight.grad = torch.ones_like(weight)
    optimizer.step()
    return {name: weight.detach() for name, weight in weights.items()}, optimizer.state_dict()


def pytorch(folder, shapes):
    import torch

    model, optimizer = after_a_step_of_adam(shapes)
    torch.save({"epoch": 1, "model": model, "optimizer": optimizer}, folder / "model.pt")


def gguf(folder, shapes):
    """Weights in float16, and a vocabulary of the size of Llama 2's."""
    from gguf import GGUFWriter

    writer = GGUFWriter(folder / "model.gguf", "bert")
    writer.add_token_list([f"token{number}" for number in range(VOCABULARY)])
    writer.add_token_scores([0.0] * VOCABULARY)
    for name, shape in shapes.items():
        writer.add_tensor(name.replace("/", "."), np.ones(shape, np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def onnx(folder, shapes):
    """Weights inside the file, each read by a node."""
    from onnx import helper, numpy_helper, save

    tensors = [numpy_helper.from_array(np.ones(shape, np.float32), name) for name, shape in shapes.items()]
    nodes = [helper.make_node("Add", [f"x{place}", name], [f"x{place + 1}"]) for place, name in enumerate(shapes)]
    save(helper.make_model(helper.make_graph(nodes, "main", [], [], tensors)), folder / "model.onnx")


WRITERS = {
    "pytorch": lambda folder: pytorch(folder, bert_weights()),
    "gguf": lambda folder: gguf(folder, bert_weights()),
    "onnx": lambda folder: onnx(folder, bert_weights()),
}
