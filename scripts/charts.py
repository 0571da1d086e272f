"""Draws the manual's charts from its data files. Usage: charts.py [RESULTS_FOLDER]"""

import csv
import math
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path

WIDTH, LABELS, MARGIN = 760, 250, 50  # in pixels: the whole, and what lies left and right of the bars
BAR, ROW, HEADING = 10, 27, 30
COLOURS = ("#1b6ca8", "#e09f3e")
SPEED_SETS = {"headline": "Established networks", "modern": "Recent networks"}
ERROR_SETS = {"default": "Default settings", "all-int8": "Every layer in INT8"}


@dataclass(frozen=True)
class Chart:
    """Pairs of bars under headings. Each pair has a label, and values as the data file spells them."""

    title: str
    legend: tuple[str, str]
    groups: dict[str, list[tuple[str, str, str]]]
    step: float
    baseline: float = 0


def read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def speed_chart(data: Path) -> Chart:
    rows = read(data / "gpu-networks.csv")
    groups = {
        heading: [
            (f"{r['network']}, {r['size']}", r["int8_speedup"], r["fp16_speedup"]) for r in rows if r["set"] == key
        ]
        for key, heading in SPEED_SETS.items()
    }
    return Chart("Speed-up over compiled PyTorch in FP16 (longer is better)", ("INT8", "FP16"), groups, 1, baseline=1)


def accuracy_chart(data: Path) -> Chart:
    rows = read(data / "output-error.csv")
    groups = {
        heading: [(r["model"], r["quench"], r["onnxruntime"]) for r in rows if r["set"] == key]
        for key, heading in ERROR_SETS.items()
    }
    return Chart("Output error in INT8 (shorter is better)", ("Quench", "ONNX Runtime"), groups, 0.1)


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def draw(chart: Chart) -> str:
    groups = {heading: pairs for heading, pairs in chart.groups.items() if pairs}
    largest = max(float(value) for pairs in groups.values() for _, *values in pairs for value in values if value)
    steps = math.ceil(largest / chart.step)
    scale = (WIDTH - LABELS - MARGIN) / (steps * chart.step)
    top = y = 2 * HEADING

    marks = [text(12, 24, chart.title, 'font-size="15" font-weight="bold"')]
    for i, name in enumerate(chart.legend):
        marks += [box(LABELS + 90 * i, 38, BAR, BAR, COLOURS[i]), text(LABELS + 90 * i + 15, 47, name)]
    for heading, pairs in groups.items():
        marks.append(text(12, y + 18, heading, 'font-weight="bold"'))
        y += HEADING
        for label, *values in pairs:
            marks.append(text(LABELS - 8, y + BAR + 4, label, 'text-anchor="end"'))
            for i, value in enumerate(values):
                if value:
                    length = float(value) * scale
                    marks.append(box(LABELS, y + i * BAR, length, BAR - 1, COLOURS[i]))
                    marks.append(text(LABELS + length + 4, y + i * BAR + 8, value, 'font-size="10"'))
            y += ROW

    grid = []
    for tick in (i * chart.step for i in range(steps + 1)):
        grid.append(box(LABELS + tick * scale, top, 1, y - top, "#555" if tick == chart.baseline else "#ddd"))
        grid.append(text(LABELS + tick * scale, y + 16, f"{tick:g}", 'text-anchor="middle"'))
    height = y + HEADING
    style = 'font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="12" fill="#222"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {style}>'
    return "\n".join([opening, box(0, 0, WIDTH, height, "#fff"), *grid, *marks, "</svg>\n"])


if __name__ == "__main__":
    results = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent / "docs" / "results"
    (results / "speed.svg").write_text(draw(speed_chart(results / "data")))
    (results / "accuracy.svg").write_text(draw(accuracy_chart(results / "data")))
