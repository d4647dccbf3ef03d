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


if __name__ == "__main__":
    for draw in [heat_map]:
        with tempfile.TemporaryDirectory() as scratch:
            picture = draw(Path(scratch))
        (PICTURES / f"{draw.__name__}.svg").write_text(picture + "\n", encoding="utf-8")
