"""A skeleton that the first release emitted, and that its user has filled in."""

import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parent / "skeleton_1"
KERNEL = Path("out/kernel/op_kernel/variant_default.h")
SCRATCH = KERNEL.with_name("opdsl_scratch.h")
TIERS = {"": "fused", "--tier skeleton": "skeleton"}


@pytest.fixture(autouse=True)
def stored(workdir):
    shutil.copy(STORED / "centre.op", workdir)
    shutil.copytree(STORED / "kernel", "out/kernel")


def test_it_still_runs_as_it_is(cli, snapshot):
    before = snapshot("out/kernel")
    for flags in ("", "-D M=3000"):
        assert "1 of 1 passed" in cli(f"run centre.op -o out {flags}").stdout
    assert snapshot("out/kernel") == before


@pytest.mark.parametrize(("flags", "tier"), TIERS.items())
def test_no_emit_loses_its_code(flags, tier, cli, refused):
    mine = KERNEL.read_bytes(), SCRATCH.read_bytes()
    assert f"{KERNEL} has been edited" in refused(f"emit centre.op -o out/kernel {flags}")
    assert f"as {tier}" in cli(f"emit centre.op -o out/kernel {flags} --force").stdout
    assert (Path(f"{KERNEL}.orig").read_bytes(), SCRATCH.read_bytes()) == mine


def test_its_compute_works_in_the_new_skeleton(cli):
    old = KERNEL.read_text()
    mine = old[old.index("AscendC::PipeBarrier") : old.index("yQueue.EnQue")]
    cli("emit centre.op -o out/kernel --tier skeleton --force")
    assert "[trap]" in cli("run centre.op -o out --tier skeleton", status=1).stdout
    KERNEL.write_text(KERNEL.read_text().replace("AscendC::Trap();", mine))
    for flags in ("", "-D M=3000"):
        assert "1 of 1 passed" in cli(f"run centre.op -o out {flags}").stdout
