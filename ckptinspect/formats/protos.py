"""The parts of TensorFlow's protobuf messages that we use, built at run time in a private pool.

Undeclared fields survive a binary round trip. A test compares this schema with TensorFlow's descriptors.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ckptinspect.errors import DamagedError
from ckptinspect.formats import dtypes
from ckptinspect.text import decode_text

Message = Any

# "number name type": `*` marks a repeated field, `|` a member of the message's oneof, `=` a map from strings.
SCHEMA = {
    "VersionDef": "1 producer int32, 2 min_consumer int32, 3 bad_consumers *int32",
    "Dim": "1 size int64, 2 name string",
    "TensorShapeProto": "2 dim *Dim, 3 unknown_rank bool",
    "Extent": "1 start int64, 2 length |int64",
    "TensorSliceProto": "1 extent *Extent",
    "TensorProto": """1 dtype DataType, 2 tensor_shape TensorShapeProto, 4 tensor_content bytes,
        5 float_val *float, 6 double_val *double, 7 int_val *int32, 8 string_val *bytes, 9 scomplex_val *float,
        10 int64_val *int64, 11 bool_val *bool, 12 dcomplex_val *double, 13 half_val *int32,
        16 uint32_val *uint32, 17 uint64_val *uint64, 18 float8_val bytes""",
    "BundleHeaderProto": "1 num_shards int32, 2 endianness int32, 3 version VersionDef",
    # The shape stays undecoded, as a large index holds few distinct ones and they can be cached.
    "BundleEntryProto": """1 dtype DataType, 2 shape bytes, 3 shard_id int32, 4 offset int64, 5 size int64,
        6 crc32c fixed32, 7 slices *TensorSliceProto""",
    "SavedSliceMeta": "1 name bytes, 2 shape TensorShapeProto, 3 type DataType, 4 slice *TensorSliceProto",
    "SavedTensorSliceMeta": "1 tensor *SavedSliceMeta",
    "SavedSlice": "1 name bytes, 2 slice TensorSliceProto, 3 data TensorProto",
    "SavedTensorSlices": "1 meta SavedTensorSliceMeta, 2 data SavedSlice",
    "CheckpointState": """1 model_checkpoint_path bytes, 2 all_model_checkpoint_paths *bytes,
        3 all_model_checkpoint_timestamps *double, 4 last_preserved_timestamp double""",
    "ObjectReference": "1 node_id int32, 2 local_name string",
    "SerializedTensor": "1 name string, 2 full_name string, 3 checkpoint_key string",
    "SlotVariableReference": "1 original_variable_node_id int32, 2 slot_name string, 3 slot_variable_node_id int32",
    "TrackableObject": """1 children *ObjectReference, 2 attributes *SerializedTensor,
        3 slot_variables *SlotVariableReference""",
    "TrackableObjectGraph": "1 nodes *TrackableObject",
    "NameAttrList": "1 name string, 2 attr =AttrValue",
    "ListValue": """2 s *bytes, 3 i *int64, 4 f *float, 5 b *bool, 6 type *DataType, 7 shape *TensorShapeProto,
        8 tensor *TensorProto, 9 func *NameAttrList""",
    "AttrValue": """1 list |ListValue, 2 s |bytes, 3 i |int64, 4 f |float, 5 b |bool, 6 type |DataType,
        7 shape |TensorShapeProto, 8 tensor |TensorProto, 9 placeholder |string, 10 func |NameAttrList""",
    "NodeDef": "1 name string, 2 op string, 3 input *string, 4 device string, 5 attr =AttrValue",
    "ArgDef": """1 name string, 3 type DataType, 4 type_attr string, 5 number_attr string,
        6 type_list_attr string, 16 is_ref bool""",
    "AttrDef": "1 name string, 2 type string, 3 default_value AttrValue, 7 allowed_values AttrValue",
    "OpDef": """1 name string, 2 input_arg *ArgDef, 3 output_arg *ArgDef, 4 attr *AttrDef, 17 is_stateful bool,
        20 control_output *string""",
    "FunctionDef": """1 signature OpDef, 3 node_def *NodeDef, 4 ret =string, 5 attr =AttrValue,
        6 control_ret =string""",
    "GradientDef": "1 function_name string, 2 gradient_func string",
    "FunctionDefLibrary": "1 function *FunctionDef, 2 gradient *GradientDef",
    "GraphDef": "1 node *NodeDef, 2 library FunctionDefLibrary, 4 versions VersionDef",
    "MetaInfoDef": "4 tags *string, 5 tensorflow_version string",
    "SaverDef": "1 filename_tensor_name string, 2 save_tensor_name string, 3 restore_op_name string",
    "NodeList": "1 value *string",
    "BytesList": "1 value *bytes",
    "Any": "1 type_url string, 2 value bytes",
    "AnyList": "1 value *Any",
    "CollectionDef": "1 node_list |NodeList, 2 bytes_list |BytesList, 5 any_list |AnyList",
    "SaveSliceInfoDef": "1 full_name string, 2 full_shape *int64, 3 var_offset *int64, 4 var_shape *int64",
    "VariableDef": "1 variable_name string, 2 initializer_name string, 4 save_slice_info_def SaveSliceInfoDef",
    "TensorInfo": "1 name |string, 2 dtype DataType, 3 tensor_shape TensorShapeProto",
    "SignatureDef": "1 inputs =TensorInfo, 2 outputs =TensorInfo",
    "AssetFileDef": "1 tensor_info TensorInfo, 2 filename string",
    "SavedUserObject": "1 identifier string",
    "SavedFunction": "1 concrete_functions *string",
    "SavedVariable": "1 dtype DataType, 2 shape TensorShapeProto, 3 trainable bool, 6 name string, 7 device string",
    "SavedObject": """1 children *ObjectReference, 3 slot_variables *SlotVariableReference,
        4 user_object |SavedUserObject, 6 function |SavedFunction, 7 variable |SavedVariable""",
    "SavedConcreteFunction": "2 bound_inputs *int32",
    "SavedObjectGraph": "1 nodes *SavedObject, 2 concrete_functions =SavedConcreteFunction",
    "MetaGraphDef": """1 meta_info_def MetaInfoDef, 2 graph_def GraphDef, 3 saver_def SaverDef,
        4 collection_def =CollectionDef, 5 signature_def =SignatureDef, 6 asset_file_def *AssetFileDef,
        7 object_graph_def SavedObjectGraph""",
    # Keras 2's keras_metadata.pb.
    "KerasObject": "5 metadata string",
    "SavedMetadata": "1 nodes *KerasObject",
    "SavedModel": "1 saved_model_schema_version int64, 2 meta_graphs *MetaGraphDef",
}
_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: Message, path: str, number: int, name: str, kind: str) -> None:
    field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
    if kind[0] in "*=":
        field.label = _Field.LABEL_REPEATED
    if kind[0] == "|":
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
        field.oneof_index = 0
    if kind[0] == "=":
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, path, 1, "key", "string")
        _add_field(entry, path, 2, "value", kind[1:])
        kind = f"{path}.{entry.name}"
    kind = kind.lstrip("*|")
    if kind.islower():
        field.type = getattr(_Field, "TYPE_" + kind.upper())
    else:
        field.type = _Field.TYPE_ENUM if kind == "DataType" else _Field.TYPE_MESSAGE
        field.type_name = f".ckptinspect.{kind}"


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="ckptinspect.proto", package="ckptinspect", syntax="proto3")
    enum = file.enum_type.add(name="DataType")
    enum.value.add(name="DT_INVALID", number=0)
    for number, dtype in dtypes.BY_NUMBER.items():
        enum.value.add(name=dtype.enum_name, number=number)
        enum.value.add(name=dtype.enum_name + "_REF", number=number + dtypes.REF_OFFSET)
    for message_name, fields in SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for digits, name, kind in map(str.split, fields.split(",")):
            _add_field(message, message_name, int(digits), name, kind)
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"ckptinspect.{name}"))


def new(message_name: str, /, **fields: Any) -> Message:
    return message_class(message_name)(**fields)


def attributes(values: Mapping[str, Any]) -> dict[str, Message]:
    """A node's attributes, from messages or their fields. Before version 6, protobuf takes no dict in a map."""
    return {key: new("AttrValue", **value) if isinstance(value, dict) else value for key, value in values.items()}


def parse(name: str, data: bytes) -> Message:
    try:
        return message_class(name).FromString(data)
    except DecodeError:
        raise DamagedError(f"it does not parse as a {name} protobuf") from None


def parse_text(name: str, data: bytes) -> Message:
    from google.protobuf import text_format

    try:
        return text_format.Parse(decode_text(data), new(name), allow_unknown_field=True)
    except (text_format.Error, ValueError, RecursionError) as error:
        raise DamagedError(f"it does not parse as a text {name} ({str(error)[:100]})") from None


def shape_of(shape: Message) -> tuple[int, ...]:
    return tuple([dim.size for dim in shape.dim])


def partial_shape(shape: Message) -> list[int | None] | None:
    """None for an unknown rank, and None in place of each unknown dimension."""
    return None if shape.unknown_rank else [dim.size if dim.size >= 0 else None for dim in shape.dim]


def shape_message(shape: Any) -> Message:
    if shape is None:
        return new("TensorShapeProto", unknown_rank=True)
    return new("TensorShapeProto", dim=[{"size": -1 if size is None else size} for size in shape])
