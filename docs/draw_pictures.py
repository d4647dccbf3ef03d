"""Draws the manual's pictures from opdsl's own output."""

import re
import tempfile
from pathlib import Path

import numpy as np

import opdsl

PICTURES = Path(__file__).parent / "pictures"
OPENING = '<svg xmlns="http://www.w3.org/2000/svg" font-family="sans-serif" font-size="11"'


def heat_map(folder: Path) -> str:
    """Of the failure in verify.md: one of eight cores leaves out the last 16 terms."""
    opdsl.eval_spec("matmul", folder, settings={"M": 200, "N": 256, "K": 512})
    a = np.fromfile(folder / "input/x1_gm.bin", np.float16).reshape(200, 512).astype(np.float32)
    b = np.fromfile(folder / "input/x2_gm.bin", np.float16).reshape(512, 256).astype(np.float32)
    a[50:75, 496:] = 0
    (a @ b).tofile(folder / "output/output.bin")
    opdsl.verify_results(folder, report=folder / "report.html")
    page = (folder / "report.html").read_text(encoding="utf-8")
    drawing = re.findall(r"<svg(.*?</svg>)", page, re.DOTALL)[0]
    drawing = re.sub(r"<title>.*?</title>|\n *", "", drawing)
    return OPENING + ' style="background: white"' + drawing.replace('class="equal"', 'fill="#eee"')


def timeline(folder: Path) -> str:
    """Of the case in the tutorial, on the core that ends last."""
    page = (PICTURES.parent / "tutorial.md").read_text(encoding="utf-8")
    spec = folder / "lse.op"
    spec.write_text(re.findall(r"```op\n(.*?)```", page, re.DOTALL)[0], encoding="utf-8")
    report = opdsl.run_spec(spec, folder / "out", settings={"M": 4096}, profile=True)
    found = report.cases[0].timeline
    colours = {"MTE2": "#4c78a8", "V": "#e45756", "MTE3": "#54a24b", "S": "#999"}
    left, scale, axis = 50, 640 / found.microseconds, 24 * len(colours) + 8
    parts = [f'{OPENING} style="background: white" viewBox="0 0 710 {axis + 24}">']
    for lane, (pipe, colour) in enumerate(colours.items()):
        bars = (
            f"M{left + step.start * scale:.1f} {24 * lane + 8}v18"
            f"h{max((step.end - step.start) * scale - 0.6, 0.4):.1f}v-18z"
            for step in found.steps
            if step.pipe.name == pipe
        )
        parts.append(f'<text x="8" y="{24 * lane + 21}">{pipe}</text>')
        parts.append(f'<path fill="{colour}" d="{"".join(bars)}"/>')
    for time in range(0, int(found.microseconds) + 1, 2):
        parts.append(f'<text x="{left + time * scale:.0f}" y="{axis + 12}">{time} µs</text>')
    return "".join(parts) + "</svg>"


if __name__ == "__main__":
    for draw in [heat_map, timeline]:
        with tempfile.TemporaryDirectory() as scratch:
            picture = draw(Path(scratch))
        (PICTURES / f"{draw.__name__}.svg").write_text(picture + "\n", encoding="utf-8")
