"""Each pass over the tile IR, as text in and text out.

A line that starts with `-` is only in what goes in, and one with `+` only in what comes out.
"""

import functools
import textwrap

import pytest
from tile_text import parse_routine

from opdsl.kernel.tile.allocation import allocated
from opdsl.kernel.tile.pipelining import pipelined
from opdsl.kernel.tile.printer import print_routine
from opdsl.kernel.tile.pruning import pruned
from opdsl.kernel.tile.synchronising import synchronised


def check(rewrite, difference):
    lines = textwrap.dedent(difference.replace("\n      ", "\n    | ")).strip().splitlines()
    before, after = ("\n".join(x[2:] for x in lines if x[0] != other) for other in "+-")
    assert print_routine(rewrite(parse_routine(before))) == after


def each(**differences):
    return pytest.mark.parametrize("difference", differences.values(), ids=differences)


@each(
    a_chain_that_nothing_reads="""
      buffer %a: f32[64]
    - let $half: i64 = N // 2
    - let $quarter: i64 = $half // 2
      let $count: i64 = minimum(N, 64)
      %a = fill(0:f32, count = $count)
    """,
    a_variable_that_an_inner_one_hides="""
      buffer %a: f32[64]
    - let $cols: i64 = N
      let $turns: i64 = 2 * N
      for $i from 0 to $turns {
        let $cols: i64 = $i + 1
        %a = fill(0:f32, count = $cols)
      }
    """,
    a_variable_that_is_set_later="""
      let $held: i64 = -1
      for $i from 0 to N {
        if $held:i64 != $i {
          set $held = $i
        }
      }
    """,
)
def test_pruning(difference):
    check(pruned, difference)


@each(
    loads_rise_and_stores_sink="""
    - buffer %x: f32[64]
    - buffer %y: f32[64]
    - buffer %z: f32[64]
    + buffer %x: f32[64] doubled
    + buffer %y: f32[64] doubled
    + buffer %z: f32[64] doubled
      buffer %t: f32[64]
      for $job from 0 to N tiled {
        let $col: i64 = 64 * $job
    +   flip %x
        %x = load(@x:f32[$col], length = 64)
    +   flip %y
    +   %y = load(@y:f32[$col], length = 64)
    +   flip %z
        %z = exp(%x, count = 64)
    -   @z:f32[$col] = store(%z, length = 64)
    -   %y = load(@y:f32[$col], length = 64)
        %t = add(%t, %y, count = 64)
    +   @z:f32[$col] = store(%z, length = 64)
      }
    """,
    a_load_stays_below_the_index_that_it_needs="""
    - buffer %row: f32[64]
    + buffer %row: f32[64] doubled
      buffer %ids: i32[64]
      for $job from 0 to N tiled {
        %ids = add(%ids, 1:i32, count = 64)
        let $index: i64 = i64.cast(%ids)
    +   flip %row
        %row = load(@table:f32[64 * $index], length = 64)
      }
    """,
    no_copy_crosses_a_meeting="""
      buffer %own: f32[8] single
      buffer %all: f32[64] single
      for $job from 0 to N tiled {
        @a:f32[8 * $core] = store(%own, length = 8)
        meet
        %all = load(@b:f32[0], length = 64)
      }
    """,
    what_outlives_a_turn_is_not_doubled="""
      buffer %total: f32[64]
      %total = fill(0:f32, count = 64)
      for $job from 0 to N tiled {
        %total = add(%total, 1:f32, count = 64)
        @y:f32[64 * $job] = store(%total, length = 64)
      }
    """,
    what_only_one_core_stores_is_doubled_too="""
    - buffer %top: f32[64]
    + buffer %top: f32[64] doubled
      for $job from 0 to N tiled {
    +   flip %top
        %top = fill(0:f32, count = 64)
        if $core == 0 {
          @y:f32[64 * $job] = store(%top, length = 64)
        }
      }
    """,
    a_loop_of_copies_makes_one_tile="""
    - buffer %x: f32[512]
    + buffer %x: f32[512] doubled
      for $job from 0 to N tiled {
    +   flip %x
        for $i from 0 to 8 {
          %x[64 * $i] = load(@x:f32[$i * K + $job], length = 64)
        }
      }
    """,
    nothing_is_doubled_outside_a_loop="""
      buffer %x: f32[64]
      buffer %t: f32[64]
    + %x = load(@x:f32[0], length = 64)
      %t = fill(0:f32, count = 64)
    - %x = load(@x:f32[0], length = 64)
    """,
)
def test_pipelining(difference):
    check(pipelined, difference)


@each(
    a_chain_works_in_place="""
      buffer %a: f32[N]
    - buffer %b: f32[N]
    - buffer %c: f32[N]
      %a = fill(1:f32, count = N)
    - %b = exp(%a, count = N)
    - %c = move(%b, count = N)
    - @y:f32[0] = store(%c, length = N)
    + %a = exp(%a, count = N)
    + @y:f32[0] = store(%a, length = N)
    """,
    a_narrower_result_cannot_replace_its_operand="""
      buffer %a: f32[N]
      buffer %b: f16[N]
    - buffer %c: f16[N]
      %a = fill(1:f32, count = N)
      %b = cast_rint(%a, count = N)
    - %c = abs(%b, count = N)
    + %b = abs(%b, count = N)
    """,
    a_buffer_that_is_free_takes_a_narrower_dtype="""
      buffer %a: f32[N]
    - buffer %b: f16[N]
      buffer %c: f16[M]
      %a = fill(1:f32, count = N)
    - %b = fill(1:f16, count = N)
    + %a:f16 = fill(1:f16, count = N)
      %c = fill(1:f16, count = M)
    """,
    what_a_loop_reads_lasts_for_every_turn="""
      buffer %scale: f32[N]
      buffer %a: f32[N]
    - buffer %b: f32[N]
    - buffer %after: f32[N]
      %scale = fill(2:f32, count = N)
      for $i from 0 to M {
        %a = exp(%scale, count = N)
    -   %b = sqrt(%a, count = N)
    +   %a = sqrt(%a, count = N)
      }
      meet
    - %after = fill(0:f32, count = N)
    + %scale = fill(0:f32, count = N)
    """,
    what_is_held_lasts_from_turn_to_turn="""
      buffer %a: f32[N]
      buffer %carry: f32[N] held
      for $i from 0 to M {
        %a = fill(0:f32, count = N)
        if $i == 0 {
          %carry = fill(1:f32, count = N)
        }
        @y:f32[$i * N] = store(%carry, length = N)
      }
    """,
    a_broadcast_operand_is_not_overwritten="""
      buffer %row: f32[N]
      buffer %tile: f32[N]
    - buffer %sum: f32[N]
      %row = fill(1:f32, count = 8)
      %tile = fill(1:f32, count = N)
    - %sum = rowwise.add(%row, %tile, spreads = (columns, tile), rows = N // 8, pitch = 8)
    + %tile = rowwise.add(%row, %tile, spreads = (columns, tile), rows = N // 8, pitch = 8)
    """,
)
def test_allocation(difference):
    check(allocated, difference)


@each(
    each_pipe_waits_for_what_it_reads="""
      buffer %x: f32[64]
      buffer %y: f32[64]
      %x = load(@x:f32[0], length = 64)
    + sync MTE2 -> V
      %y = exp(%x, count = 64)
    + sync V -> MTE3
      @y:f32[0] = store(%y, length = 64)
    """,
    two_reads_do_not_race="""
      buffer %x: f32[64]
      buffer %y: f32[64]
      @a:f32[0] = store(%x, length = 64)
      %y = exp(%x, count = 64)
      let $first: f32 = %x
    """,
    a_wait_is_passed_on="""
      buffer %x: f32[64]
      buffer %y: f32[64]
      %x = load(@x:f32[0], length = 64)
    + sync MTE2 -> V
      %y = exp(%x, count = 64)
    + sync V -> MTE3
      @y:f32[0] = store(%y, length = 64)
      @z:f32[0] = store(%x, length = 64)
    """,
    a_turn_waits_for_the_last="""
      buffer %x: f32[64]
      for $i from 0 to N {
    +   sync MTE3 -> MTE2
        %x = load(@x:f32[64 * $i], length = 64)
    +   sync MTE2 -> MTE3
        @y:f32[64 * $i] = store(%x, length = 64)
      }
    """,
    a_loop_waits_once_for_what_came_before="""
      buffer %x: i32[64]
      buffer %y: i32[64]
      %x = load(@x:i32[0], length = 64)
    + sync MTE2 -> S
      for $j from 0 to 64 {
        set %y[$j] = i32.mod(%x[$j], 3:i32)
      }
    """,
    a_wait_in_a_branch_may_not_have_happened="""
      buffer %x: f32[64]
      %x = load(@x:f32[0], length = 64)
      if N > 0 {
    +   sync MTE2 -> MTE3
        @y:f32[0] = store(%x, length = 64)
      }
    + sync MTE2 -> MTE3
      @z:f32[0] = store(%x, length = 64)
    """,
    a_meeting_settles_everything="""
      buffer %x: f32[64]
      %x = fill(0:f32, count = 64)
      meet
      @y:f32[0] = store(%x, length = 64)
    """,
    a_copy_waits_for_the_other_half_only_after_it_has_begun="""
      buffer %x: f32[64] doubled
      buffer %y: f32[64] doubled
      for $job from 0 to N tiled {
        flip %x
        %x = load(@x:f32[64 * $job], length = 64)
        flip %y
    +   sync V -> MTE2
    +   sync MTE2 -> V
        %y = exp(%x, count = 64)
    +   sync MTE3 -> V
    +   sync V -> MTE3
        @y:f32[64 * $job] = store(%y, length = 64)
      }
    """,
)
def test_synchronising(difference):
    check(functools.partial(synchronised, orders_vectors=True), difference)


def test_vector_instructions_wait_only_for_those_that_they_depend_on():
    difference = """
      buffer %a: f32[64]
      buffer %b: f32[64]
      %a = fill(1:f32, count = 64)
      %b = fill(2:f32, count = 64)
    + sync V -> V
      %a = add(%a, %b, count = 64)
    + sync V -> V
      %b = fill(3:f32, count = 64)
    """
    check(functools.partial(synchronised, orders_vectors=False), difference)
