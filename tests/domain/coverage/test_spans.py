"""The arithmetic by which history is joined to a range, against sets of heights."""

from hypothesis import given
from hypothesis import strategies as st

from prism_domain.coverage.spans import Span, chosen, inside, united, without

SPAN = st.builds(Span, st.integers(0, 30), st.integers(0, 30))
SPANS = st.lists(SPAN, max_size=5)


def heights(spans):
    return {height for first, last in spans for height in range(first, last + 1)}


@given(SPANS, SPANS, SPAN)
def test_no_height_is_gained_or_lost(spans, holes, bounds):
    assert heights(united(spans)) == heights(spans)
    assert heights(without(spans, holes)) == heights(spans) - heights(holes)
    assert heights(inside(spans, bounds)) == heights(spans) & heights([bounds])


@given(SPANS, st.none() | st.integers(0, 30))
def test_the_chosen_range_is_unbroken_as_long_as_can_be_and_the_nearest(spans, upto):
    every, found = heights(spans), chosen(spans, upto)
    assert bool(found) == bool(every)
    if found:
        assert heights([found]) <= every and not {found.first - 1, found.last + 1} & every
        nearest = max({h for h in every if upto is None or h <= upto} or every)
        assert found.first <= nearest <= found.last
