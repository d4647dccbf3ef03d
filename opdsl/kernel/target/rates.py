"""How fast a chip is. docs/timeline.md says where each figure comes from."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Rates:
    """Times are in cycles, and speeds in bytes or elements a cycle."""

    gigahertz: float
    vector_cores: int
    cube_cores: int
    launch: float
    launch_of_a_block: float
    signal: float  # from one core to another

    memory_speed: float  # for all cores together, as is the next
    l2_speed: float
    l2_bytes: int  # as much as it keeps, which is less than its size
    unaligned_unit: int  # a run that starts inside a block costs each such unit that it touches
    bypass_unit: int  # and so does any run that bypasses L2
    miss_latency: float
    hit_latency: float
    store_latency: float
    vector_port: float = 64  # between one core and L2
    cube_port: float = 128
    least_copy: float
    least_run: float
    between_runs: float

    issue: float = 12  # of a call, by the scalar unit
    access: float  # a `GetValue` or `SetValue`
    vector_start: float
    bank_groups: int
    slow_lanes: int  # of Exp, Ln, Sqrt and Div
    gather_lanes: int
    row_reduction: float  # for each repeat

    product_start: float
    f32_fractal: float  # any other takes one cycle
    load_start: float  # of a transfer inside a cube core
    feeds_by_fractals: bool = False  # some loads to L0 take a call for each row of them
    l0a_speed: float = 256
    l0b_speed: float
    l0c_speed: float = 256
    l1_speed: float = 128
    table_speed: float = 32
    matmul_step: float = 200  # the scalar work of the vendor's Matmul, for each `Mmad`

    @property
    def l2_share(self) -> float:
        """The speed of L2 for each cube core."""
        return self.l2_speed // self.cube_cores

    @property
    def reduces_by_blocks(self) -> bool:
        """Whether two `BlockReduce` calls take less than one `WholeReduce`."""
        return self.row_reduction > 2


def _of_2201(gigahertz: float = 1.85) -> Rates:
    return Rates(
        gigahertz=gigahertz,
        vector_cores=48,
        cube_cores=24,
        launch=1300 * gigahertz,
        launch_of_a_block=40 * gigahertz,
        signal=400 * gigahertz,
        memory_speed=1410 / gigahertz,
        l2_speed=5600 / gigahertz,
        l2_bytes=150 << 20,
        unaligned_unit=512,
        bypass_unit=256,
        miss_latency=240 * gigahertz,
        hit_latency=120 * gigahertz,
        store_latency=90 * gigahertz,
        least_copy=21,
        least_run=5.6,
        between_runs=3,
        access=11,
        vector_start=24,
        bank_groups=16,
        slow_lanes=32,
        gather_lanes=5,
        row_reduction=7,
        product_start=10,
        f32_fractal=2,
        load_start=22,
        feeds_by_fractals=True,
        l0b_speed=128,
    )


def _of_3510(gigahertz: float = 1.65) -> Rates:
    return Rates(
        gigahertz=gigahertz,
        vector_cores=64,
        cube_cores=32,
        launch=1300 * gigahertz,
        launch_of_a_block=10 * gigahertz,
        signal=400 * gigahertz,
        memory_speed=1620 / gigahertz,
        l2_speed=4700 / gigahertz,
        l2_bytes=100 << 20,
        unaligned_unit=64,
        bypass_unit=128,
        miss_latency=330 * gigahertz,
        hit_latency=150 * gigahertz,
        store_latency=90 * gigahertz,
        least_copy=39,
        least_run=5.2,
        between_runs=1.5,
        access=10,
        vector_start=34,
        bank_groups=8,
        slow_lanes=16,
        gather_lanes=32,
        row_reduction=1,
        product_start=9,
        f32_fractal=8,
        load_start=39,
        l0b_speed=256,
    )


RATES_OF_2201, RATES_OF_3510 = _of_2201(), _of_3510()
