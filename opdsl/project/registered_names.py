"""The names of a registered operator's tensors and attrs.

They are its public interface, so the spec's own names stay where they can. The vendor's build
pastes them bare into Python, and in lower camel case into the C++ of the aclnn interface.
"""

from __future__ import annotations

import itertools
import keyword
import re

from opdsl.kernel.target import cpp

# Keywords, and the macros and variables of the aclnn interface, as that spells them.
_IN_CPP = """
    alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const
    consteval constexpr constinit continue decltype default delete do double else enum explicit
    export extern false float for friend goto if inline int long mutable namespace new noexcept not
    nullptr operator or private protected public register requires restrict return short signed
    sizeof static struct switch template this throw true try typedef typeid typename typeof union
    unsigned using virtual void volatile while xor
    errno linux stderr stdin stdout unix
    aclOpExecutor aclTensor aclnnStatus attrDesc currentSocName dfxId executor executorSpace
    inputDesc nnopExecutor opType outputDesc ret socNameList socNameListLen socSupportList
    socSupportListLen stream supportList tiling tilingId timeStamp workspace workspaceSize
""".split()  # noqa: SIM905
# The variables of the Python that compiles the kernel. Only attrs appear there without a suffix.
_IN_PYTHON = """
    arg ascendc_src_dir ascendc_src_dir_ex ascendc_src_file attr bisheng bisheng_path code_channel
    compile_op custom_all_compile_options custom_all_compile_options_soc custom_compile_options
    custom_compile_options_soc get_code_channel get_current_build_config get_dtype_fmt_options
    get_kernel_source impl_mode isinstance kernel_name len list locals msg op_info op_type options
    origin_func_name os platform re result shutil soc_short soc_version src tikcpp_path tuple
""".split()  # noqa: SIM905


class RegisteredNames:
    """Hands out names, of which no two become the same in what the vendor's build writes."""

    def __init__(self, has_one_output: bool) -> None:
        self._reserved = {*_IN_CPP, *["out"] * has_one_output}
        self._taken: set[str] = set()

    def tensor(self, name: str, aclnn_suffix: str) -> str:
        return self._claim(name, aclnn_suffix, is_attr=False)

    def attr(self, name: str, kind: str) -> str:
        # The graph's prototype expands a string attr's name if that is a macro, as EOF is.
        may_be_macro = kind == "String" and name.isupper() and len(name) > 2
        return self._claim(name.lower() if may_be_macro else name, "", is_attr=True)

    def _claim(self, name: str, suffix: str, is_attr: bool) -> str:
        # The conversion to camel case mangles an underscore that no letter or digit follows.
        name = cpp.identifier(name)
        name = name if name[:1].isalpha() else cpp.identifier(f"arg_{name}")
        breaks_python = is_attr and (keyword.iskeyword(name) or name in _IN_PYTHON)
        in_aclnn = _camel(name) + suffix
        if breaks_python or in_aclnn in self._reserved or re.fullmatch(r"tmp\d+", in_aclnn):
            name += "_arg"
        for each in itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2))):
            # A tensor also gives its name to the kernel's macros, as in DTYPE_X.
            forms = {f"spec {each}", f"aclnn {_camel(each)}{suffix}"}
            # An attr may get a suffix, as a string with a default does.
            forms.add(f"aclnn {_camel(each)}Optional" if is_attr else f"macro {each.upper()}")
            if self._taken.isdisjoint(forms):
                break
        self._taken |= forms
        return each


def snake_case(op_type: str) -> str:
    """By the rule that the vendor's build finds an operator's kernel with."""
    return re.sub("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", op_type).lower()


def _camel(name: str) -> str:
    return name[0].lower() + re.sub("_(.)", lambda found: found[1].upper(), name[1:])
