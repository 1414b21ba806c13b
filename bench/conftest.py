"""How every benchmark is timed, held to its target and printed.

A benchmark may print several lines; it fails at its end if one of them missed its target.
"""

import statistics
import time

import pytest

from public_data import data  # noqa: F401

LINES = pytest.StashKey[list]()


def duration(seconds):
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


@pytest.fixture
def figure(request):
    """figure(what, value, unit, note="", at_least=None, at_most=None): one line of the closing table."""
    lines = request.config.stash.setdefault(LINES, [])
    missed = request.node.missed = []

    def record(what, value, unit="", note="", at_least=None, at_most=None):
        bounds = [f"{sign} {x:g}" for sign, x in (("≥", at_least), ("≤", at_most)) if x is not None]
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        verdict = f"{', '.join(bounds)} {'met' if met else 'MISSED'}" if bounds else ""
        lines.append((what, f"{float(f'{value:.3g}'):,.10g} {unit}", verdict, note))
        if not met:
            missed.append(f"{what}: {value:.3g} {unit}, {verdict}")

    return record


@pytest.fixture
def ratio(figure):
    """ratio(what, ours, peer_name, peer, faster=None, within=None), for two times in seconds.

    `faster` is the least peer ÷ ours; `within` is the most ours ÷ peer.
    """

    def record(what, ours, peer_name, peer, faster=None, within=None):
        note = f"{duration(ours)}; {peer_name} {duration(peer)}"
        if within is not None or (faster is None and ours > peer):
            figure(what, ours / peer, "× its time", note, at_most=within)
        else:
            figure(what, peer / ours, "× as fast", note, at_least=faster)

    return record


@pytest.fixture
def race(benchmark, ratio):
    """race(what, (ours, samples), {peer_name: (peer, samples)}, rounds, faster=…, within=…), once per test.

    Each callable works through its number of samples. They take turns, and the median time per sample
    is set beside the fastest peer's.
    """

    def run(what, ours, peers, rounds=11, **target):
        times = {name: [] for name in peers}

        def time_peers():
            for name, (peer, samples) in peers.items():
                start = time.perf_counter()
                peer()
                times[name].append((time.perf_counter() - start) / samples)

        benchmark.pedantic(ours[0], setup=time_peers, rounds=rounds, warmup_rounds=1)
        peer, name = min((statistics.median(each[1:]), name) for name, each in times.items())
        ratio(what, benchmark.stats.stats.median / ours[1], name, peer, **target)

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    outcome = yield
    if getattr(item, "missed", None):
        pytest.fail("; ".join(item.missed), pytrace=False)
    return outcome


def pytest_terminal_summary(terminalreporter, config):
    lines = config.stash.get(LINES, [])
    widths = [max((len(line[k]) for line in lines), default=0) for k in range(4)]
    terminalreporter.section("figures")
    for line in lines:
        terminalreporter.line("  ".join(map(str.ljust, line, widths)).rstrip())
