import pytest


@pytest.mark.long
def test_a_slow_bolt_finishes_without_a_flood_of_replays(on_storm):
    with on_storm("slow") as journal:
        (end,) = journal.wait_for(event="finished")
    assert sorted(end["acked"]) == list(range(1200))
    assert end["fails"] < 60
