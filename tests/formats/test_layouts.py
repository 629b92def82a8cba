import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptinspect.errors import DamagedError
from ckptinspect.formats.tensorflow import bundle_values, checksum
from ckptinspect.formats.tensorflow.sorted_table import Table, write_table
from ckptinspect.model import dtypes
from ckptinspect.protos import dtype_numbers, slices, tensorflow_pb2


def test_checksum_vector():
    assert checksum.masked_crc(b"123456789") == 0xC78AB0E5


@given(st.dictionaries(st.binary(max_size=40), st.binary(max_size=300), min_size=1))
def test_a_table_reads_back(records):
    file = io.BytesIO()
    write_table(file, sorted(records.items()))
    data = file.getvalue()
    assert list(Table(lambda at, size: data[at : at + size], len(data)).records()) == sorted(records.items())


@given(st.lists(st.binary(max_size=200)))
def test_strings_read_back_with_their_checksum(values):
    encoded = bundle_values.encode_strings(values)
    assert bundle_values.decode_strings(encoded.data, len(values)) == (values, encoded.data, encoded.crc)


def test_slice_key_as_tensorflow_writes_it():
    assert (
        slices.slice_key(b"emb", (slices.Span(67, 67), slices.Span(0, 4))).hex(" ")
        == "00 65 6d 62 00 01 01 02 c0 43 c0 43 80 84"
    )


@pytest.mark.parametrize(
    ("boxes", "whole"),
    [([(0, 2), (2, 2)], True), ([(0, 2)], False), ([(0, 2), (1, 2)], False), ([(0, 2), (0, 2)], False)],
)
def test_slices_must_tile(boxes, whole):
    assert slices.tiles([(slices.Span(*box),) for box in boxes], (4,)) is whole


@pytest.mark.parametrize("shape", [(-1,), (2**40, 2**40), (1,) * 255])
def test_impossible_shapes(shape):
    with pytest.raises(DamagedError):
        dtypes.FLOAT32.size_of(shape)


def test_dtypes_are_tensorflows():
    import tensorflow as tf
    from tensorflow.core.framework.types_pb2 import DataType

    for name, number in DataType.items():
        if number and not name.endswith("_REF"):
            ours = dtype_numbers.dtype_of(number)
            assert (dtype_numbers.enum_name(ours), ours.name) == (name, tf.as_dtype(number).name)


def test_our_schema_is_part_of_tensorflows():
    import tensorflow  # noqa: F401
    from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2, trackable_object_graph_pb2
    from tensorflow.python.training import checkpoint_state_pb2

    seen = set()

    def compare(ours, theirs):
        if (ours.full_name, theirs.full_name) in seen:
            return
        seen.add((ours.full_name, theirs.full_name))
        for field in ours.fields:
            other = theirs.fields_by_number[field.number]
            assert field.name == other.name
            if field.message_type:
                compare(field.message_type, other.message_type)
            else:
                # We keep text and some messages as bytes, and some enums as integers.
                relaxed = {
                    field.TYPE_BYTES: (field.TYPE_STRING, field.TYPE_MESSAGE),
                    field.TYPE_INT32: (field.TYPE_ENUM,),
                }
                assert other.type in (field.type, *relaxed.get(field.type, ())), field.full_name

    for message in (
        saved_model_pb2.SavedModel,
        tensor_bundle_pb2.BundleHeaderProto,
        tensor_bundle_pb2.BundleEntryProto,
        trackable_object_graph_pb2.TrackableObjectGraph,
        checkpoint_state_pb2.CheckpointState,
    ):
        compare(getattr(tensorflow_pb2, message.DESCRIPTOR.name).DESCRIPTOR, message.DESCRIPTOR)
    assert len(seen) > 35
