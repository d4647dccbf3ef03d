"""Whatever its record holds, emit refuses it or keeps every file that is not its own."""

import json

import fuzzing

from opdsl.project import generated_files

OLD = {"CMakeLists.txt": "old", "op_kernel/variant_a.h": "old", "op_host/t_plan.h": "old"}
NEW = {"CMakeLists.txt": "new", "op_kernel/variant_a.h": "old", "op_kernel/variant_b.h": "new"}
MINE = {"out/op_kernel/variant_a.h": "edited", "out/notes.txt": "old", "outside.h": "old"}
NAMES = ["../outside.h", "notes.txt", "op_host", "op_host/", "", ".", "a" * 300 + ".h", "a\0.h"]
NAMES += [
    generated_files.RECORD,
    "op_kernel/../notes.txt",
    "op_host/t_plan.h\n",
    "\ud800.h",
    "main.cpp",
]
VALUES = [None, True, 0, 2, 1.0, "", "0" * 64, [], {}, [{}], {"files": {}}]


def test_a_mutated_record_costs_no_file(fuzz, tmp_path):
    folder = tmp_path / "out"
    generated_files.update(folder, OLD, force=False)
    good = (folder / generated_files.RECORD).read_text()

    def make(rng):
        document = json.loads(good)
        match rng.choice(["bytes", "text", "name", "value"]):
            case "bytes":
                return fuzzing.mutate_bytes(rng, good.encode())
            case "text":
                return fuzzing.mutate_text(rng, good).encode()
            case "name":
                name = rng.choice([*NAMES, str(tmp_path / "outside.h"), *OLD, *NEW])
                name = rng.choice([name, fuzzing.mutate_text(rng, name)])
                document["files"][name] = generated_files.digest_of("old")
            case "value":
                holder = rng.choice([document, document["files"]])
                holder[rng.choice(list(holder))] = rng.choice(VALUES)
        return json.dumps(document).encode()

    def read(data):
        for name, text in ({f"out/{name}": text for name, text in OLD.items()} | MINE).items():
            (tmp_path / name).write_text(text)
        (folder / generated_files.RECORD).write_bytes(data)
        try:
            generated_files.update(folder, NEW, force=False)
        finally:
            assert {name: (tmp_path / name).read_text() for name in MINE} == MINE
        assert (folder / "CMakeLists.txt").read_text() == "new"
        return "updated"

    assert set(fuzz(make, read, quick=300)) == {"updated", "refused"}
