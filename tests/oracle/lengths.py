"""Lengths of samples, as real data sets have them."""

# Each gives a share of the job's length.
DISTRIBUTIONS = {
    "lognormal": lambda rng: 0.5 * rng.lognormvariate(0, 0.6),
    "uniform": lambda rng: rng.random(),
    "long-tail": lambda rng: 0.2 * rng.lognormvariate(0, 0.8),
    "two-kinds": lambda rng: rng.gauss(0.85, 0.15) if rng.random() < 0.2 else rng.gauss(0.2, 0.05),
}
SHORTEST = 8


def draw(distribution, rng, limit):
    """What is longer than the limit is truncated."""
    return min(limit, max(SHORTEST, round(DISTRIBUTIONS[distribution](rng) * limit)))
