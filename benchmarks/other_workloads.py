"""The large PyTorch, GGUF and ONNX inputs: INTEROP_PYTHON -m benchmarks.other_workloads FOLDER NAME..."""

import numpy as np

from benchmarks.workloads import bert_weights, write_all

VOCABULARY = 32_000


def pytorch(folder):
    """BERT-base after a step of Adam."""
    import torch

    weights = {name.replace("/", "."): torch.rand(shape, requires_grad=True) for name, shape in bert_weights().items()}
    optimizer = torch.optim.Adam(weights.values())
    for weight in weights.values():
        weight.grad = torch.ones_like(weight)
    optimizer.step()
    model = {name: weight.detach() for name, weight in weights.items()}
    torch.save({"epoch": 1, "model": model, "optimizer": optimizer.state_dict()}, folder / "model.pt")


def gguf(folder):
    """BERT-base's weights in float16, and a vocabulary of the size of Llama 2's."""
    from gguf import GGUFWriter

    writer = GGUFWriter(folder / "model.gguf", "bert")
    writer.add_token_list([f"token{number}" for number in range(VOCABULARY)])
    writer.add_token_scores([0.0] * VOCABULARY)
    for name, shape in bert_weights().items():
        writer.add_tensor(name.replace("/", "."), np.ones(shape, np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def onnx(folder):
    """BERT-base's weights inside the file, each read by a node."""
    from onnx import helper, numpy_helper, save

    shapes = bert_weights()
    tensors = [numpy_helper.from_array(np.ones(shape, np.float32), name) for name, shape in shapes.items()]
    nodes = [helper.make_node("Add", [f"x{place}", name], [f"x{place + 1}"]) for place, name in enumerate(shapes)]
    save(helper.make_model(helper.make_graph(nodes, "main", [], [], tensors)), folder / "model.onnx")


if __name__ == "__main__":
    write_all({"pytorch": pytorch, "gguf": gguf, "onnx": onnx})
