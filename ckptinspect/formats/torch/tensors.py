"""The tensor that a record in a pickle stands for. `torch/_utils.py` defines the functions and their arguments."""

from collections.abc import Callable
from enum import StrEnum
from functools import lru_cache
from math import prod
from operator import mul
from typing import NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.formats.torch.objects import Global, Instance, Node, attributes_in, attributes_of
from ckptinspect.formats.torch.storages import Storage, dtype_of, is_count, storage_of, width_of
from ckptinspect.model import dtypes, limits
from ckptinspect.model.dtypes import DType, Shape

Args = tuple[Node, ...]

_SUBCLASS_MAKERS = ("torch._tensor._rebuild_from_type_v2", "torch._tensor._rebuild_from_type")
_PARAMETER_WITH_STATE = "torch._utils._rebuild_parameter_with_state"
_PARAMETER_MAKERS = ("torch._utils._rebuild_parameter", _PARAMETER_WITH_STATE, "torch.nn.parameter.Parameter")
_DEVICE_MAKER = "torch._utils._rebuild_device_tensor_from_cpu_tensor"
_MOST_WRAPPERS = 8


class Layout(StrEnum):
    """How a tensor's values are kept. Only those of a strided one can be read."""

    STRIDED = "strided"
    SPARSE = "sparse"
    NESTED = "nested"
    # It has no values.
    META = "meta"
    # The values lie inside the pickle.
    PICKLED = "pickled"


class View(NamedTuple):
    """Some elements of a storage. `offset` and `strides` count elements of `dtype`."""

    storage: Storage
    dtype: DType
    offset: int
    shape: Shape
    strides: Shape
    # PyTorch stores the plain values, and applies these when it reads them.
    is_conjugated: bool = False
    is_negated: bool = False

    @property
    def size(self) -> int:
        """Its bytes by its shape. With a stride of 0, that is more than it covers."""
        return prod(self.shape) * width_of(self.dtype)

    @property
    def span(self) -> tuple[int, int]:
        """The first byte of the storage that it covers, and the byte after the last."""
        if 0 in self.shape:
            return 0, 0
        width = width_of(self.dtype)
        return self.offset * width, (self.offset + reach(self.shape, self.strides)) * width

    @property
    def is_contiguous(self) -> bool:
        """Whether its elements follow one another in row-major order."""
        return _has_no_gaps(list(zip(self.strides, self.shape, strict=True))[::-1])

    @property
    def is_dense(self) -> bool:
        """Whether it covers each element of its span once, in any order."""
        return _has_no_gaps(sorted(zip(self.strides, self.shape, strict=True)))


# Even a large model has few shapes.
@lru_cache(maxsize=1024)
def reach(shape: Shape, strides: Shape) -> int:
    """The elements from a view's first to its last."""
    return 1 + sum(map(mul, shape, strides)) - sum(strides)


def _has_no_gaps(strides_and_lengths: list[tuple[int, int]]) -> bool:
    expected = 1
    for stride, length in strides_and_lengths:
        if length != 1 and stride != expected:
            return False
        expected *= length
    return True


class Tensor(NamedTuple):
    """A strided tensor has a `view`. `parts` hold whatever else it stores, such as indices or scales."""

    layout: Layout
    dtype: DType
    shape: Shape
    view: View | None = None
    parts: tuple[View, ...] = ()
    requires_grad: bool = False
    is_parameter: bool = False
    # For a quantized tensor, as in the pickle: the scheme, scale and zero point, and the axis if it has one.
    quantizer: Node = None

    @property
    def views(self) -> tuple[View, ...]:
        return self.parts if self.view is None else (self.view, *self.parts)


def tensor_of(node: Node) -> Tensor | None:
    """None if the node is not a tensor, or is a subclass that only wraps others. Raises for a malformed record."""
    try:
        return _unwrapped(node, _MOST_WRAPPERS)
    except (ValueError, TypeError, LookupError, AttributeError):
        raise DamagedError("a tensor in its pickle is malformed") from None


def extra_attributes(node: Instance) -> dict[Node, Node]:
    """An object's attributes. A parameter or a subclass of tensor has them in its last argument."""
    if node.args and node.class_name in (*_SUBCLASS_MAKERS, _PARAMETER_WITH_STATE):
        return attributes_in(node.args[-1])
    return attributes_of(node)


def _unwrapped(node: Node, wrappers_left: int) -> Tensor | None:
    if not isinstance(node, Instance):
        return None
    if not wrappers_left:
        raise ValueError("wrapped too often")
    maker = node.class_name
    args = node.args
    if maker in _READERS:
        return _READERS[maker](args, wrappers_left - 1)
    if maker in _SUBCLASS_MAKERS:
        return _unwrapped(Instance(args[0], args[2]), wrappers_left - 1)
    if maker in _PARAMETER_MAKERS and args:
        data = _unwrapped(args[0], wrappers_left - 1)
        return data and data._replace(is_parameter=True, requires_grad=len(args) < 2 or args[1] is True)
    if maker == _DEVICE_MAKER:
        return _unwrapped(args[0], wrappers_left - 1)
    return None


def counts_of(node: Node) -> Shape:
    if isinstance(node, Instance) and node.class_name == "torch.Size":
        node = node.args[0]
    if not isinstance(node, tuple | list) or len(node) > limits.RANK or not all(map(is_count, node)):
        raise ValueError("not a shape")
    return tuple(node)


def _strided(args: Args, dtype: DType | None, requires_grad: Node, flags: Args = ()) -> Tensor:
    storage = storage_of(args[0])
    shape = counts_of(args[2])
    strides = counts_of(args[3])
    dtypes.count_elements(shape)
    if storage is None and isinstance(args[0], Instance):
        return Tensor(Layout.PICKLED, dtype or dtypes.named("tensor"), shape)
    if storage is None or not is_count(args[1]) or len(shape) != len(strides):
        raise ValueError("not a view")
    marks = flags[0] if flags and flags[0] else {}
    dtype = dtype or storage.dtype
    view = View(
        storage, dtype, storage.first + args[1], shape, strides, bool(marks.get("conj")), bool(marks.get("neg"))
    )
    return Tensor(Layout.STRIDED, dtype, shape, view, requires_grad=requires_grad is True)


def _views_among(nodes: Args, wrappers_left: int) -> tuple[View, ...]:
    """No layout has more than four parts."""
    tensors = [_unwrapped(node, min(wrappers_left, 2)) for node in nodes[:4]]
    return tuple(tensor.view for tensor in tensors if tensor and tensor.view)


def _quantized(args: Args, wrappers_left: int) -> Tensor:
    return _strided(args, None, args[5])._replace(quantizer=args[4], parts=_views_among(args[4], wrappers_left))


def _sparse(args: Args, wrappers_left: int) -> Tensor:
    """Its data is one or two tensors of indices, the values, and then the shape."""
    parts = _views_among(args[1], wrappers_left)
    return Tensor(Layout.SPARSE, parts[-1].dtype, counts_of(args[1][len(parts)]), parts=parts)


def _nested(args: Args, wrappers_left: int) -> Tensor:
    """Its members differ in shape, so it is listed with the shape of their joined values."""
    parts = _views_among(args, wrappers_left)
    return Tensor(Layout.NESTED, parts[0].dtype, parts[0].shape, parts=parts)


def _meta(args: Args, _: int) -> Tensor:
    return Tensor(Layout.META, dtype_of(args[0]), counts_of(args[1]), requires_grad=args[3] is True)


def _from_numpy(args: Args, _: int) -> Tensor:
    """The state of a NumPy array is a version and then the shape."""
    dtype = dtype_of(args[1]) if isinstance(args[1], Global) else dtypes.named("tensor")
    return Tensor(Layout.PICKLED, dtype, counts_of(args[0].state[1]))


_READERS: dict[str, Callable[[Args, int], Tensor]] = {
    "torch._utils._rebuild_tensor": lambda args, _: _strided(args, None, False),
    "torch._utils._rebuild_tensor_v2": lambda args, _: _strided(args, None, args[4], args[6:7]),
    "torch._utils._rebuild_tensor_v3": lambda args, _: _strided(args, dtype_of(args[6]), args[4], args[7:8]),
    "torch._utils._rebuild_qtensor": _quantized,
    "torch._utils._rebuild_sparse_tensor": _sparse,
    "torch._utils._rebuild_sparse_csr_tensor": _sparse,
    "torch._utils._rebuild_nested_tensor": _nested,
    "torch._utils._rebuild_meta_tensor_no_storage": _meta,
    "torch._utils._rebuild_device_tensor_from_numpy": _from_numpy,
    "torch._utils._rebuild_xla_tensor": _from_numpy,
}
