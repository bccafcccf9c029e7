"""What windows and joins must give, computed plainly over the whole input. Events have a key and a time."""

from collections import defaultdict
from fractions import Fraction
from itertools import product


def fixed_windows(events, size, slide):
    """The events of each (key, start, end). Sizes and times count as the decimals that they print as."""
    size, slide, windows = Fraction(str(size)), Fraction(str(slide)), defaultdict(list)
    for event in events:
        time = Fraction(str(event.time))
        for step in range(time // slide - 1, (time + size) // slide + 2):
            if step * slide - size <= time < step * slide:
                windows[event.key, float(step * slide - size), float(step * slide)].append(event)
    return windows


def sessions(events, gap):
    runs = []
    for event in sorted(events, key=lambda event: (event.key, event.time)):
        if runs and runs[-1][-1].key == event.key and event.time < runs[-1][-1].time + gap:
            runs[-1].append(event)
        else:
            runs.append([event])
    return {(run[0].key, run[0].time, run[-1].time + gap): run for run in runs}


def joined(lefts, rights, within):
    """The pairs, and the events that are in none."""
    pairs = [(a, b) for a, b in product(lefts, rights) if a.key == b.key and abs(a.time - b.time) <= within]
    paired = {event for pair in pairs for event in pair}
    return pairs, [event for event in [*lefts, *rights] if event not in paired]
