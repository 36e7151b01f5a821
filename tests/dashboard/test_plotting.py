from hypothesis import example, given
from hypothesis import strategies as st

from ctpsrl_client.display.scales import Axis

FIGURES = st.integers(-(10**6), 10**6)


@given(st.lists(FIGURES, min_size=1, max_size=4), st.integers(-12, 12))
@example([0], 0)
@example([-3, -3], -1)
def test_an_axis_holds_its_values_and_each_label_is_the_value_at_its_tick(figures, exponent):
    values = [figure * 10.0**exponent for figure in figures]
    axis = Axis.over(values)
    assert all(0 <= axis.place(value) <= 100 for value in values)
    assert 2 <= len(axis.ticks) <= 7
    for tick in axis.ticks:
        assert abs(axis.place(float(tick.label.replace(",", ""))) - tick.place) < 0.01
