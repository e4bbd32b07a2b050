"""Compares the cost curve with trying every choice."""

from itertools import product
from random import Random

from slicewright.kernels._cost_curve import cheapest
from tests.properties.families import seeds


def totals(options, width):
    cost = tuple(sum(cost[entry] for _, cost in options) for entry in range(width))
    return sum(gain for gain, _ in options), cost


def test_the_curve_finds_the_cheapest_cover_and_the_options_behind_it():
    for seed in seeds(400):
        rng = Random(seed)
        width, need, max_cost = rng.randint(1, 3), rng.randint(1, 14), rng.choice([2, 9, 2**58])
        groups = [
            [
                (rng.randint(1, 6), tuple(rng.randint(0, max_cost) for _ in range(width)))
                for _ in range(rng.randint(1, 3))
            ]
            for _ in range(rng.randint(0, 5))
        ]
        choices = product(*([(0, (0,) * width), *group] for group in groups))
        covers = [cost for gain, cost in (totals(each, width) for each in choices) if gain >= need]
        found = cheapest(groups, need, width)
        if not covers:
            assert found is None, seed
            continue
        cost, taken = found
        gain, traced = totals([groups[group][position] for group, position in taken], width)
        assert cost == traced == min(covers), seed
        assert gain >= need and len(dict(taken)) == len(taken), seed
