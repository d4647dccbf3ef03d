"""What the vendor's tools call dtypes, formats and the types of attrs."""

from __future__ import annotations

import re

from opdsl.numerics.dtypes import BY_SPELLING, DType

_REAL = "f16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64"
# In msopgen's order, since the lists of all tensors are read position by position.
_GROUPS = {
    "realnumbertype": _REAL,
    "numbertype": f"{_REAL} qint8 quint8 complex32 complex64 complex128 qint32 int2",
    "quantizedtype": "qint8 quint8 qint16 quint16 qint32",
    "indexnumbertype": "i32 i64",
    "basictype": """f32 f64 i32 u8 i16 i8 complex32 complex64 i64 qint8 quint8 qint32 qint16
        quint16 u16 complex128 f16 u32 u64 int2""",
    "all": """f32 f64 i32 u8 i16 i8 string complex32 complex64 i64 bool qint8 quint8 qint32 bf16
        qint16 quint16 u16 complex128 f16 resource variant u32 u64 int2""",
}
# The types that opdsl lacks, and what a draft has for each if no signature does without them.
STAND_INS = {
    **{"complex32": "f16", "complex64": "f32", "complex128": "f64", "int2": "u2"},
    **dict.fromkeys(("string", "resource", "variant", "none"), "u8"),
}

# MindSpore's prototypes join a dtype and a format, as in `F16_5HD`.
_JOINED_FORMATS = {
    **{"default": "ND", "none": "ND", "5hd": "NC1HWC0"},
    **{"fracz": "FRACTAL_Z", "fracnz": "FRACTAL_NZ"},
}

# Each format as a layout of the logical tensor, whose axes are N, C, then any others.
LIBRARY_LAYOUTS = {
    **{name: name for name in ("ND", "NC1HWC0", "NDC1HWC0", "FRACTAL_Z")},
    **{"FRACTAL_NZ": "NZ", "FRACTAL_ZZ": "ZZ", "FRACTAL_Z_3D": "FRACTAL_Z"},
}
AXIS_ORDERS = {
    **dict.fromkeys(("NCHW", "NCDHW", "NCL", "NC"), "x"),
    **dict.fromkeys(("NHWC", "NDHWC"), "channels_last(x)"),
    **dict.fromkeys(("CHWN", "CN"), "moveaxis(x, 0, -1)"),
    **dict.fromkeys(("HWCN", "DHWCN"), "moveaxis(channels_last(x), 0, -1)"),
    "DHWNC": "moveaxis(moveaxis(x, 0, -1), 0, -1)",
}
RANKS = {
    "NCL": 3,
    **dict.fromkeys(("NCHW", "NHWC", "CHWN", "HWCN", "NC1HWC0", "FRACTAL_Z"), 4),
    **dict.fromkeys(("NCDHW", "NDHWC", "DHWCN", "DHWNC", "NDC1HWC0", "FRACTAL_Z_3D"), 5),
}

_ATTR_KINDS = {
    **{name: name for name in ("int", "float", "bool", "string", "type", "tensor")},
    **{"int32": "int", "int64": "int", "int64t": "int", "double": "float", "float32": "float"},
    **{"str": "string", "datatype": "type"},
}

# The types of a PyTorch schema that are none of those, and the defaults that it gives by a code.
TORCH_KINDS = {
    **{"SymInt": "int", "SymFloat": "float", "SymBool": "bool"},
    **{"Scalar": "float", "ScalarType": "type"},
}
TORCH_CONSTANTS = {
    "int": {"Mean": "1"},
    "type": {
        **{"0": "u8", "1": "i8", "2": "i16", "3": "i32", "4": "i64", "5": "f16", "6": "f32"},
        **{"7": "f64", "11": "bool", "15": "bf16", "long": "i64", "int": "i32", "short": "i16"},
    },
}


def tensor_types(written: str, layout: str) -> tuple[list[str], str]:
    """The dtypes that one entry of a "type" list stands for, if it is known, and their format."""
    word = written.lower().removeprefix("ge::").removeprefix("dt_")
    if joined := re.fullmatch(r"(bool|none|[fiu][0-9]+)_(\w+)", word):
        word, layout = joined[1], _JOINED_FORMATS.get(joined[2], joined[2])
    # A quantised integer is stored as the plain one.
    names = [re.sub("^q(?=u?int)", "", name) for name in _GROUPS.get(word, word).split()]
    known = [name for name in names if name in BY_SPELLING or name in STAND_INS]
    dtypes = [str(BY_SPELLING.get(name, name)) for name in known] if known == names else []
    return dtypes, layout.upper().removeprefix("GE::").removeprefix("FORMAT_")


def attr_kind(written: str) -> str | None:
    """In msopgen's spelling, from that or from `ListInt`, `List[int]`, `int[]` and the like."""
    word = written.lower()
    element = _ATTR_KINDS.get(re.sub(r"list|[\W_]", "", word))
    return element and "list_" * (word.count("list") + word.count("[]")) + element


def attr_type(method: str) -> str:
    """For msopgen and msopst, given the method of `OpAttrDef` that declares the attr."""
    return method.lower().replace("list", "list_")


def is_known_to_msopgen(dtype: DType) -> bool:
    return dtype.name == "u1" or is_known_to_msopst(dtype)


def is_known_to_msopst(dtype: DType) -> bool:
    return dtype.bits >= 8 and not dtype.table


def msopst_type(dtype: DType) -> str:
    renamed = {"f64": "double", "bool": "bool"}
    return renamed.get(dtype.name, dtype.aliases[0])
