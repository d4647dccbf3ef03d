from textwrap import dedent

from opdsl.ir.printer import print_program


def test_a_program_shows_its_types_layouts_and_requirements(case):
    spec = """
      dim M = 2, K = 16
      param T: f16 | f32
      attr eps: f32 = 0.5
      input x: T[M, K] as transposed
      output y: f32[M, 1] file "y.bin"
      extra e: u64[2] = [M, 7]
      require K % 8 == 0, "whole blocks"
      total = sum(x * x, 1, keepdims = true, acc = f32)
      total = sqrt(total + eps)
      y = total / 2"""
    assert print_program(case(spec).program) == dedent("""\
        op t (T = f16) {
          dim M, K
          attr eps: f32
          require (K % 8 == 0)
          input x: f16[M, K] as transposed, stored f16[K, M] file "input/input_x.bin"
          %1: f16[M, K] = x * x
          total: f32[M, 1] = reduce(%1, combine = sum, axes = [1], acc = f32)
          %2: f32[M, 1] = total + eps
          %total3: f32[M, 1] = sqrt(%2)
          y: f32[M, 1] = %total3 / f32(2)
          e: u64[2] = constant(values = [M, 7])
          output y: f32[M, 1] file "y.bin" = y
          extra e: u64[2] file "input/e.bin" = e
        }""")


def body(checked, expanded=False):
    lines = map(str.strip, print_program(checked.program, expanded).splitlines()[1:-1])
    return [line for line in lines if not line.startswith(("dim", "require", "input", "output"))]


def test_library_calls_stay_whole_until_they_are_expanded(case):
    checked = case("fn f(x) = -x\nop t { input x: f32[2]; output y: f32[2] = relu(f(x)) }")
    negated = "%1: f32[2] = negative(x)"
    assert body(checked) == [negated, "y: f32[2] = std.relu(x = %1)"]
    assert body(checked, expanded=True) == [negated, "%2: f32[2] = maximum(%1, f32(0))"]


def test_a_call_with_several_results_names_the_one_it_is(case):
    checked = case("input x: f32[2]; output y: f32[1] = softmax_flash(x)[2]")
    assert body(checked) == ["y: f32[1] = std.softmax_flash(x = x, acc = none)[2]"]


def test_a_real_number_is_an_operand_of_a_call(case):
    checked = case("dim K = 2; input x: f32[K]; output y: f32[K] = clip(x, 0, sqrt(K))")
    assert body(checked) == [
        "%1: f64[] = sqrt(f64(K))",
        "y: f32[K] = std.clip(x = x, low = 0, high = %1)",
    ]
