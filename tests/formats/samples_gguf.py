"""GGUF files, written and read back by the gguf package."""

import gguf
import numpy as np

from tests.formats.sample import Sample, Written

Type = gguf.GGMLQuantizationType


def tensors():
    """By name, the stored array and its block type."""
    values = np.random.default_rng(0).normal(size=(6, 64)).astype(np.float32)
    return {
        "token_embd.weight": (gguf.quantize(values, Type.Q4_0), Type.Q4_0),
        "blk.0.attn_q.weight": (gguf.quantize(values, Type.Q8_0), Type.Q8_0),
        "rope_freqs.weight": (values[0, :8], None),
        "output.weight": (values.astype(np.float16), None),
    }


def write(path, stored=None, prepare=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    prepare(writer)
    for name, (array, block_type) in (stored or tensors()).items():
        writer.add_tensor(name, array, raw_dtype=block_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _sample(**options):
    def written(folder):
        write(folder / "model.gguf", **options)
        files = sorted(folder.iterdir())
        read = [tensor for file in files for tensor in gguf.GGUFReader(file).tensors]
        return Written(files[0], {tensor.name: tensor.data.tobytes() for tensor in read})

    return written


SAMPLES = [Sample("gguf", "gguf", _sample()), Sample("gguf", "split gguf", _sample(split_max_tensors=2))]
