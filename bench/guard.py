"""Fail if the working tree is slower than a git ref: python bench/guard.py [REF] [MODEL …].

Each tree runs in a process of its own, on one core, in turns. Both are timed by this tree's bench/.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))

import serving  # noqa: E402
from conftest import duration  # noqa: E402
from setups import PLAIN  # noqa: E402

PACKAGES = ("kernels", "daemon")
MARGINS = {"run": 0.15, "step": 0.15, "p50": 0.25, "p99": 1.0}  # the slowdown that fails
TURNS, DAEMON_TURNS = 25, 3
ATTEMPTS = 3  # a process can be unlucky in where its memory lies, so a slowdown must show in fresh ones too

TIMER = """
import functools, os, sys
import peterka, setups
assert peterka.__file__.startswith(sys.argv[1]), f"{peterka.__file__} is not in the tree to be timed"
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
subject = functools.cache(lambda model: setups.Subject(setups.Case(model)))
for model, verb in map(str.split, sys.stdin):
    print(getattr(subject(model), verb)() if model in setups.MODELS else "nan", flush=True)
"""


def environment(tree):
    paths = [*(tree / package for package in PACKAGES), ROOT / "bench"]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


@contextmanager
def checked_out(ref):
    archive = subprocess.run(["git", "archive", ref, "--", *PACKAGES], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(2)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        yield Path(folder)


@contextmanager
def timer(tree):
    """Yields time(model, verb), in seconds per sample; NaN for a model that the tree lacks."""
    command, pipe = [sys.executable, "-c", TIMER, str(tree)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment(tree)) as process:

        def time(model, verb):
            print(model, verb, file=process.stdin, flush=True)
            return float(process.stdout.readline() or sys.exit(f"{model} {verb} failed in {tree}"))

        yield time


def in_turns(measure, sides, turns):
    """Each side's figures. Neither always goes first."""
    figures = [], []
    for turn in range(turns):
        for k in (turn % 2, 1 - turn % 2):
            figures[k].append(measure(sides[k]))
    return figures


def measured(wanted, trees):
    """For each (subject, figure) that is wanted, the least time in each tree."""
    with ExitStack() as stack:
        timers = [stack.enter_context(timer(tree)) for tree in trees]
        for key in (key for key in wanted if key[0] != "daemon"):
            yield key, [min(own) for own in in_turns(lambda time, key=key: time(*key), timers, TURNS)]
    if any(subject == "daemon" for subject, _ in wanted):
        trips = in_turns(lambda tree: serving.round_trip(env=environment(tree)), trees, DAEMON_TURNS)
        for k, figure in enumerate(("p50", "p99")):
            if ("daemon", figure) in wanted:
                yield ("daemon", figure), [min(trip[k] for trip in own) for own in trips]


def main():
    keys = [(case.model, verb) for case in PLAIN for verb in ("run", "step")]
    keys += [("daemon", "p50"), ("daemon", "p99")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ref", nargs="?", default="HEAD")
    parser.add_argument("only", nargs="*", metavar="MODEL", help="a model's name, or daemon")
    given = parser.parse_args()
    for name in set(given.only) - {subject for subject, _ in keys}:
        parser.error(f"{name} is neither a model nor daemon")
    suspects = [key for key in keys if not given.only or key[0] in given.only]
    print(f"{'':24}{given.ref[:10]:>10}{'here':>10}{'change':>8}{'margin':>8}")
    with checked_out(given.ref) as tree:
        for attempt in range(ATTEMPTS):
            if attempt and suspects:
                print("again, in fresh processes:")
            wanted, suspects = suspects, []
            for key, (before, now) in measured(wanted, (tree, ROOT)) if wanted else ():
                change, margin = now / before - 1, MARGINS[key[1]]
                suspects += [key] * (change > margin)
                line = (
                    f"{' '.join(key):24}{duration(before):>10}{duration(now):>10}{change:+8.0%}{margin:8.0%}"
                )
                print(line + "  SLOWER" * (change > margin), flush=True)
    if suspects:
        sys.exit(f"slower than {given.ref}: {', '.join(map(' '.join, suspects))}")
    print(f"no slower than {given.ref}")


if __name__ == "__main__":
    main()
