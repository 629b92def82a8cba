"""What it means for a pickle to name a class or function. A name that no table here lists is unfamiliar, not safe."""

import re
from enum import Enum, auto

from ckptinspect.model.recorded import PickledGlobal


class Risk(Enum):
    """The levels of risk, from lowest to highest."""

    # `torch.load(weights_only=True)` accepts it.
    ALLOWED = auto()
    # `torch.load(weights_only=True)` refuses it, although it only holds data.
    DATA = auto()
    UNFAMILIAR = auto()
    # It can run commands or touch files, or reach something that can.
    DANGEROUS = auto()


def _names(module: str, names: str) -> set[str]:
    return {f"{module}.{name}" for name in names.split()}


def _typed(module: str, kind: str, types: str) -> set[str]:
    return {f"{module}.{name}{kind}" for name in types.split()}


_NUMBER_TYPES = "BFloat16 Byte Char Double Float Half Int Long Short"
# The default list of PyTorch 2.13. `interop/test_audit.py` compares the two.
ALLOWED = frozenset().union(
    {"_codecs.encode", "torch.nn.parameter.Parameter", "torch.serialization._get_layout"},
    _names("builtins", "bytearray complex set"),
    _names("collections", "Counter OrderedDict"),
    _names("torch", "Size Tensor device _tensor._rebuild_from_type_v2 storage.TypedStorage storage.UntypedStorage"),
    _names("torch", "bool bfloat16 float16 float32 float64 complex32 complex64 complex128 float4_e2m1fn_x2"),
    _names("torch", "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"),
    _names("torch", "bits16 bits1x8 bits2x4 bits4x2 bits8 qint32 qint8 quint2x4 quint4x2 quint8"),
    {f"torch.{sign}int{bits}" for sign in ("", "u") for bits in (*range(1, 9), 16, 32, 64)},
    _names("torch", "per_tensor_affine per_tensor_symmetric per_channel_affine per_channel_symmetric"),
    _names("torch", "per_channel_affine_float_qparams"),
    _names("torch._utils", "_rebuild_tensor _rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_qtensor"),
    _names("torch._utils", "_rebuild_parameter _rebuild_parameter_with_state _rebuild_wrapper_subclass"),
    _names("torch._utils", "_rebuild_sparse_tensor _rebuild_nested_tensor _rebuild_meta_tensor_no_storage"),
    _names("torch._utils", "_rebuild_device_tensor_from_cpu_tensor _rebuild_device_tensor_from_numpy"),
    _typed("torch", "Storage", "QInt32 QInt8 QUInt2x4 QUInt4x2 QUInt8"),
    *(_typed(m, "Storage", f"{_NUMBER_TYPES} Bool ComplexDouble ComplexFloat") for m in ("torch", "torch.cuda")),
    *(_typed(m, "Tensor", f"{_NUMBER_TYPES} Bool") for m in ("torch", "torch.cuda")),
    *(_typed(m, "Tensor", _NUMBER_TYPES) for m in ("torch.sparse", "torch.cuda.sparse")),
)
# PyTorch adds these to its list as it is imported.
ALLOWED_ON_IMPORT = frozenset().union(
    _names("torch.nested._internal.nested_tensor", "NestedTensor _rebuild_njt"),
    _names("torch.distributed._mesh_layout", "_FlatLayout _MeshLayout"),
)

_DATA = frozenset().union(
    _names("builtins", "bool bytes dict float frozenset int list long object range slice str tuple unicode xrange"),
    _names("collections", "defaultdict deque"),
    _names("datetime", "date datetime time timedelta timezone"),
    {"argparse.Namespace", "types.SimpleNamespace", "decimal.Decimal", "fractions.Fraction", "uuid.UUID"},
    {"copyreg._reconstructor", "functools.partial", "logging.getLogger", "_io.BytesIO", "_io.StringIO"},
    *(_names(m, "Path PosixPath WindowsPath PurePosixPath PureWindowsPath") for m in ("pathlib", "pathlib._local")),
    _names("numpy", "dtype ndarray"),
    *(
        _names(m, "multiarray._reconstruct multiarray.scalar numeric._frombuffer")
        for m in ("numpy.core", "numpy._core")
    ),
    _names("torch._C._nn", "gelu"),
    _names("torch.nn.functional", "gelu relu silu"),
    {"torch.torch_version.TorchVersion", "torch.distributed.checkpoint.filesystem._StorageInfo"},
    {"accelerate.state.PartialState", "transformers.trainer_pt_utils.AcceleratorConfig"},
    {"accelerate.utils.dataclasses.DistributedType"},
    _names("transformers.training_args", "TrainingArguments OptimizerNames"),
    _names("transformers.trainer_utils", "HubStrategy IntervalStrategy SaveStrategy SchedulerType"),
    {"transformers.training_args_seq2seq.Seq2SeqTrainingArguments"},
)
# The modules whose classes are layers, optimizers or descriptions of tensors.
_DATA_MODULE = re.compile(
    r"torch\.(?:nn\.modules\.\w+|optim\.\w+|distributed\.(?:checkpoint\.(?:metadata|planner)|device_mesh"
    r"|_?tensor(?:\.(?:api|_dtensor_spec|placement_types))?))"
)
_CLASS_NAME = re.compile(r"_?[A-Z]\w*")

_DANGEROUS_MODULES = frozenset(
    " ".join(
        (
            # Commands and processes
            "os posix nt sys subprocess _posixsubprocess _winapi commands popen2 pty pipes platform signal asyncio",
            "multiprocessing _multiprocessing concurrent webbrowser ctypes _ctypes cffi winreg pip ensurepip venv",
            "setuptools distutils _osx_support _aix_support antigravity uuid imaplib mailcap",
            # Running or importing code
            "importlib _frozen_importlib _frozen_importlib_external imp _imp zipimport pkgutil runpy site pydoc",
            "code codeop types inspect gc pdb bdb timeit profile cProfile trace doctest unittest idlelib lib2to3",
            "py_compile compileall",
            # Loading another pickle
            "pickle _pickle cPickle marshal shelve dill cloudpickle joblib",
            # Files
            "io _io shutil pathlib tempfile fileinput linecache glob mmap zipfile tarfile gzip bz2 lzma dbm",
            "sqlite3 _sqlite3 logging",
            # The network
            "socket _socket socketserver ssl http httplib urllib urllib2 urllib3 ftplib smtplib telnetlib xmlrpc",
            "requests httpx aiohttp",
        )
    ).split()
)
# Each entry also covers every name inside it.
_DANGEROUS_NAMES = frozenset().union(
    _names("builtins", "apply breakpoint compile delattr file globals help input locals reload setattr vars"),
    *(_names(module, "attrgetter methodcaller") for module in ("operator", "_operator")),
    _names("torch", "load save from_file hub jit.load package ops classes compile serialization"),
    _names("torch", "storage._load_from_bytes utils.cpp_extension utils.collect_env utils.bottleneck _inductor"),
    _names("numpy", "load loads save savez savetxt loadtxt fromfile memmap ctypeslib f2py distutils testing"),
    _names("numpy.lib", "npyio _npyio_impl format"),
    _names("pandas", "read_pickle io"),
    _names("yaml", "load unsafe_load"),
    {"typing.get_type_hints", "typing.ForwardRef", "argparse.FileType", "sympy.sympify"},
)
# Any module can import these, and a pickle can then take them from that module.
_DANGEROUS_ANYWHERE = re.compile(
    r"eval|exec|execfile|open|getattr|system|[Pp]open|check_output|check_call|import_\w+|rmtree|builtins|__\w+__"
)
_PYTHON2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


def full_name(named: PickledGlobal) -> str:
    """The name as it is spelled in Python 3."""
    return f"{_PYTHON2_MODULES.get(named.module, named.module)}.{named.name}"


def risk_of(named: PickledGlobal) -> Risk:
    name = full_name(named)
    if name in ALLOWED or name in ALLOWED_ON_IMPORT:
        return Risk.ALLOWED
    if name in _DATA:
        return Risk.DATA
    # An extension code stands for a name that only the loading program knows.
    if name.startswith("copyreg.extension ") or _is_dangerous(name, named.name.split(".")):
        return Risk.DANGEROUS
    if _DATA_MODULE.fullmatch(named.module) and _CLASS_NAME.fullmatch(named.name):
        return Risk.DATA
    return Risk.UNFAMILIAR


def _is_dangerous(name: str, attributes: list[str]) -> bool:
    """From protocol 4 on, a name is a path of attributes, which can lead through the modules that another imports."""
    if name.partition(".")[0] in _DANGEROUS_MODULES:
        return True
    if any(part.lstrip("_") in _DANGEROUS_MODULES or _DANGEROUS_ANYWHERE.fullmatch(part) for part in attributes):
        return True
    return any(f"{name}.".startswith(f"{known}.") or f".{known}." in f"{name}." for known in _DANGEROUS_NAMES)
