"""The README's chart: a bar for each workload, on a light or a dark page."""

from __future__ import annotations

_WIDTH, _LEFT, _TOP, _ROW, _LONGEST = 640, 96, 44, 26, 480
_STYLE = "text { font: 14px sans-serif; fill: #768390 } .title { font-weight: bold } rect { fill: #2f81f7 }"


def draw(ratios: dict[str, float], ranks: int) -> str:
    unit, bottom = _LONGEST / max(1, *ratios.values()), _TOP + _ROW * len(ratios)
    title = f"Training steps a second, against PyTorch DDP on the same cores ({ranks} ranks)"
    shapes = [f'<text class="title" x="8" y="22">{title}</text>']
    for row, (name, ratio) in enumerate(ratios.items()):
        y, length = _TOP + row * _ROW, round(ratio * unit)
        shapes += [
            f'<text x="{_LEFT - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{length}" height="18" rx="2"/>',
            f'<text x="{_LEFT + max(length, round(unit)) + 6}" y="{y + 14}">{ratio:.1f}x</text>',
        ]
    par = round(_LEFT + unit)
    shapes += [
        f'<path d="M{par} {_TOP - 6}V{bottom}" stroke="#e8590c" stroke-width="2"/>',
        f'<text x="{par}" y="{bottom + 16}" text-anchor="middle">PyTorch</text>',
    ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 26}" role="img">'
    return "\n".join([head, f"<title>{title}</title>", f"<style>{_STYLE}</style>", *shapes, "</svg>", ""])
