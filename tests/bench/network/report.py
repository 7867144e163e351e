"""A run as Markdown tables and a chart, printed or written into the docs.

Targets and their verdicts are only printed. The docs get the measured ratios without them.
"""

import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from .pairs import Pair, Series
from .processes import ROOT
from .rows import RATE, ROWS, Footprint
from .systems import CORES
from .targets import DENSE_ALLOWANCE, NO_TARGET, Verdict

PAGE = ROOT / "docs" / "performance.md"
UNITS = {"rows_per_second": "ids/s", "requests_per_second": "requests/s"}

# Each has two lines of heading, and then lines that start with their row's name.
Tables = dict[str, list[str]]


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.5 else f"{value:#.3g}".rstrip(".")


def scaled(value: float) -> str:
    for size, prefix in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return digits(value / size) + prefix
    return digits(value)


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = int(Path("/proc/meminfo").read_text().split()[1]) / 2**20
    return f"{CORES} cores of {model[1] if model else 'an unknown CPU'}, {memory:.0f} GiB"


def table(heading: Sequence[str], lines: Sequence[Sequence[str]]) -> list[str]:
    ordered = sorted(lines, key=lambda cells: list(ROWS).index(cells[0]))
    cells = [heading, ["---"] * len(heading), *([f"`{row}`", *rest] for row, *rest in ordered)]
    return ["| " + " | ".join(line) + " |" for line in cells]


def merged(pairs: Sequence[Pair]) -> list[tuple[str, str, Series]]:
    """Each row's systems, with all the rounds that Rowcall ran against its several peers."""
    found: dict[tuple[str, str, str], Series] = {}
    for pair in pairs:
        for one in (pair.subject, pair.peer):
            fresh = Series(one.name, one.is_store, one.setting, [])
            found.setdefault((pair.row, pair.metric, one.name), fresh).rounds.extend(one.rounds)
    return [(row, metric, series) for (row, metric, _), series in found.items()]


def figure_line(row: str, metric: str, series: Series) -> list[str]:
    show = scaled if metric in UNITS else digits
    values, setting = series.values(metric), series.setting
    client = f"{setting.threads} x {setting.depth}"
    if setting.rate:
        client = "paced"
    elif setting.streams:
        client += f", {setting.streams} streams"
    elif series.is_store and setting.chunk < 1024:
        client += f", {setting.chunk} keys a command"
    return [
        *(row, series.name, f"{show(series.median(metric))} {UNITS.get(metric, 'µs')}"),
        *(f"{show(min(values))} to {show(max(values))}", digits(series.median("cpu_ns_per_row"))),
        *(client, str(setting.server_threads or "")),
    ]


def spread(ratios: Sequence[float]) -> str:
    """The median, and the range if there are several rounds."""
    text = f"{digits(statistics.median(ratios))}x" if ratios else ""
    if len(ratios) > 1:
        text += f" ({digits(min(ratios))} to {digits(max(ratios))})"
    return text


def ratio_line(verdict: Verdict) -> list[str]:
    better = "lower" if verdict.at_most else "higher"
    return [verdict.row, verdict.against, spread(verdict.ratios), better]


def verdict_line(verdict: Verdict) -> list[str]:
    bound = f"{'at most' if verdict.at_most else 'at least'} {verdict.bound:.2g}x"
    if verdict.bound == NO_TARGET:
        return [verdict.row, verdict.against, "", spread(verdict.ratios), ""]
    result = "**missed**" if verdict.result == "missed" else verdict.result
    return [verdict.row, verdict.against, bound, spread(verdict.ratios), result]


def footprint_line(one: Footprint) -> list[str]:
    return [
        *(one.row, one.name, f"{one.rows * one.row_bytes / 2**20:,.0f}"),
        *(
            f"{one.memory / 2**20:,.0f}",
            f"{digits(one.load_seconds)} s" if one.load_seconds else "",
        ),
    ]


def measurement_tables(pairs: Sequence[Pair], footprints: Sequence[Footprint]) -> Tables:
    return {
        "figures": table(
            ["row", "system", "median", "range", "CPU ns an id", "client", "server threads"],
            [figure_line(*line) for line in merged(pairs)],
        ),
        "footprints": table(
            ["row", "system", "rows, MiB", "resident, MiB", "load time"],
            [footprint_line(one) for one in footprints],
        ),
    }


def ratio_table(verdicts: Sequence[Verdict]) -> list[str]:
    return table(
        ["row", "against", "ratio", "better is"],
        [ratio_line(one) for one in verdicts if one.ratios and one.against != DENSE_ALLOWANCE],
    )


def target_table(verdicts: Sequence[Verdict]) -> list[str]:
    return table(
        ["row", "against", "target", "measured", "result"], [verdict_line(one) for one in verdicts]
    )


def chart(pairs: Sequence[Pair]) -> str:
    """The `batch` row as bars, with whiskers over the rounds."""
    bars = [series for row, _, series in merged(pairs) if row == "batch"]
    bars.sort(key=lambda series: -series.median(RATE))
    scale = 440 / max(max(series.values(RATE)) for series in bars)
    height = 60 + 30 * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}" '
        'font-family="sans-serif" font-size="14" fill="#1d2530">',
        f'<rect width="700" height="{height}" rx="6" fill="#fff"/>',
        '<text x="16" y="28" font-weight="bold">Rows a second: 1,024 uniform ids a request, '
        "64 x float32, one server</text>",
    ]
    for i, series in enumerate(bars):
        top, median = 48 + 30 * i, series.median(RATE)
        low, high = (170 + scale * bound(series.values(RATE)) for bound in (min, max))
        colour = "#2166c4" if series.name == "Rowcall" else "#b4bcc8"
        parts += [
            f'<text x="160" y="{top + 15}" text-anchor="end">{series.name}</text>',
            f'<rect x="170" y="{top}" width="{scale * median:.1f}" height="20" fill="{colour}"/>',
            f'<path d="M{low:.1f} {top + 10}H{high:.1f}" stroke="#1d2530"/>',
            f'<text x="{high + 8:.1f}" y="{top + 15}">{scaled(median)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def update_page(page: str, fresh: Tables) -> str:
    """Replaces the lines of the rows that were run, in the table under each `<!-- NAME -->`."""

    def row_of(line: str) -> str:
        return line.split("`")[1]

    for name, lines in fresh.items():
        block = re.search(rf"<!-- {name} -->\n\n((?:\|.*\n)+)", page)
        if not block:
            raise ValueError(f"the page has no table under <!-- {name} -->")
        rerun = set(map(row_of, lines[2:]))
        kept = [line for line in block[1].splitlines()[2:] if row_of(line) not in rerun]
        body = sorted(kept + lines[2:], key=lambda line: list(ROWS).index(row_of(line)))
        page = page[: block.start(1)] + "\n".join([*lines[:2], *body, ""]) + page[block.end(1) :]
    return page


def update_docs(
    pairs: Sequence[Pair], footprints: Sequence[Footprint], verdicts: Sequence[Verdict]
) -> None:
    fresh = measurement_tables(pairs, footprints) | {"ratios": ratio_table(verdicts)}
    PAGE.write_text(update_page(PAGE.read_text(), fresh))
    if any(pair.row == "batch" for pair in pairs):
        PAGE.with_suffix(".svg").write_text(chart(pairs))
