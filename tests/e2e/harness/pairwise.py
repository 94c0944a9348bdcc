"""Chooses few cases that between them hold every pair of values of any two features."""

import itertools

TRIES = 6  # of each next case; the one that covers most is taken


def pairs_of(case):
    """Each is a frozenset of two (feature, value)."""
    return set(map(frozenset, itertools.combinations(case.items(), 2)))


def all_pairs(features):
    return {frozenset(pair) for a, b in itertools.combinations(features, 2)
            for pair in itertools.product(((a, value) for value in features[a]),
                                          ((b, value) for value in features[b]))}


def covered_by(case, refusals):
    """A refusal hides what other values would do, so it leaves only pairs that it is part of.

    Two refusals hide each other too, and leave only the pairs of refusals.
    """
    needed = min(len(refusals & case.items()), 2)
    return {pair for pair in pairs_of(case) if len(pair & refusals) == needed}


def _complete(case, features, impossible, refusals, wanted, random):
    """Gives each feature that `case` lacks the value that covers most, by backtracking."""
    missing = [feature for feature in features if feature not in case]
    if not missing:
        return case
    feature = random.choice(missing)
    adds_refusals = len(refusals & case.items()) >= 2
    gains = {}
    for value in features[feature]:
        new = {frozenset({(feature, value), item}) for item in case.items()}
        if not new & impossible and (adds_refusals or (feature, value) not in refusals):
            gains[value] = len(new & wanted), random.random()
    for value in sorted(gains, key=gains.get, reverse=True):
        if whole := _complete({**case, feature: value}, features, impossible, refusals, wanted,
                              random):
            return whole
    return None


def choose(features, impossible, refusals, random):
    """`features` maps each to its values, and `refusals` is a set of (feature, value)."""
    left, cases = all_pairs(features) - impossible, []
    order = sorted(map(sorted, left))
    random.shuffle(order)
    for start in order:
        if frozenset(start) not in left:
            continue
        own = refusals.intersection(start)
        wanted = {pair for pair in left if len(pair & refusals) == len(own)}
        tries = [_complete(dict(start), features, impossible, refusals, wanted, random)
                 for _ in range(TRIES)]
        assert tries[0], f"no case can hold {start}; list the pair as impossible"
        best = max(tries, key=lambda case: len(covered_by(case, refusals) & left))
        cases.append({feature: best[feature] for feature in features})
        left -= covered_by(best, refusals)
    return cases
