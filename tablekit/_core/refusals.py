"""Combinations of options that are refused rather than built."""

REFUSED = {
    "robust family": "robust=True works with family='gaussian' only; drop one of the two",
    "exposure": "exposure needs a count family, such as family='poisson'",
    "theta": "theta belongs to family='negative_binomial' only",
    "polish weights": "a median polish takes weights of 0 and 1 only; use additive for others",
    "weights twice": "weights= was given for a Table that has its own; pass them once",
    "exposure twice": "exposure= was given for a Table that has its own; pass it once",
    "offset twice": "offset= was given for data that have their own; pass it once",
    "penalty": "penalty= applies to Cubic and Cyclic axes, and there is none; leave it out",
    "derivative": "a Whittaker or Factor axis is defined at its levels only, so has no derivative",
    "to_scipy": "to_scipy needs spline axes; Whittaker and Factor axes exist at their levels only",
    "iterative gcv": "method='gcv' is not available with the iterative solver; use method='reml'",
    "k": "k={k} is more than the {distinct} distinct values of {axis}; lower k or leave it out",
}


def refuse_if(condition: object, key: str, **details: object) -> None:
    if condition:
        raise ValueError(REFUSED[key].format(**details))
