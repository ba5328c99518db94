"""Rows of side-by-side samples, as text, as a Markdown table and as a chart."""

import html
import re
from dataclasses import dataclass
from statistics import median

BEST_PEER = "the best peer"
COLOURS = {"tierfs": "#1b6ca8", "rclone": "#e08e2b", "s3fs": "#9b59b6", "mergerfs": "#3f9b5c"}
OTHER_COLOUR = "#8a8a8a"


@dataclass
class Row:
    name: str
    unit: str
    samples: dict  # A list for each contender, with a sample for each repeat.
    against: str | None = "ext4"  # What tierfs is divided by; None if the target is in the row's own unit.
    at_least: float | None = None
    at_most: float | None = None
    ahead_of: tuple = ()

    def figures(self):
        ours = self.samples["tierfs"]
        if not self.against:
            return ours
        others = [name for name in self.samples if name not in ("tierfs", "ext4")]
        yardsticks = [self.samples[name]
                      for name in (others if self.against == BEST_PEER else [self.against])]
        return [mine / max(theirs) for mine, *theirs in zip(ours, *yardsticks)]

    def met(self):
        figure, ours = median(self.figures()), median(self.samples["tierfs"])
        return ((self.at_least is None or figure >= self.at_least)
                and (self.at_most is None or figure <= self.at_most)
                and all(ours > median(self.samples[peer]) for peer in self.ahead_of))

    def result(self):
        figures = self.figures()
        spread = f"({number(min(figures))} to {number(max(figures))})"
        return f"{number(median(figures))}× {self.against} {spread}" if self.against else spread

    def verdict(self):
        unit = "×" if self.against else ""
        parts = [f"{sign} {bound:g}{unit}" for sign, bound in (("≥", self.at_least), ("≤", self.at_most))
                 if bound is not None]
        if self.ahead_of:
            parts.append(f"ahead of {', '.join(self.ahead_of)}")
        return f"{', '.join(parts)}: {'met' if self.met() else '**missed**'}" if parts else ""


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def line(row):
    cells = ", ".join(f"{name} {number(median(samples))}" for name, samples in row.samples.items())
    return f"  {row.name}, {row.unit}: {cells}; {row.result()} {row.verdict()}"


def table(rows):
    names = list(dict.fromkeys(name for row in rows for name in row.samples))
    lines = [["Work", *names, "tierfs, with its range", "Target"], ["---"] * (len(names) + 3)]
    for row in rows:
        cells = [number(median(row.samples[name])) if name in row.samples else "" for name in names]
        lines.append([f"{row.name}, {row.unit}", *cells, row.result(), row.verdict()])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def chart(rows):
    """A bar for each contender, to a scale of its row's own."""
    parts, y = [], 4
    for row in rows:
        medians = {name: median(samples) for name, samples in row.samples.items()}
        y += 20
        title = html.escape(f"{row.name}, {row.unit}")
        parts.append(f'<text x="8" y="{y}" font-weight="bold">{title}</text>')
        for name, value in medians.items():
            y += 14
            width = 460 * value / max(medians.values())
            parts.append(f'<text x="16" y="{y}">{name}</text><rect x="100" y="{y - 10}" width="{width:.0f}" '
                         f'height="11" fill="{COLOURS.get(name, OTHER_COLOUR)}"/>'
                         f'<text x="{106 + width:.0f}" y="{y}">{number(value)}</text>')
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 12}" font-family="sans-serif" '
        'font-size="12">', '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def write(docs, group, command, rows):
    """Replaces what lies between the group's markers in performance.md."""
    section = f"`{command}`\n\n{table(rows)}"
    if contested := [row for row in rows if len(row.samples) > 2]:
        (docs / "charts").mkdir(exist_ok=True)
        (docs / f"charts/{group}.svg").write_text(chart(contested))
        section += f"\n![The table as bars](charts/{group}.svg)\n"
    page = docs / "performance.md"
    text, count = re.subn(f"(<!-- {group} -->\n).*?(<!-- end -->)",
                          lambda found: found[1] + section + found[2],
                          page.read_text(), count=1, flags=re.DOTALL)
    assert count, f"{page} has no <!-- {group} --> marker"
    page.write_text(text)
