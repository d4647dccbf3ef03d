"""Runs a spec's kernel in the tile IR's interpreter, on tilings drawn at random."""

import random
from dataclasses import replace

import numpy as np

import opdsl
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.ir.program import Role
from opdsl.kernel.kernel import may_update
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target
from opdsl.kernel.tile.interpreter.running import Tiling, run
from opdsl.kernel.tile.statements import Meet, statements_in
from opdsl.kernel.tile.verifier import verify

MOST_TILES = 5  # on one axis
MOST_BYTES = 1 << 24  # of a routine's buffers


class NoTiling(Exception):
    """The host would refuse these sizes."""


def tilings_for(kernel, arch, dims, seed):
    """Seeds in a row take turns among a stage's routines."""
    rng, dims = random.Random(seed), kernel.with_derived(dims)
    meets = any(isinstance(each, Meet) for each in statements_in(kernel.body))
    cores = 1 if meets and not arch.meets else rng.randint(1, 4)
    try:
        return [_tiling(stage, cores, dims, rng, seed) for stage in kernel.stages]
    except NoTiling:  # as the host does, for stores of under a block
        return [_tiling(stage, 1, dims, rng, seed) for stage in kernel.stages]


def _tiling(stage, cores, dims, rng, turn):
    """Any that the host could choose, though on a chip with a buffer of another size."""
    if stage.ways:
        return _blocks(stage, cores, dims, rng, turn)
    if stage.delegated:
        return Tiling({})
    if stage.replaces:
        turn, is_staged = divmod(turn, 2)
        if is_staged:
            return Tiling({}, routine=-1)
    for attempt in range(50 * max(4, len(stage.routines))):
        routine = stage.routines[choice := (turn + attempt // 50) % len(stage.routines)]
        sizes = {size.name: _tile_size(size, dims, rng) for size in routine.sizes}
        parts = rng.randint(1, cores) if routine.exchanged.terms else 1
        tiling = Tiling(sizes, cores // parts, parts, rng.randint(1, 2), choice)
        known = {**dims, **tiling.variables}
        is_possible = all(size.evaluate(known) >= 0 for size in routine.naturals)
        if is_possible and routine.byte_count.evaluate(known) <= MOST_BYTES:
            return replace(tiling, teams=max(1, min(tiling.teams, routine.jobs.evaluate(known))))
    if stage.replaces:
        return Tiling({}, routine=-1)
    raise NoTiling(stage.writes[0].name)


def _blocks(stage, cores, dims, rng, turn):
    """For the cube cores. All the routines of a way get the same."""
    for attempt in range(200):
        way = stage.ways[choice := (turn + attempt // 50) % len(stage.ways)]
        sizes = {}
        for alike in zip(*(routine.sizes for routine in way), strict=True):
            size = max(alike, key=lambda x: x.granule)
            sizes[size.name] = _tile_size(
                replace(size, most=max(size.granule, size.most)), dims, rng
            )
        sizes["$chunk"] = sizes["$step"] * rng.randint(1, 3)
        parts = rng.randint(1, cores) if all(routine.rounds for routine in way) else 1
        sizes["$keepsA"], sizes["$keepsB"] = rng.choice([(0, 0), (0, 1), (1, 0)])
        tiling = Tiling(sizes, cores // parts, parts, rng.randint(1, 2), choice)
        known = {**dims, **tiling.variables, "$cores": tiling.teams * parts}
        if all(size.evaluate(known) >= 0 for routine in way for size in routine.naturals):
            return tiling
    raise NoTiling(stage.writes[0].name)


def _tile_size(size, dims, rng):
    granules = max(1, -(-size.extent.evaluate(dims) // size.granule))
    wanted = rng.choice([granules, rng.randint(-(-granules // MOST_TILES), granules)])
    return min(wanted, size.most // size.granule) * size.granule


def verdicts(spec, folder, *, arch="2201", tier="library", settings=None, cases=(), seeds=range(3)):
    """For each selected case and seed, `verify`'s verdict and the tilings that it is of."""
    target = Target.named(arch, "direct", 9, tier)
    written = opdsl.eval_spec(spec, folder, settings=settings, cases=cases, jobs=1)
    compilations = {}
    for (_, case), files in zip(select([Spec(spec)], settings or {}, cases), written, strict=True):
        program = case.program
        levels = compilations[program] = compilations.get(program) or compiled(program, target)
        kernel, results = levels.tiles, program.ports_of(Role.OUTPUT)
        in_place = {x.name: x.updates for x in results if may_update(x, levels, target.arch)}
        ports = program.ports_of(Role.INPUT)
        inputs = {x.name: np.fromfile(files.folder / x.file, np.uint8) for x in ports}
        verify(kernel, target.arch)  # outside pytest, nothing else has
        for seed in seeds:
            tilings = tilings_for(kernel, target.arch, case.bindings.dims, seed)
            outputs = run(kernel, target.arch, case.bindings, inputs, tilings, in_place)
            for port in results:
                path = files.folder / "actual" / port.file
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(bytes(outputs.get(port.name, b"")))
            yield opdsl.verify_results(files.folder, files.folder / "actual"), tilings
