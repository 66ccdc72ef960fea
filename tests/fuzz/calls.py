"""The fuzzer's calls. Each follows from a seed and its number alone."""

from dataclasses import dataclass

import numpy as np

from tests.descriptions import RAW_OPS
from tests.fuzz.damage import DAMAGES
from tests.fuzz.draws import Draw, Empty, Redraw

RECIPES = {op.python_name: op.draw for op in RAW_OPS.values()}
OPS = tuple(sorted(RECIPES))


@dataclass
class Call:
    op: str
    inputs: dict
    attributes: dict
    damages: list
    valid: bool  # so it must give a result
    level: float  # in [0, 1): which of the CPU's instruction sets to use
    knowing: dict | None  # if a graph is traced too: what it knows of each input
    run_graph: bool

    def __str__(self):
        lines = [f"{self.op} {self.attributes}, damaged by {self.damages or 'nothing'}"]
        for name, value in self.inputs.items():
            shown = not isinstance(value, Empty) and value.size <= 8
            values = f" = {value.tolist()}" if shown else ""
            known = f", traced as {self.knowing[name]}" if self.knowing else ""
            lines.append(f"  {name}: {value.dtype}{list(value.shape)}{values}{known}")
        return "\n".join(lines)


def make_call(seed, number, scale=None):
    rng = np.random.default_rng([seed, number])
    op, roll = OPS[number % len(OPS)], rng.random()
    scale = scale or ("large" if roll < 0.02 else "hollow" if roll < 0.2 else "small")
    damage_count = rng.choice([0, 1, 2], p=[0.65, 0.27, 0.08])
    while True:
        draw = Draw(rng, scale)
        try:
            inputs, attributes = RECIPES[op](draw)
            if not draw.reached_its_scale():
                continue
            damages = [draw.pick(*DAMAGES) for _ in range(damage_count)]
            for damage in damages:
                damage(draw, inputs, attributes)
            break
        except Redraw:
            continue
    knowing = {
        name: draw.pick("value", "value alone", "shape", "shape", "some sizes", "nothing")
        for name in inputs
    }
    return Call(
        op,
        inputs,
        attributes,
        [damage.__name__ for damage in damages],
        valid=not damages and scale != "hollow",
        level=rng.random(),
        knowing=knowing if draw.chance(0.06) else None,
        run_graph=draw.chance(0.25),
    )


def valid_calls(each, scale="small"):
    """That many calls of every op, whose results do not depend on the clock."""
    calls = []
    for first in range(len(OPS)):
        drawn = (make_call(0, number, scale) for number in range(first, 2**62, len(OPS)))
        kept = (call for call in drawn if call.valid and not call.attributes.get("return_timings"))
        calls += [next(kept) for _ in range(each)]
    return calls
