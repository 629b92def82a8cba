import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptinspect.errors import DamagedError
from ckptinspect.formats import bundle, checksum, dtypes, protos
from ckptinspect.formats.table import Table, write_table
from ckptinspect.protos import slices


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
    data, crc = bundle.encode_strings(values)
    assert bundle.decode_strings(data, len(values)) == (values, crc)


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
        dtypes.byte_size("float32", shape)


def test_dtypes_are_tensorflows():
    import tensorflow as tf
    from tensorflow.core.framework.types_pb2 import DataType

    for name, number in DataType.items():
        if 0 < number < dtypes.REF_OFFSET:
            ours = dtypes.BY_NUMBER[number]
            assert (ours.enum_name, ours.name) == (name, tf.as_dtype(number).name)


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
        compare(protos.message_class(message.DESCRIPTOR.name).DESCRIPTOR, message.DESCRIPTOR)
    assert len(seen) > 35
