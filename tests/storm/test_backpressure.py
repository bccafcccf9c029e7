"""The hosts bound their queues in bytes, within and between workers, and hold nothing back."""

import pytest

pytestmark = [pytest.mark.matrix, pytest.mark.long]


@pytest.fixture(scope="module")
def journal(on_storm, cluster):
    if cluster.storm.version.startswith("1."):
        pytest.skip("Storm 1 has other queues, which the hosts do not bound.")
    with on_storm("backpressure", workers=2) as journal:
        journal.wait_for(9, event="ready")
        journal.signal("go")
        journal.wait_for(3, event="held")
        journal.wait_for(event="burst arrived")
        journal.wait_for(component="polls", event="ack")
        journal.signal("release")
        journal.wait_for(6, event="received")
        journal.errors = journal.run.errors()
    return journal


@pytest.mark.parametrize("sender", ["near", "far", "large"])
def test_an_emit_waits_long_before_the_heap_is_full_and_then_all_arrives(journal, sender):
    assert journal.find(component=f"{sender} sink", event="stuck")
    assert journal.find(component=sender, event="held")[0]["sent"] < 150_000_000
    assert len(journal.find(component=f"{sender} sink", event="received")) == 2


def test_waiting_is_taken_for_neither_a_stall_nor_silence(journal):
    assert journal.errors == [] and len(journal.find(event="ready")) == 9


def test_a_bolt_whose_input_is_backed_up_still_delivers_its_output(journal):
    assert len(journal.find(event="burst arrived")) == 1


def test_a_spout_that_blocks_after_a_burst_still_hears_of_acks(journal):
    assert journal.find(component="polls", event="ack")[0]["polls_since"] < 100
