import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl_apdac.report import statistics
from jaxrl_apdac.report.content import Curve, Interval, Spread
from jaxrl_apdac.report.learning import band, smooth

quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)
scores = st.integers(-20, 30).map(lambda tenths: tenths / 10)
seeds = st.lists(scores, min_size=1, max_size=6).map(np.array)

TWO_GAMES = [np.array([0.0, 0.2, 0.4, 1.4]), np.array([0.1, 0.5, 0.9, 2.1])]


def curve(steps, values):
    return Curve(np.array(steps, float), np.array(values, float))


def test_aggregates_match_sums_done_by_hand():
    # Sorted: 0 0.1 | 0.2 0.4 0.5 0.9 | 1.4 2.1
    assert statistics.iqm(TWO_GAMES) == pytest.approx(2.0 / 4)
    assert statistics.mean(TWO_GAMES) == pytest.approx((0.5 + 0.9) / 2)
    # Shortfalls: 1 0.8 0.6 0 and 0.9 0.5 0.1 0
    assert statistics.optimality_gap(TWO_GAMES) == pytest.approx(3.9 / 8)
    assert statistics.median([*TWO_GAMES, np.array([0.6])]) == pytest.approx(0.6)


def test_profile_counts_scores_strictly_above_each_threshold():
    shares = statistics.profile(TWO_GAMES, np.array([-1.0, 0.5, 2.1]))
    assert shares == pytest.approx([1, 3 / 8, 0])


def test_improvement_averages_games_and_counts_ties_half():
    ours, theirs = [np.array([1.0, 3.0]), np.array([0.0])], [np.array([1.0, 2.0]), np.array([5.0])]
    # First game: a tie, a loss and two wins make 2.5 of 4. Second game: 0.
    assert statistics.improvement(ours, theirs) == pytest.approx(0.625 / 2)


def test_a_game_with_more_seeds_weighs_no_more():
    games = [np.array([0.0, 0.3, 0.6]), np.array([1.0])]
    assert statistics.mean(games) == pytest.approx((0.3 + 1) / 2)
    # Weights 1/6 1/6 1/6 1/2, less a quarter at each end: 0, 1/12, 1/6, 1/4.
    assert statistics.iqm(games) == pytest.approx((0.3 / 12 + 0.6 / 6 + 1 / 4) * 2)
    assert statistics.profile(games, np.array([0.9])) == pytest.approx([0.5])


def test_spread_is_the_sample_deviation_and_absent_for_one_seed():
    assert statistics.spread([1.0, 3.0, 5.0]) == Spread(3, 2, 3)  # √((4 + 0 + 4) / 2)
    assert statistics.spread([1.0]) == Spread(1, None, 1)


def test_bootstrap_redraws_seeds_within_each_game_only():
    games = [np.array([0.0, 1.0]), np.array([10.0, 10.0, 10.0])]
    # The first game's mean is 0 or 1 a quarter of the time each; the second's is always 10.
    assert statistics.estimate(statistics.mean, games, 1000) == [Interval(5.25, 5.0, 5.5)]


def test_bootstrap_interval_is_95_percent_and_repeatable():
    games = [np.repeat([0.0, 1.0], 200)]
    [found] = statistics.estimate(statistics.mean, games, 4000)
    # 0.5 ± 1.96 · 0.5 / √400
    assert found == pytest.approx((0.5, 0.451, 0.549), abs=0.003)
    twice = [statistics.estimate(statistics.mean, TWO_GAMES, 100) for _ in range(2)]
    assert twice[0] == twice[1]


def test_one_seed_on_any_game_gives_no_interval():
    games = [np.array([0.0, 1.0]), np.array([1.5])]
    assert statistics.estimate(statistics.mean, games, 100) == [Interval(1.0)]


@quick
@given(st.integers(1, 7).flatmap(lambda n: st.lists(st.tuples(*[scores] * n), min_size=1)))
def test_iqm_with_equal_seed_counts_is_scipys_trimmed_mean(rows):
    expected = scipy.stats.trim_mean(np.ravel(rows), 0.25)
    assert statistics.iqm(list(np.array(rows))) == pytest.approx(expected, abs=1e-9)


@quick
@given(st.lists(st.tuples(seeds, seeds), min_size=1, max_size=4))
def test_improvement_is_the_mean_mann_whitney_statistic(pairs):
    shares = [scipy.stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in pairs]
    assert statistics.improvement(*zip(*pairs, strict=True)) == pytest.approx(np.mean(shares))


@quick
@given(st.lists(seeds, min_size=1, max_size=4))
def test_a_batch_of_resamples_is_aggregated_like_each_alone(games):
    other = [game[::-1] * 2 for game in games]
    batch = [np.stack(pair) for pair in zip(games, other, strict=True)]
    for f in (statistics.iqm, statistics.mean, statistics.median, statistics.optimality_gap):
        assert f(batch) == pytest.approx(np.array([f(games), f(other)]), abs=1e-9)


def test_smoothing_window_is_in_steps_and_never_looks_ahead():
    raw = curve([10, 20, 30, 100], [1, 3, 8, 5])
    assert smooth(raw, 10).values == pytest.approx([1, 2, 5.5, 5])
    assert smooth(raw, 0).values == pytest.approx(raw.values)


def test_band_interpolates_between_evaluations_but_never_extends_a_seed():
    found = band([curve([0, 20], [0, 4]), curve([0, 10, 30], [2, 6, 10])])
    assert found.steps.tolist() == [0, 10, 20, 30]
    assert found.mean == pytest.approx([1, 4, 6, 10])
    assert found.std == pytest.approx([2**0.5, 8**0.5, 8**0.5, np.nan], nan_ok=True)
    assert found.complete.tolist() == [True, True, True, False]
