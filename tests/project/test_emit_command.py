"""`opdsl emit` as a user runs it: targets, bad flags, and a second run over edited files."""

from pathlib import Path

import pytest

SPEC = """op twice { dim N = 8; param T: f32 | f16
  input x: T[N]; output y: T[N] = x * 2
  cases "{T}_{N}" { T = f32 | f16; N = 8 | 100 } }"""
KERNEL = Path("out/op_kernel/variant_f32.h")


@pytest.fixture
def emitted(cli):
    Path("twice.op").write_text(SPEC)
    return cli("emit twice.op -o out --tier skeleton")


def edit(path):
    path.write_text(text := path.read_text() + "// mine\n")
    return text


def test_params_make_variants_and_dims_do_not(emitted):
    assert "twice: 2 variants as skeleton" in emitted.stdout
    names = sorted(path.name for path in Path("out/op_kernel").glob("variant_*"))
    assert names == ["variant_f16.h", "variant_f32.h"]


def test_the_skeleton_marks_each_missing_step(emitted):
    assert "//   y: f32[N] = x * f32(2)\n" in KERNEL.read_text()


def test_a_second_run_changes_nothing(emitted, cli, snapshot):
    before = snapshot("out")
    assert "wrote 0 files" in cli("emit twice.op -o out --tier skeleton").stdout
    assert snapshot("out") == before


def test_an_edit_is_kept_while_other_files_change(emitted, cli):
    mine = edit(KERNEL)
    assert (
        "kept op_kernel/variant_f32.h"
        in cli("emit twice.op -o out --tier skeleton --arch 2002").stdout
    )
    assert "dav-2002" in Path("out/CMakeLists.txt").read_text()
    assert KERNEL.read_text() == mine


def test_an_edit_in_the_way_stops_the_run_until_force_sets_it_aside(emitted, cli, refused):
    mine = edit(KERNEL)
    assert f"{KERNEL} has been edited" in refused("emit twice.op -o out")
    assert "as op_kernel/variant_f32.h.orig" in cli("emit twice.op -o out --force").stdout
    assert "mine" not in KERNEL.read_text()
    later = edit(KERNEL)
    cli("emit twice.op -o out --tier skeleton --force")
    assert [Path(f"{KERNEL}{end}").read_text() for end in (".orig", ".2.orig")] == [mine, later]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_filled_skeleton_follows_a_change_to_the_steps_alone(line_end, emitted, cli):
    def filled(path):
        text = path.read_bytes().replace(b"AscendC::Trap();", b"Mine();  // \xb5\xc4")
        return text.replace(b"TODO: compute", b"Computes").replace(b"\n", line_end)

    KERNEL.write_bytes(filled(KERNEL))
    for body in ("x * 3 + 1", "x * 4"):
        Path("twice.op").write_text(SPEC.replace("x * 2", body))
        assert "check your code" in cli("emit twice.op -o out --tier skeleton").stdout
        cli("emit twice.op -o fresh --tier skeleton")
        assert KERNEL.read_bytes() == filled(Path("fresh", *KERNEL.parts[1:]))
    assert "check your code" not in cli("emit twice.op -o out --tier skeleton").stdout


def test_an_edit_among_the_steps_is_not_replaced(emitted, refused):
    KERNEL.write_text(KERNEL.read_text().replace("x * f32(2)", "x * f32(2), as x + x"))
    Path("twice.op").write_text(SPEC.replace("x * 2", "x * 3"))
    assert "has been edited" in refused("emit twice.op -o out --tier skeleton")


def test_a_requirement_that_the_host_does_not_test_is_named(cli):
    Path("t.op").write_text(
        'op t { attr a: f32 = 1; require digamma(a) < 0, "a is big"; output y: f32[8] = a }'
    )
    assert 'the host does not test "a is big"' in cli("emit t.op -o out").stdout


def test_loops_that_dims_cannot_name_are_named_after_their_axes(cli):
    Path("t.op").write_text("""op t { dim H = 8; input x: f32[1, 1, H, 9]
      output y: f32[1, 1, H // 2, 3] = avg_pool2d(x, [2, 3], [2, 3]) }""")
    cli("emit t.op -o out --tier skeleton")
    kernel = Path("out/op_kernel/variant_default.h").read_text()
    assert "yLocal is y[along_y_axis0, along_y_axis1]" in kernel
    assert "xLocal is x[along_H, along_x_axis1]" in kernel


def test_force_spares_the_edits_that_are_not_in_conflict(emitted, cli):
    mine, scratch = edit(KERNEL), edit(Path("out/op_kernel/opdsl_scratch.h"))
    edit(Path("out/CMakeLists.txt"))
    cli("emit twice.op -o out --tier skeleton --arch 3510 --force")
    assert "mine" not in Path("out/CMakeLists.txt").read_text()
    assert (KERNEL.read_text(), Path("out/op_kernel/opdsl_scratch.h").read_text()) == (
        mine,
        scratch,
    )


def test_a_new_layout_is_a_conflict_for_an_edited_kernel(emitted, refused):
    edit(KERNEL)
    Path("twice.op").write_text(SPEC.replace("x: T[N]", "x: T[N] as spaced(2)"))
    assert "has been edited" in refused("emit twice.op -o out --tier skeleton")


def test_a_variant_that_the_chip_cannot_run_is_named(cli):
    said = cli("emit adjust_softmax_res -o out --arch 2002 --tier skeleton").stdout
    assert "the host will refuse it: 2002 copies whole blocks" in said


def test_a_costly_step_is_named(cli):
    Path("t.op").write_text(
        "op t { dim N = 8; input x: f32[N]; output y: f32[N] = cast(argsort(x), f32) }"
    )
    assert "each job reads whole axes for `argsort`" in cli("emit t.op -o out --arch 2002").stdout


@pytest.mark.parametrize("step", ["x[at]", "take(x, at)", "take_along(x, at, 0)"])
def test_a_gather_is_named_as_it_was_written(step, cli):
    spec = f"op t {{ input x: f32[8]; input at: i32[8]; output y: f32[8] = 2 * {step} }}"
    Path("t.op").write_text(spec)
    said = cli("emit t.op -o out --tier skeleton").stdout
    assert f"each job reads whole axes for `{step}`" in said


def test_a_dropped_variant_goes_only_if_it_is_unedited(emitted, cli):
    mine = edit(KERNEL)
    Path("twice.op").write_text(SPEC.replace("f32 | f16", "i32 | i8"))
    cli("emit twice.op -o out --tier skeleton --force")
    assert not Path("out/op_kernel/variant_f16.h").exists()
    Path("twice.op").write_text(SPEC)
    cli("emit twice.op -o out --tier skeleton")
    assert KERNEL.read_text() == mine


def test_line_ends_and_a_bom_are_no_edit(emitted, cli):
    for path in (KERNEL, Path("out/.opdsl-emit.json")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    Path("twice.op").write_text(SPEC.replace("x * 2", "x * 3"))
    cli("emit twice.op -o out --tier skeleton")
    assert "f32(3)" in KERNEL.read_text()


def test_a_strangers_file_is_not_overwritten(refused):
    Path("out").mkdir()
    Path("out/CMakeLists.txt").write_text("project(mine)")
    assert "CMakeLists.txt is in the way" in refused("emit matmul -o out")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--arch 2200", "choose from 2201, 2002"),
        ("--style registred", "did you mean `registered`?"),
        ("--cann 7", "CANN 8 and 9"),
        ("--cann 8 --arch Ascend950PR", "CANN 8 has no compiler for 3510"),
        ("-D Out=i8", "-D Out=i8"),
        ("--case nothing", "matches no case"),
    ],
)
def test_a_bad_flag_writes_nothing(flags, message, refused):
    assert message in refused(f"emit matmul -o out {flags}")


@pytest.mark.parametrize(
    ("name", "family", "kib"),
    [
        ("2201", "ascend910b", 184),
        ("Ascend910B3", "ascend910b", 184),
        ("ascend910_9391", "ascend910_93", 184),
        ("Ascend310P3", "ascend310p", 248),
        ("dav-3002", "ascend310b", 184),
        ("Ascend950PR_9599", "ascend950", 248),
        ("KirinX90", "kirinx90", 118),
        ("3113", "kirin9030", 118),
        ("MC32DM11A", "mc32dm11a", 248),
    ],
)
def test_an_architecture_by_number_or_soc(name, family, kib, cli):
    cli(f"emit cumsum -o out --style registered --arch {name}")
    assert f'AddConfig("{family}")' in Path("out/op_host/cumsum_custom.cpp").read_text()
    assert f"kUbBudget = {kib} * 1024" in Path("out/op_host/cumsum_custom_plan.h").read_text()


def test_cann_8_has_no_asc_files(cli):
    cli("emit cumsum -o out --cann 8")
    assert "STATIC op_kernel/cumsum_custom.cpp)" in Path("out/CMakeLists.txt").read_text()
    assert "ACLRT_LAUNCH_KERNEL(cumsum_custom_variant_" in Path("out/launch.cpp").read_text()
    assert not list(Path("out").rglob("*.asc"))


def test_cann_8_launches_one_kind_of_core(cli, refused):
    Path("both.op").write_text(
        """op both {
          param cube = true
          input a: f16[32, 32]
          output y: f32[32, 32]
          if cube { y = matmul(a, a, acc = f32) } else { y = cast(a, f32) }
          cases "{cube}" { cube = true | false }
        }"""
    )
    assert "cube and vector variants" in refused("emit both.op -o out --cann 8")
    cli("emit both.op -o out --cann 8 -D cube=false")
