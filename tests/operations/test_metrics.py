"""The metrics, by command and by HTTP."""

import re
import socket

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from tests.clock import ManualClock
from tests.operations.configs import TARGETS, flood
from tests.rig import ROOT
from tidewheel.daemon.meters import BOUNDS, Histogram
from tidewheel.times import SECOND


def samples(text):
    return {
        (sample.name.removeprefix("tidewheel_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_the_figures_are_those_of_what_happened(rig):
    clock = ManualClock()
    async with rig.on_clock(clock, TARGETS):
        await flood(rig, 3)
        await rig.result("act", {"raise": "no"})
        await rig.client.cancel((await rig.client.send("act", delay="1d")).id)
        await rig.client.pause("held")
        slow = await rig.client.send("held")
        clock.advance(2 * SECOND)
        waiting = samples((await rig.client.call("metrics"))["text"])
        await rig.client.resume("held")
        call = await rig.calls.get()
        clock.advance(30 * SECOND)
        call.order()
        await rig.ended(slow)
        await rig.client.run_job("hourly", wait=True)
        text = (await rig.cli("metrics")).out
    assert waiting["overdue_seconds", "held"] == 2
    assert waiting["messages", "held", "scheduled"] == waiting["target_paused", "held"] == 1
    assert waiting["job_last_success_timestamp_seconds", "hourly"] == 0
    found = samples(text)
    outcomes = ("done", "retried", "failed", "cancelled")
    assert [found["outcomes_total", "act", word] for word in outcomes] == [4, 1, 1, 1]
    assert [found["lateness_seconds_bucket", le, "held"] for le in ("1.0", "2.5")] == [0, 1]
    assert found["lateness_seconds_count", "act"] == 6
    assert found["duration_seconds_sum", "held"] == 30
    assert found["job_last_success_timestamp_seconds", "hourly"] == clock.now() / SECOND
    assert found["runs_total", "green", "hourly"] == found["healthy",] == 1
    assert found["database_bytes",] > 4096
    manual = (ROOT / "docs/operations.md").read_text()
    assert [n for n in re.findall(r"TYPE (tidewheel_\w+)", text) if f"`{n}`" not in manual] == []


@given(st.lists(st.lists(st.sampled_from(BOUNDS) | st.integers(-5, 10**10), max_size=9)))
def test_a_histogram_agrees_with_counting_one_by_one(batches):
    histogram, spans = Histogram(), [span for batch in batches for span in batch * 70]
    for batch in batches:
        histogram.add(batch * 70)
    histogram.fold()
    assert histogram.at_most == [sum(span <= bound for span in spans) for bound in BOUNDS]
    assert (histogram.count, histogram.total) == (len(spans), sum(max(s, 0) for s in spans))


async def test_the_listener_is_off_until_it_is_configured_and_serves_only_metrics(rig):
    daemon = await rig.serve(TARGETS)
    await daemon.stop()
    assert not daemon.logged("metrics.listening")
    daemon = await rig.serve(TARGETS, 'metrics_listen = "127.0.0.1:0"')
    url = (await daemon.event("metrics.listening"))["url"]
    await rig.result("act")
    async with aiohttp.ClientSession() as session:
        async with session.get(url) as reply:
            assert samples(await reply.text())["outcomes_total", "act", "done"] == 1
        async with session.get(url.replace("metrics", "status")) as reply:
            assert reply.status == 404
        assert await daemon.stop() == 0


@pytest.mark.parametrize("address", ["9464", "127.0.0.1:{taken}"])
async def test_an_address_that_cannot_be_used_is_refused(rig, address):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = address.format(taken=other.getsockname()[1])
        rig.write("", f'metrics_listen = "{address}"')
        done = await rig.cli("serve", "--config", rig.config)
    assert done.status == 2
    assert f'metrics_listen = "{address}"' in done.err
