"""`emit --check`, against a tree in the form of asc-devkit that has an API of one function."""

from pathlib import Path

import pytest

from opdsl.project import checkout

API = """\
#include "stub_def.h"
#include "kernel_log.h"
#include "kernel_tiling/kernel_tiling.h"
#if __NPU_ARCH__ != 3510
void Other(missing_t);
#endif
struct holder { holder(int); };
template <class T> void Twice(T* x, RowsTiling tiling) {
    static_assert(sizeof(T) == 2, "only 16 bits");
    ASCENDC_ASSERT((SupportType<T, half>()), abort());
    ASCENDC_ASSERT(x != nullptr, abort());
    vadd(x, x, std::min<uint64_t>(get_ctrl(), tiling.sizes[1]), sqrt(2.0), PIPE_V);
    return copy_ubuf_to_gm(x, holder(1));
}
"""
LOG = """\
#pragma once
#include <type_traits>
#define ASCENDC_ASSERT(condition, otherwise) if (!(condition)) otherwise
template <class T, class U> constexpr bool SupportType() { return std::is_same_v<T, U>; }
"""
TILING = """\
BEGIN_TILING_DATA_DEF(RowsTiling)
    TILING_DATA_FIELD_DEF_ARR(uint32_t, 2, sizes);
    // TILING_DATA_FIELD_DEF(unknown_t, retired);
END_TILING_DATA_DEF;
"""
EMIT = "emit add -D N=64 -o out --tier skeleton --arch"


def test_only_what_nobody_declares_is_an_intrinsic():
    text = f'# 1 "/usr/math.h" 3\nT sqrt(T); abort sizeof static_assert\n# 1 "/kit/api.h" 3\n{API}'
    assert checkout.intrinsics_in(text, Path("/kit")).splitlines() == [
        "void copy_ubuf_to_gm(...);",
        "uint64_t get_ctrl(...);",
        "uint64_t vadd(...);",
    ]


@pytest.mark.sweep
def test_a_checkout_finds_a_wrong_dtype_and_owns_up_to_missing_stubs(cli, workdir):
    files = {"kernel_operator.h": '#include "kernel_vec_twice.h"', "kernel_vec_twice.h": API}
    files |= {"kernel_log.h": LOG, "adv_api/rows_tilingdata.h": TILING}
    for name, text in {**files, "adv_api/matmul/matmul_intf.h": ""}.items():
        (path := workdir / "a 库/include" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (workdir / "a 库/impl").mkdir()

    def checked(arch, dtype, status):
        cli(f"{EMIT} {arch} --force")
        call = f'#include "kernel_operator.h"\nvoid Run({dtype}* x) {{ Twice(x, {{}}); }}\n'
        Path("out/launch.asc").write_text(call)
        return cli(f"{EMIT} {arch} --check --cann-home 'a 库'", status).output

    assert "launch.asc type-checks\nop_host/add_custom_plan.h type-c" in checked(3510, "half", 0)
    assert "only 16 bits" in checked(3510, "float", 1)
    assert "does not take this dtype" in checked(3510, "int16_t", 1)
    assert "do not compile by themselves" in checked(2201, "half", 2)
