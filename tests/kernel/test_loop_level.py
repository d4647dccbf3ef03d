"""From a spec to its loops, its schedules and the order of its stages, each as text."""

import textwrap

import pytest

import opdsl

FRAME = """
op example {{
  dim M = 32, K = 48, N = 16
  input a: f32[M, K]
  input b: f32[K, N]
  input c: f32[M, K, N]
  input ids: i32[N]
  {}
}}
"""


def shown(statements, level):
    """`y = ...` stands for an output."""
    for name in "yz":
        statements = statements.replace(f"{name} = ", f"output {name}: f32[...] = ")
    spec = opdsl.SpecText(FRAME.format(statements))
    return opdsl.describe_kernel(spec, level, tier="fused").splitlines()[1:]


def each(**examples):
    """Each has a line of a spec, and then the text to expect."""
    texts = (textwrap.dedent(text).strip().splitlines() for text in examples.values())
    rows = [(statements, expected) for statements, *expected in texts]
    return pytest.mark.parametrize(("statements", "expected"), rows, ids=examples)


@each(
    a_reduction_stays_beside_its_use="""
    y = a - max(a, -1, true)
    stage 0 for #M < M {
      %1: f32 = reduce maximum of a[#K + #M * K] over #K < K
      %2: f32 = a[#K + #M * K] - %1
      store y[#K + #M * K] = %2 for #K < K
    }
    """,
    outputs_that_share_work_share_a_stage="""
    e = exp(a); y = e + 1; z = e * e
    stage 0 for #i1 < K * M {
      e: f32 = exp(a[#i1])
      %1: f32 = e + 1
      %2: f32 = e * e
      store y[#i1] = %1
      store z[#i1] = %2
    }
    """,
    outputs_that_share_nothing_do_not="""
    y = -a; z = b
    stage 0 for #i1 < K * M {
      %1: f32 = negative(a[#i1])
      store y[#i1] = %1
    }
    stage 1 for #i2 < K * N {
      store z[#i2] = b[#i2]
    }
    """,
    a_move_is_only_an_address="""
    y = transposed(a)[1:]
    stage 0 for #i1 < K - 1, #M < M {
      store y[#M + #i1 * M] = a[#M * K + #i1 + 1]
    }
    """,
    a_join_is_a_store_for_each_part="""
    y = concat([a, -a], 1)
    stage 0 for #M < M, #K < K {
      %1: f32 = negative(a[#K + #M * K])
      store y[#K + 2 * #M * K] = a[#K + #M * K]
      store y[#K + 2 * #M * K + K] = %1
    }
    """,
)
def test_fusion(statements, expected):
    assert shown(statements, "loops") == expected


@each(
    a_reduction_across_the_jobs_comes_first="""
    top = max(a, 0, true); y = a - top - max(a, 1, true)
    workspace top: f32[1, K]
    stage 0 for #K < K {
      %1: f32 = reduce maximum of a[#K + #M * K] over #M < M
      store top[#K] = %1
    }
    stage 1 for #M < M {
      %1: f32 = a[#K + #M * K] - top[#K]
      %2: f32 = reduce maximum of a[#K + #M * K] over #K < K
      %3: f32 = %1 - %2
      store y[#K + #M * K] = %3 for #K < K
    }
    """,
    a_scan_that_is_read_backwards_is_kept="""
    sums = cumsum(a, 1); y = flip(sums, 1)
    workspace sums: f32[M, K]
    stage 0 for #M < M {
      %1: f32 = scan (arg0 + arg1) of a[#K + #M * K] along #K, exact
      store sums[#K + #M * K] = %1 for #K < K
    }
    stage 1 for #K < K, #M < M {
      store y[#K + #M * K] = sums[#M * K + K - #K - 1]
    }
    """,
    a_carried_value_has_two_places="""
    x = a; repeat N { x = x[::-1] * a }; y = x
    workspace x: f32[2, M, K]
    stage 0 for #i1 < K * M {
      store x[#i1] = a[#i1]
    }
    repeat $turn < N {
      stage 1 for #M < M, #K < K {
        %1: f32 = x[#K + ($turn % 2) * K * M + K * M - #M * K - K] * a[#K + #M * K]
        store x[#K + #M * K + (($turn + 1) % 2) * K * M] = %1
      }
    }
    stage 2 for #i1 < K * M {
      store y[#i1] = x[#i1 + ($turn % 2) * K * M]
    }
    """,
)
def test_staging(statements, expected):
    assert shown(statements, "loops") == expected


@each(
    reduced_axes_become_one="""
    y = sum(c, [1, 2])
    stage 0 for #M < M {
      %1: f32 = reduce + of c[#M * K * N + #i1] over #i1 < K * N
      store y[#M] = %1
    }
    """,
    a_broadcast_keeps_its_own_axis_apart="""
    y = c + b
    stage 0 for #M < M, #i1 < K * N {
      %1: f32 = c[#M * K * N + #i1] + b[#i1]
      store y[#M * K * N + #i1] = %1
    }
    """,
    stores_that_take_turns_become_one="""
    y = interleave([a, -a])
    stage 0 for #i1 < K * M {
      %1: f32 = negative(a[#i1])
      store y[2 * #i1] = a[#i1], %1
    }
    """,
    a_short_repetition_is_no_loop="""
    y = repeat(a, 3)
    stage 0 for #i2 < K * M {
      store y[3 * #i2] = a[#i2], a[#i2], a[#i2]
    }
    """,
)
def test_folding(statements, expected):
    assert shown(statements, "loops") == expected


@each(
    columns_follow_memory_whichever_axis_is_reduced="""
    y = sum(c, 1)
    stage 0 writes y {
      jobs over #M < M, #N < N
      inner loops over #K < K
      tile rows along #K
      tile columns along #N
      cores may share a job
    }
    """,
    an_axis_that_an_operand_ignores_runs_fastest="""
    y = c + b
    stage 0 writes y {
      jobs over #i1 < K * N, #M < M
      tile rows along #M
      tile columns along #i1
    }
    """,
    a_scan_in_a_fixed_order_is_never_shared="""
    y = cumsum(a, 0, order = linebyline)
    stage 0 writes y {
      jobs over #K < K
      inner loops over #M < M
      tile rows along #M
      tile columns along #K
    }
    """,
    a_gather_of_rows_is_a_copy="""
    y = a[ids]
    stage 0 writes y {
      jobs over #N < N, #K < K
      tile rows along #N
      tile columns along #K
    }
    """,
    a_gather_of_elements_has_a_way_out="""
    y = flatten(a)[ids]
    stage 0 writes y {
      jobs over #N < N
      tile columns along #N
    }
    or else {
      jobs over #N < N
      tile columns along #N
      tables may be of any size
    }
    """,
)
def test_schedules(statements, expected):
    assert shown(statements, "schedule") == ["kernel variant_default", *expected]


@each(
    independent_stages_do_not_meet="""
    y = -a; z = -b
    run stage 0
    run stage 1
    """,
    nor_do_those_that_write_parts_of_one_tensor="""
    y = concat([a, transposed(b)])
    run stage 0
    run stage 1
    """,
    a_reader_waits_for_the_writer="""
    y = flip(cumsum(a, 1), 1); z = -b
    run stage 0
    if $coresIn0 + $coresIn1 + $coresIn2 > 3 {  # else one core does all
      meet
    }
    run stage 1
    run stage 2
    """,
    stages_that_exchange_partial_results_take_turns="""
    y = sum(a); z = sum(b)
    run stage 0
    if $coresIn0 + $coresIn1 > 2 {  # else one core does all
      meet
    }
    run stage 1
    """,
    each_turn_waits_for_the_last="""
    x = a; repeat N { x = x[::-1] * a }; y = x
    let $turn: i64 = 0
    run stage 0
    meet
    set $turn = 0
    for $turn_begun from 0 to N {
      meet
      run stage 1
      set $turn = $turn + 1
    }
    meet
    run stage 2
    """,
)
def test_meetings(statements, expected):
    lines = shown(statements, "tiles")
    start = next(at for at, line in enumerate(lines) if line.startswith(("let", "run")))
    assert lines[start:] == expected
