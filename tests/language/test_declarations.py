"""Inputs, outputs and side files."""

import pytest


def test_files_have_default_names(case):
    spec = """input x: u8[]; extra tiling: u8[] = 1
      output a: u8[] = x; output b: u8[] = x; output c: u8[] = x file "./out/c.bin" """
    assert [(port.file, port.actual) for port in case(spec).program.ports] == [
        ("input/input_x.bin", None),
        ("input/tiling.bin", None),
        ("output/golden.bin", "output/output.bin"),
        ("output/golden_b.bin", "output/output_b.bin"),
        ("out/c.bin", "out/output_c.bin"),
    ]


def test_the_clauses_of_an_output(case):
    spec = """param T: f16 | f32; input x: T[2]
      output y: x.dtype[2] tolerance(atol = 1) actual "got.bin" updates x file "{T}.bin" = -x"""
    y = case(spec).program.ports[1]
    assert (y.file, y.actual, y.updates) == ("f16.bin", "got.bin", "x")
    assert y.tolerance == {"rtol": 0, "atol": 1}


def test_params_select_tensors_and_code(run):
    spec = """param has_bias = false
      input x: i8[2] = [1, 2]
      total = x
      if has_bias {
        input bias: i8[2] = 10
        total = total + bias
      }
      output y: (i16 if has_bias else i8)[2] = cast(total, i16) if has_bias else total"""
    assert {name: value.tolist() for name, value in run(spec).items()} == {"x": [1, 2], "y": [1, 2]}
    assert run(spec, has_bias=True)["y"].tolist() == [11, 12]


def test_values_build_on_those_before_them(run):
    found = run(
        """input a: i8[2] = [1, 2]; input b: i8[2] = a * 3
        output c: i8[2]; output d: i8[2]
        c, spare = a + b, 1
        d = c + spare"""
    )
    assert [found[name].tolist() for name in "bcd"] == [[3, 6], [4, 8], [5, 9]]


def test_a_side_file_is_computed_from_dims_and_attrs(run):
    spec = """dim M = 5; attr scale: f32 = 1; output y: u8[] = 0
      extra tiling: u32[3] = [M, ceil(M / 2), bitcast(scale, u32)]"""
    assert run(spec)["tiling"].tolist() == [5, 3, 0x3F800000]


@pytest.mark.parametrize(
    ("member", "wanted"), [("ndim", 2), ("size", 15), ("shape[-1]", 5), ("dtype.bits", 16)]
)
def test_the_members_of_a_tensor(run, member, wanted):
    assert run(f"dim M = 3; input x: f16[M, 5]; output y: i8[] = x.{member}")["y"] == wanted


@pytest.mark.parametrize(
    ("sizes", "wanted"),
    [
        ("x.shape", (3, 5)),
        ("2, x.shape[:-1], 1", (2, 3, 1)),
        ("x.shape[:0]", ()),
        ("{1: [20], 2: [M, 4]}[2]", (3, 4)),
    ],
)
def test_a_list_among_the_sizes_stands_for_its_items(run, sizes, wanted):
    assert run(f"dim M = 3; input x: f16[M, 5]; output y: i8[{sizes}] = 0")["y"].shape == wanted


def test_a_scalar_made_of_settings_fills_the_shape(run):
    found = run(
        """attr scale: f32 = 2
        extra words: u64[2] = quant_word(scale)
        output y: f32[3] = scale * 3"""
    )
    assert found["words"].tolist() == [1 << 46 | 0x40000000] * 2
    assert found["y"].tolist() == [6, 6, 6]
