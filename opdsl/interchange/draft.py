"""The first draft of a spec, from a description: everything but the shapes and the formula."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from opdsl.check.domains import WORDS
from opdsl.check.settings import presence_param
from opdsl.interchange import files, spellings
from opdsl.interchange.descriptions import AttrDesc, OpDesc, TensorDesc
from opdsl.ir.outlines import is_item_of
from opdsl.ir.program import spell
from opdsl.numerics.dtypes import BY_SPELLING, F32
from opdsl.support.limits import MOST_SPEC_BYTES
from opdsl.support.results import ImportedSpec

_RESERVED = {"if", "else", "and", "or", "not", "in", "inf", "nan", "std", "TODO", *WORDS}
_MOST_COMMENT_LINES, _WIDEST_COMMENT = 60, 400
_ANY_RANK = [16, 64]
_DIMS = {
    2: {"M": 16, "N": 64},
    3: {"N": 2, "C": 16, "L": 8},
    4: {"N": 2, "C": 16, "H": 8, "W": 8},
    5: {"N": 2, "C": 16, "D": 4, "H": 8, "W": 8},
}
_DECLARATIONS = {
    "int": ("attr", "i64", 1),
    "float": ("attr", "f32", 1.0),
    "bool": ("attr", "bool", False),
    "string": ("param", "str", ""),
    "type": ("param", "dtype", F32),
}


@dataclass(frozen=True)
class _Tensor:
    name: str
    declaration: str
    flag: str | None  # the param that says whether it is there, if it is optional
    is_output: bool
    note: str
    formula: str  # if it is an output


def write_draft(op: OpDesc, out: Path, force: bool) -> ImportedSpec:
    draft = _Draft(op)
    target = out if out.suffix == ".op" and not out.is_dir() else out / f"{draft.name}.op"
    text = files.render("spec.op.j2", op=op, draft=draft, comment=_comment)
    if len(text.encode()) > MOST_SPEC_BYTES // 2:  # the formula needs room too
        text = files.render("spec.op.j2", op=op, draft=draft, comment=lambda _: [])
    kept = files.write(target.parent, [(target.name, text.encode())], force)
    return ImportedSpec(draft.name, target, (*draft.warnings, *kept))


class _Draft:
    def __init__(self, op: OpDesc) -> None:
        self.warnings = list(op.warnings)
        formats = dict.fromkeys(column.format for t in op.tensors for column in t.columns)
        self._taken = {*_RESERVED, *BY_SPELLING, *formats, *spellings.LIBRARY_LAYOUTS.values()}
        self._lists: list[str] = []
        self.name = op.name + "_" * (op.name in _RESERVED)
        self.layouts = [self._layout(f) for f in formats if f not in spellings.LIBRARY_LAYOUTS]

        # The prototype's own names come first, so that it is ours that give way.
        inputs = {tensor.name: tensor for tensor in op.tensors if not tensor.is_output}
        names = {t: self._claim_tensor(t, t.is_output and t.name in inputs) for t in op.tensors}
        flags = {t: self._claim_flag(names, t) for t in op.tensors if t.is_optional}
        self.attrs = [(self._attr(attr), attr.note) for attr in op.attrs]
        lists = [t for t in op.tensors if t.is_list]
        ranks = [spellings.RANKS[each] for each in formats if each in spellings.RANKS]
        rank = max(ranks, default=None)  # a prototype says nothing of it, unless a format does
        has_shapes = any(not t.is_output for t in lists)  # only inputs can show a list of shapes
        has_plain = any(not (t.is_list or t.is_scalar) for t in op.tensors) or not has_shapes
        self.dims = self._dims(rank) if has_plain else {}
        sizes = ", ".join(self.dims)
        self.count = self._claim("count") if lists and not has_shapes else None
        shapes, member = self._claim_list("shapes"), self._claim("each")
        counted = f"{'std.' * ('range' in self._taken)}range({self.count})"
        loop = f"for {member} in {shapes if has_shapes else counted}"
        if has_shapes:
            first = list(_DIMS[rank].values()) if rank else _ANY_RANK
            self.dims[shapes] = [first, [first[0] * 2, *first[1:]]]
        formula = self._for_members([names[t] for t in lists if not (t.is_output or t in flags)])
        self.params: dict[str, tuple[str, ...]] = {}  # each with its value in every signature
        dtypes = self._columns("T", {names[t]: [c.dtype for c in t.columns] for t in op.tensors})
        layouts = self._columns("layout", {names[t]: _layouts_of(t) for t in op.tensors})

        self.tensors = []
        for tensor, name in names.items():
            role = "output" if tensor.is_output else "input "
            shape, clauses = "" if tensor.is_scalar else sizes, " optional" * (tensor in flags)
            twin = inputs.get(tensor.updates or "")
            is_alike = (
                twin and twin.columns == tensor.columns and (twin in lists) == (tensor in lists)
            )
            updated = names[twin] if twin and is_alike and twin not in flags else None
            if tensor.is_list and updated:
                shape = f"{member}.shape"
                clauses += f" for {member} in {updated} updates {member}"
            elif tensor.is_list:
                shape, clauses = member if has_shapes else sizes, f"{clauses} {loop}"
            elif updated:
                clauses = f" updates {updated}{clauses}"
            layout = "" if layouts[name] == "ND" else f" as {layouts[name]}"
            text = f"{role} {name}: {dtypes[name]}[{shape}]{layout}{clauses}"
            value = f"[TODO {formula or loop}]" if tensor.is_list else "TODO"
            self.tensors.append(
                _Tensor(name, text, flags.get(tensor), tensor.is_output, tensor.note, value)
            )

    @property
    def signatures(self) -> list[tuple[str, ...]]:
        return list(dict.fromkeys(zip(*self.params.values(), strict=True)))

    @property
    def has_whole_attrs(self) -> bool:
        return any(re.match(r"attr \w+: (i64|bool)", attr) for attr, _ in self.attrs)

    @property
    def can_be_left_out(self) -> list[str]:
        """The flags of the optional tensors, short of leaving no output."""
        has_output = any(t.is_output and not t.flag for t in self.tensors)
        return [t.flag for t in self.tensors if t.flag and (has_output or not t.is_output)]

    def _claim(self, name: str) -> str:
        while name in self._taken or any(is_item_of(name, each) for each in self._lists):
            name += "_"
        self._taken.add(name)
        return name

    def _claim_tensor(self, tensor: TensorDesc, has_twin: bool) -> str:
        claim = self._claim_list if tensor.is_list else self._claim
        return claim(tensor.name + "_out" * has_twin)

    def _claim_flag(self, names: dict[TensorDesc, str], tensor: TensorDesc) -> str:
        """The language fixes its name, so the tensor's gives way if that is taken."""
        while presence_param(names[tensor]) in self._taken:
            names[tensor] = self._claim(names[tensor])
        return self._claim(presence_param(names[tensor]))

    def _dims(self, rank: int | None) -> dict[str, object]:
        if rank:
            return {self._claim(name): size for name, size in _DIMS[rank].items()}
        return {self._claim_list("shape"): _ANY_RANK}

    def _for_members(self, lists: list[str]) -> str | None:
        """A formula that only goes through its lists gets one kernel for any length."""
        members = ", ".join(self._claim(f"each_{name}") for name in lists)
        if len(lists) < 2:
            return f"for {members} in {lists[0]}" if lists else None
        return f"for {members} in {'std.' * ('zip' in self._taken)}zip({', '.join(lists)})"

    def _claim_list(self, name: str) -> str:
        """With the names of its items."""
        while name in self._taken or any(is_item_of(each, name) for each in self._taken):
            name += "_"
        self._lists.append(name := self._claim(name))
        return name

    def _layout(self, name: str) -> str:
        if name in spellings.AXIS_ORDERS:
            return f"fn {name}(x) = {spellings.AXIS_ORDERS[name]}"
        self.warnings.append(f"the format {name} is stored as ND until you write its layout")
        return f"fn {name}(x) = x  # TODO: write this layout"

    def _columns(self, stem: str, by_tensor: dict[str, list[str]]) -> dict[str, str]:
        """What each tensor is declared with. Tensors whose lists are alike share a param."""
        words: dict[tuple[str, ...], str] = {}
        for tensor, values in by_tensor.items():
            column = tuple(values)
            if len(set(column)) == 1:
                words[column] = column[0]
            elif column not in words:
                is_first = not any(word in self.params for word in words.values())
                words[column] = self._claim(stem if is_first else f"{stem}_{tensor}")
                self.params[words[column]] = column
        return {tensor: words[tuple(values)] for tensor, values in by_tensor.items()}

    def _attr(self, attr: AttrDesc) -> str:
        depth, item = attr.kind.count("list_"), attr.kind.replace("list_", "")
        name = self._claim_list(attr.name) if depth else self._claim(attr.name)
        keyword, kind, stand_in = _DECLARATIONS[item]
        declaration = f"{keyword} {name}: {'[' * depth}{kind}{']' * depth}"
        if depth and item == "int":  # axes, strides and the like, which shapes depend on
            declaration = f"param {name}: {'[' * depth}int{']' * depth}"
        elif depth and item == "string":
            declaration = name
            self.warnings.append(f"the attr `{name}` is a list of strings, and becomes a constant")
        if attr.default is None and attr.is_optional:
            if keyword == "attr" and not depth:  # only a param can be absent
                declaration = f"param {name}: {item}"
            return f"{declaration} = none"
        if attr.default is None:
            return f"{declaration} = {_literal([] if depth else stand_in)}  # TODO: choose a value"
        return f"{declaration} = {_literal(attr.default)}"


def _comment(text: str) -> list[str]:
    """Lines that stay comments, whatever the text holds."""
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in text.splitlines())
    kept = [f"# {line.rstrip():.{_WIDEST_COMMENT}}" for line in lines if line.strip()]
    return kept[:_MOST_COMMENT_LINES]


def _layouts_of(tensor: TensorDesc) -> list[str]:
    return [
        spellings.LIBRARY_LAYOUTS.get(column.format, column.format) for column in tensor.columns
    ]


def _literal(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, str):
        return '"' + re.sub("[{}]", r"\g<0>\g<0>", re.sub(r'["\\]', r"\\\g<0>", value)) + '"'
    return spell(value)
