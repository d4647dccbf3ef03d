"""What library projects look like: their options, entry points and text."""

import re
from pathlib import Path

import pytest

import opdsl


def text_of(folder, pattern):
    (path,) = Path(folder).glob(pattern)
    return path.read_text()


@pytest.mark.parametrize(
    "flags, call",
    [
        ("--option basic_block", "SoftMax<float, false, /* isBasicBlock */ true>("),
        ("--option reuse_source", "SoftMax<float, /* isReuseSource */ true>("),
        ("--option tmp=stack", "xLocal, libraryTiling, RowsOf("),
        ("--option config=8x128", "SoftmaxConfig kSoftMax = {/* isCheckTiling */ false, 8, 128};"),
        ("-D Stat=none --option config=8x128", "SoftMax<float, false, false, false, kSoftMax>("),
    ],
)
def test_an_option_shapes_the_call(cli, flags, call):
    cli("emit softmax -o plain -D M=8")
    cli(f"emit softmax -o out -D M=8 {flags}")
    assert call in text_of("out", "op_kernel/variant_*")
    assert call not in text_of("plain", "op_kernel/variant_*")


@pytest.mark.parametrize(
    "command, message",
    [
        ("softmax --option basic_blocks", "did you mean `basic_block`?"),
        ("softmax --option basic_block=1", "`basic_block` takes no value"),
        ("softmax --option tmp", "`tmp` takes `shared` or `stack`"),
        ("softmax --option tmp=stack --option tmp=shared", "tmp is given twice"),
        ("softmax --option config=0x64", "as in 8x128"),
        ("softmax --option config=8x100", "its columns are a multiple of 16"),
        ("softmax --option config=8x64 --option basic_block", "exclude each other"),
        ("softmax --option config=8x64 --arch 2002", "config has no effect on 2002"),
        ("log_softmax -D M=8 --option tmp=stack", "tmp has no effect on LogSoftMax"),
        ("matmul --option basic_block", "no variant of `matmul` can use it"),
    ],
)
def test_a_bad_or_useless_option_is_an_error(refused, command, message):
    assert message in refused(f"emit {command} -o out")


def test_an_option_that_only_some_variants_use_is_reported_for_the_others(cli):
    assert (
        "basic_block has no effect on LogSoftMax"
        in cli("emit log_softmax -o out --option basic_block").stdout
    )


def test_each_variant_of_a_registered_op_runs_on_its_own_kind_of_core(emitted):
    project = emitted(
        """op either { dim M = 16; param multiplies = false
          input a: f16[M, M]
          output c: f32[M, M] = matmul(a, a, acc = f32) if multiplies else cast(a, f32)
          cases "{multiplies}" { multiplies = false | true } }""",
        style="registered",
    )
    entry = text_of(project.folder, "op_kernel/*.cpp")
    assert "KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);" in entry
    assert "KERNEL_TASK_TYPE(2, KERNEL_TYPE_MIX_AIC_1_2);" in entry
    assert "platform.GetLibApiWorkSpaceSize()" in text_of(project.folder, "op_host/*.cpp")


def test_cann_8_launches_every_product_as_mixed_if_one_is(emitted):
    project = emitted(
        """op t { dim M = 16; param Out: f16 | i32; input a: i8[M, M]; p = matmul(a, a, i32)
          output c: Out[M, M] = p if Out == i32 else fixpipe(p, 1, f16)
          cases "{Out}" { Out = f16 | i32 } }""",
        cann=8,
    )
    entry = text_of(project.folder, "op_kernel/*.cpp")
    assert set(re.findall(r"KERNEL_TYPE_(\w+)", entry)) == {"MIX_AIC_1_2"}
    assert "if ASCEND_IS_AIV {\n        return;" in entry


@pytest.mark.parametrize(
    "settings, arch, expected",
    [
        ({"Src": "i32", "Dst": "i8"}, "2201", ["::REQ8;", "deqScalar = word;", "reluEn = false;"]),
        ({"Src": "i32", "Dst": "f16", "per_channel": True}, "2201", ["::VDEQF16;", "wordsInL1"]),
        ({"Src": "f32", "Dst": "u8", "relu": True}, "3002", ["::QF322B8_PRE;", "reluEn = true;"]),
        ({"Src": "f32", "Dst": "bf16"}, "3510", ["::QF322BF16_PRE;", "dstStride = t.dim_cols;"]),
        ({"Src": "f32", "Dst": "bf16"}, "2201", ["2201 has no Fixpipe that scales f32 to bf16"]),
    ],
)
def test_a_skeleton_has_its_fixpipe_parameters(tmp_path, settings, arch, expected):
    opdsl.emit_spec("tinsert", tmp_path, settings=settings, arch=arch, tier="skeleton")
    kernel = text_of(tmp_path, "op_kernel/variant_*")
    assert [part for part in expected if part not in kernel] == []


def test_any_skeleton_gets_them_for_each_fixpipe(emitted):
    project = emitted(
        """op twice { dim N = 16; input x: i32[4, N]; input q: u64[]
      wide = fixpipe(x, q, f16); narrow = fixpipe(x, q, i8, relu = true)
      output y: f16[4, N] = take_along(wide + cast(narrow, f16), argsort(x), -1) }""",
        tier="skeleton",
    )
    kernel = text_of(project.folder, "op_kernel/variant_*")
    assert " wideFixpipe(" in kernel
    assert " narrowFixpipe(" in kernel


@pytest.mark.parametrize(
    "name, settings",
    [
        ("softmax", {"T": "f16", "layout": "NZ"}),
        ("matmul", {"has_bias": True, "trans_b": True}),
    ],
)
def test_the_kernel_reads_as_in_its_snapshot(tmp_path, reviewed, name, settings):
    opdsl.emit_spec(name, tmp_path, settings=settings)
    kernel = text_of(tmp_path, "op_kernel/variant_*")
    assert kernel == reviewed(f"{name}.h", kernel)
