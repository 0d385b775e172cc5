"""A reader that refused everything would never crash, so its fuzzers must also see it accept."""

import functools


def accepts_some(test):
    """Wraps a Hypothesis test that takes `accepted`, a list to append to whenever the reader gives a result."""

    @functools.wraps(test)
    def counting(accepted, **fixtures):
        test(accepted=accepted, **fixtures)
        assert len(accepted) >= 3, "nearly every input was refused"

    return counting
