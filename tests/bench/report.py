"""Rows of side-by-side samples: on the terminal with their targets, and in performance.md and its chart."""

import html
from dataclasses import dataclass
from statistics import median

BEST_PEER = "the best peer"
COLOURS = {"tierfs": "#1b6ca8", "JuiceFS": "#3f9b5c", "Mountpoint": "#e08e2b", "GeeseFS": "#9b59b6"}
CHARTED = ("First epoch of 110 kB files, MB/s", "Later epochs, tierfs with a plan, MB/s",
           "First epoch of 147 MB files, MB/s", "Checkpoint until it is in the bucket, MB/s",
           "147 MB files by read, MB/s", "110 kB files, MB/s")


@dataclass
class Row:
    name: str
    unit: str
    samples: dict  # A list for each contender, with a sample for each repeat.
    against: str | None = "ext4"  # What tierfs is divided by; None if the target is in the row's own unit.
    at_least: float | None = None
    at_most: float | None = None
    ahead_of: tuple = ()
    less_is_better: bool = False

    def yardstick(self):
        if self.against != BEST_PEER:
            return self.against
        peers = [name for name in self.samples if name not in ("tierfs", "ext4")]
        best = min if self.less_is_better else max
        return best(peers, key=lambda peer: median(self.samples[peer]), default=None)

    def figures(self):
        ours, yardstick = self.samples["tierfs"], self.yardstick()
        return [mine / theirs for mine, theirs in zip(ours, self.samples[yardstick])] if yardstick else ours

    def met(self):
        figure, ours = median(self.figures()), median(self.samples["tierfs"])
        return self.against and not self.yardstick() or (
            (self.at_least is None or figure >= self.at_least)
            and (self.at_most is None or figure <= self.at_most)
            and all(ours > median(self.samples[peer]) for peer in self.ahead_of))

    def result(self):
        figures = self.figures()
        spread = f"({number(min(figures))}–{number(max(figures))})"
        return f"{number(median(figures))}× {spread}" if self.yardstick() else spread

    def verdict(self):
        if self.against and not self.yardstick():
            return "with no peer to judge it by"
        unit = "×" if self.against else ""
        parts = [f"{sign} {bound:g}{unit}" for sign, bound in (("≥", self.at_least), ("≤", self.at_most))
                 if bound is not None]
        if self.ahead_of:
            parts.append(f"ahead of {', '.join(self.ahead_of)}")
        return f"target {', '.join(parts)}: {'met' if self.met() else 'MISSED'}" if parts else ""


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def line(row):
    cells = ", ".join(f"{name} {number(median(samples))}" for name, samples in row.samples.items())
    return f"  {row.name}, {row.unit}: {cells}; {row.result()} {row.yardstick() or ''} {row.verdict()}"


def table_rows(lines):
    """{title: (its line's number, {column: cell})} for the rows of the Markdown tables that have a Ratio."""
    rows, columns = {}, None
    for place, text in enumerate(lines):
        cells = [cell.strip() for cell in text.split("|")[1:-1]]
        if not cells or cells[-1] == "Ratio":
            columns = cells
        elif columns:
            rows[cells[0]] = place, dict(zip(columns[1:], cells[1:]))
    return rows


def chart(rows):
    """A bar for each contender, to a scale of its row's own."""
    parts, y = [], 0
    for title in CHARTED:
        cells = rows[title][1]
        values = {name: float(cells[name].replace(",", "")) for name in COLOURS if cells.get(name)}
        y += 24
        parts.append(f'<text x="8" y="{y}" font-weight="bold">'
                     f'{"On flash" if "ext4" in cells else "S3"}: {html.escape(title)}</text>')
        for name, value in values.items():
            y += 14
            width = 460 * value / max(values.values())
            parts.append(f'<text x="16" y="{y}">{name}</text><rect x="100" y="{y - 10}" width="{width:.0f}" '
                         f'height="11" fill="{COLOURS[name]}"/>'
                         f'<text x="{106 + width:.0f}" y="{y}">{number(value)}</text>')
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 12}" font-family="sans-serif" '
        'font-size="12">', '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def write(docs, row):
    """Refills the row of performance.md that has its title, if there is one, and draws the chart anew."""
    page, title = docs / "performance.md", f"{row.name}, {row.unit}"
    lines = page.read_text().split("\n")
    if found := table_rows(lines).get(title):
        place, columns = found
        cells = [row.result() if name == "Ratio"
                 else number(median(row.samples[name])) if name in row.samples else "" for name in columns]
        lines[place] = f"| {' | '.join([title, *cells])} |"
        page.write_text("\n".join(lines))
        (docs / "charts/peers.svg").write_text(chart(table_rows(lines)))
