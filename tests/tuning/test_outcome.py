"""The table of a search says of each candidate only what its times show."""

from clmagic.measure.times import Times
from clmagic.tuning.outcome import OK, SLOW, Candidate, Tuning


def test_only_a_time_that_is_close_to_the_best_is_within_noise():
    rows = [(OK, 1.0), (OK, 1.01), (SLOW, 1.01), (SLOW, 3.0), (OK, 0.5)]
    tried = [Candidate({"T": at}, "cpu", status, Times((time,) * 9)) for at, (status, time) in enumerate(rows)]
    table = repr(Tuning("k", {"T": [0, 1, 2, 3, 4]}, tried, [], None, 1.0, False)).splitlines()[2:7]
    assert [row.rpartition("  ")[2] for row in table] == [
        "best",
        "within noise",
        "dropped early",
        "3.00× slower, dropped early",
        "timed at another moment",
    ]
