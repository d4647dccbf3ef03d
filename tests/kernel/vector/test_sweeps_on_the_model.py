"""What only the C++ and the host's own tiling show of scans, sorts and gathers."""

import opdsl


def run(body, folder, functions="", **chip):
    report = opdsl.run_spec(opdsl.SpecText(f"op made {{ {body} }}\n{functions}"), folder, **chip)
    assert report, report


def test_a_scan_compares_the_last_row_of_a_full_buffer(tmp_path):
    body = """dim M = 32, K = 8; input x: f32[M, K]
      output y: f32[M, K] = scan(last_positive, x, 0)"""
    run(body, tmp_path, "fn last_positive(a, b) = where(b > 0, b, a)", cores=1)


def test_running_sums_go_to_a_buffer_that_a_sort_has_used(tmp_path):
    body = """dim M = 2, K = 50; input x: f32[M, K]
      output y: f32[M, K] = cumsum(softmax(sort(x, descending = true)), -1)"""
    run(body, tmp_path, cores=2)


def test_nothing_can_be_gathered_from_nothing(tmp_path):
    body = """dim N = 0, K = 5; input x: f32[N, K]; input at: i32[N] ~ constant(0)
      output y: f32[K] = sum(x[at], 0) + cast(arange(K), f32)"""
    run(body, tmp_path, cores=2)
