import csv
import json
import shutil

import pytest
from matplotlib.colors import to_hex

from jaxrl_apdac.families.methods import PROCGEN_METHODS
from jaxrl_apdac.report.content import Spread
from jaxrl_apdac.report.page import to_csv
from jaxrl_apdac.report.published import RANGES
from jaxrl_apdac.runs.policy_file import write_policy


def methods(built, chapter=0):
    return built.table("protocol", chapter).header[1:]


def test_scores_gap_and_normalised_mean_match_sums_done_by_hand(add, report):
    for seed, (test, train) in enumerate([(10.0, 20.0), (14.0, 21.0), (18.0, 22.0)]):
        add(seed=seed, test=test, train=train)
    built = report()
    assert built.cell("test-scores", "bigfish", "APDAC") == Spread(14, 4, 3)
    assert built.cell("train-scores", "bigfish", "APDAC") == Spread(21, 1, 3)
    assert built.cell("generalisation-gap", "bigfish", "APDAC") == Spread(7, 3, 3)  # 10, 7, 4
    assert built.cell("aggregates", "test", "Mean").value == pytest.approx((14 - 1) / (40 - 1))
    assert built.notes == ""


def test_hard_runs_are_normalised_by_the_hard_range(add, report):
    add(name="ppo-hard", difficulty="hard", test=10.0)
    assert report().cell("aggregates", "test", "Mean").value == pytest.approx(10 / 40)


def test_the_better_method_leads_the_probability_of_improvement(add, report):
    for seed, (ppo, apdac) in enumerate([(2.0, 3.0), (4.0, 5.0)]):
        add(name="ppo", seed=seed, test=ppo)
        add(name="apdac", seed=seed, test=apdac)
    built = report()
    [(x, y, chance)] = built.table("improvement").rows
    assert (x, y, chance.value) == ("APDAC", "PPO", 0.75)
    assert [cell.best for cell in built.table("test-scores").rows[0][1:3]] == [False, True]


def test_the_protocol_states_seeds_episodes_smoothing_and_departures(add, report):
    for seed in range(2):
        add(seed=seed, departures={"minibatches": (8, 16)})
    built = report(smoothing=0.1)
    protocol = dict(built.table("protocol").rows)
    assert protocol["Finished seeds per game"] == 2
    assert protocol["Steps per seed"] == 24_985_600
    assert protocol["Parameters"] == 1_199_088
    assert (protocol["Episodes per final score"], protocol["Episodes per evaluation"]) == (4, 32)
    assert built.table("departures").rows == [["APDAC", "minibatches", "8", "16", "all"]]
    caption = built.pictures()["test-curves"].caption
    assert "over 2 seeds" in caption
    assert "trailing mean over 2.5M steps" in caption


def test_an_unfinished_seed_is_drawn_and_named_but_not_scored(add, report):
    add(seed=0)
    add(seed=1, done=5, record={"failure": "the loss is NaN"})
    built = report()
    assert "seed-001: Unfinished" in built.notes
    assert built.table("seeds").rows[1][2:] == [1, 12_492_800, None, None]
    assert "seed-001: Failed: the loss is NaN" in built.notes
    assert built.cell("test-scores", "bigfish", "APDAC").seeds == 1
    assert "over 2 seeds" in built.pictures()["test-curves"].caption


def test_the_score_of_an_earlier_budget_is_not_final(add, report):
    add(steps=1000, record={"steps": 2000})
    built = report()
    assert "seed-000: Unfinished" in built.notes
    assert built.items()[0].startswith("No seed is finished")


def test_a_run_that_has_logged_nothing_still_gets_a_report(add, report):
    add(done=0)
    built = report()
    assert "seed-000: Unfinished" in built.notes
    assert not built.pictures()


def test_one_seed_has_no_deviation_or_interval_and_says_so(add, report):
    add()
    built = report()
    assert "only one seed" in built.notes
    assert built.cell("test-scores", "bigfish", "APDAC").std is None
    assert built.cell("aggregates", "test", "IQM").low is None


def test_uneven_seed_counts_are_noted(add, report):
    for name, seeds in (("ppo", 2), ("apdac", 3)):
        for seed in range(seeds):
            add(name=name, seed=seed)
    assert "uneven: There are 2 to 3 finished seeds" in report().notes


def test_a_cut_last_line_is_noted_and_the_rest_is_used(add, report):
    with (add() / "metrics.jsonl").open("a") as file:
        file.write('{"step": 2')
    built = report()
    assert "seed-000: The last line of its metrics was cut short" in built.notes
    assert "test-curves" in built.pictures()


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("run.json", "{"),
        ("run.json", '{"learning_rate": 1}'),
        ("run.json", '{"format_version": 99}'),
        ("run.json", '{"format_version": 1, "study": "procgen"}'),
        ("run.json", None),
        ("metrics.jsonl", '{"step\n{"step": 2}\n'),
        ("metrics.jsonl", "[1]\n2\n"),
        ("metrics.jsonl", '{"step": 1, "test/return": "high"}\n'),
        ("scores.json", '{"step": 24985600, "returns": {"train": [1], "test": [NaN]}}'),
        ("scores.json", '{"step": 24985600, "returns": {"train": [1], "test": []}}'),
    ],
)
def test_a_damaged_seed_is_named_and_skipped(add, report, tmp_path, file, text):
    add(seed=0)
    path = add(seed=1) / file
    path.unlink()
    if text:
        path.write_text(text)
    built = report()
    assert "bigfish/apdac/seed-001: Skipped" in built.notes
    assert str(tmp_path) not in built.notes
    assert built.cell("test-scores", "bigfish", "APDAC").seeds == 1


@pytest.mark.parametrize("key", ["departures", "versions", "code", "origin", "evaluation"])
@pytest.mark.parametrize("value", [None, [1], {"levels": 1}, {"levels": {"test": 1}}])
def test_a_record_with_a_malformed_entry_does_not_stop_the_report(add, report, key, value):
    add(seed=0)
    add(seed=1, record={key: value})
    assert report().cell("test-scores", "bigfish", "APDAC").mean == 10


def test_runs_on_all_levels_are_said_to_hold_none_out(add, report):
    add(num_levels=0)
    assert "No level is held out" in report().notes


def test_a_run_of_another_study_is_listed_as_not_covered(add, report):
    add()
    add("walker", "other", record={"study": "other"})
    assert "walker/other/seed-000: Skipped: the study 'other' is not covered" in report().notes


def test_seeds_from_two_machines_are_pooled_and_a_copy_counts_once(add, report):
    add(under="a", seed=0, test=2.0)
    add(under="a", seed=1, done=3)
    add(under="b", seed=1, test=4.0)
    built = report()
    assert built.cell("test-scores", "bigfish", "APDAC") == Spread(3, 2**0.5, 2)
    assert "a/bigfish/apdac/seed-001: Skipped: it is the same seed as b/" in built.notes


def test_a_copy_under_another_name_is_pointed_out(add, report):
    run = add().parent
    shutil.copytree(run, run.with_name("backup"))
    assert "bigfish/backup: Same settings and scores as bigfish/apdac" in report().notes


@pytest.mark.parametrize(
    "change",
    [
        {"num_levels": 500},
        {"start_level": 7},
        {"difficulty": "hard"},
        {"use_backgrounds": False},
    ],
)
def test_another_task_gets_a_part_of_its_own(add, report, change):
    add(seed=0, test=2.0)
    add(seed=1, test=4.0, **change)
    built = report()
    assert len({chapter.name for chapter in built.report.chapters}) == 2
    assert {built.cell("test-scores", "bigfish", "APDAC", i).mean for i in (0, 1)} == {2, 4}


@pytest.mark.parametrize(
    ("change", "label"),
    [
        ({"minibatches": 8}, "APDAC (minibatches=8)"),
        ({"steps": 24_969_216}, "APDAC (steps=24969216)"),
    ],
)
def test_seeds_of_one_name_that_differ_are_shown_side_by_side(add, report, change, label):
    add(seed=0, test=2.0)
    add(seed=1, test=4.0, **change)
    built = report()
    assert "kept apart" in built.notes
    assert built.cell("test-scores", "bigfish", label).mean == 4


@pytest.mark.parametrize(("adam_b1", "kinds"), [(0.9, 1), (0.5, 2)])
def test_a_seed_from_before_a_setting_existed_is_a_repeat_of_one_with_its_default(
    add, report, adam_b1, kinds
):
    add(seed=0, adam_b1=adam_b1)
    path = add(seed=1) / "run.json"
    run = json.loads(path.read_text())
    run["settings"].pop("adam_b1", None)
    path.write_text(json.dumps(run))
    assert len(methods(report())) == kinds


def test_the_papers_per_game_settings_are_one_method(add, report):
    add("bigfish", "idaac", value_epochs=9)
    add("chaser", "idaac", value_epochs=1)
    assert methods(report()) == ["IDAAC"]


def test_one_setting_for_all_games_is_one_method_though_it_departs_on_some(add, report):
    add("bigfish", "idaac", value_epochs=9)
    add("chaser", "idaac", departures={"value_epochs": (9, 1)})
    assert report().table("departures").rows == [["IDAAC", "value_epochs", "9", "1", "chaser"]]
    assert methods(report()) == ["IDAAC"]


def test_a_departure_on_one_game_splits_the_method(add, report):
    add("bigfish")
    add("chaser", departures={"minibatches": (8, 16)})
    assert methods(report()) == ["APDAC (minibatches=16)", "APDAC (minibatches=8)"]


def test_seeds_that_differ_in_precision_are_pooled_with_a_note(add, report):
    add(seed=0)
    add(seed=1, record={"precision": "bfloat16"})
    assert "differ in precision: float32, bfloat16" in report().notes


def test_an_aggregate_names_its_games_and_holds_only_methods_with_all_of_them(add, report):
    for game in ("bigfish", "maze", "miner"):
        add(game, "ppo")
    add("maze", "apdac")
    built = report()
    wide, narrow = built.table("aggregates"), built.table("aggregates-2")
    assert "Games: bigfish, maze, miner." in wide.caption
    assert {row[1] for row in wide.rows} == {"PPO"}
    assert narrow.context == {"Games": "maze"}
    assert {row[1] for row in narrow.rows} == {"PPO", "APDAC"}
    assert "Games: maze." in built.pictures()["profiles-2"].caption


def test_a_game_without_a_range_is_scored_but_not_aggregated(add, report):
    add("bigfish")
    add("pong")
    built = report()
    assert built.cell("test-scores", "pong", "APDAC").mean == 10
    assert built.table("aggregates").context == {"Games": "bigfish"}


@pytest.mark.parametrize(
    ("change", "warned"),
    [
        ({}, False),
        ({"steps": 10**6}, True),
        ({"num_levels": 0}, True),
        ({"difficulty": "hard"}, True),
        ({"restrict_themes": True}, True),
    ],
)
def test_published_scores_carry_a_warning_when_the_runs_differ(add, report, change, warned):
    add(**change)
    built = report()
    caption = built.table("published-test").caption
    assert ("apply only to easy" in caption) == warned
    assert "different pixels" in caption
    assert built.cell("published-test", "bigfish", "IDAAC [1]").mean == 18.4
    assert built.cell("published-gap", "bigfish", "PPO [3] gap").mean == 7.11  # 11.86 − 4.75


@pytest.mark.parametrize(("depth", "seeds"), [(0, 1), (1, 2), (2, 3), (3, 4)])
def test_the_folder_may_be_a_seed_a_run_a_game_or_the_root(add, report, monkeypatch, depth, seeds):
    path = add()
    add(seed=1)
    add(name="ppo")
    add("maze")
    monkeypatch.chdir([path, *path.parents][depth])
    built = report(type(path)())
    assert len(built.table("seeds").rows) == seeds
    assert "APDAC" in methods(built)


def test_games_and_names_select_runs(add, report):
    for game in ("bigfish", "maze"):
        for name in ("ppo", "apdac"):
            add(game, name)
    rows = report(games=("Big-Fish",), names=("ppo",)).table("seeds").rows
    assert [row[:2] for row in rows] == [["bigfish", "PPO"]]


def test_each_method_keeps_one_colour_of_its_own_in_every_figure(add, report, drawings):
    for name in ("ppo", "daac", "idaac", "pdac", "apdac"):
        add(name=name)
    add(name="apdac-strong", preset="strong")
    add("maze", "apdac")
    report()
    legends = {}
    for name, draw in drawings:
        for legend in draw().legends:
            pairs = zip(legend.get_texts(), legend.legend_handles, strict=True)
            legends[name] = {text.get_text(): line.get_color() for text, line in pairs}
    colours = legends["test-curves"]
    assert len(set(colours.values())) == 7  # with OpenAI's PPO
    assert list(legends["ablation"]) == ["PPO", "PDAC", "APDAC"]
    for found in legends.values():
        assert all(found[label] == colours[label] for label in found.keys() & colours.keys())


@pytest.mark.parametrize(
    ("change", "figure", "last_points"),
    [
        ({}, "train-curves", [[4e6, 4.9], [25e6, 11.86]]),
        ({"steps": 999_424}, "test-curves", [[5e5, 1.12], [1e6, 1.63]]),
        ({"steps": 10**5}, "test-curves", None),
        ({"num_levels": 500}, "test-curves", None),
        ({"difficulty": "hard"}, "train-curves", None),
        ({"restrict_themes": True}, "test-curves", None),
    ],
)
def test_openais_curve_is_drawn_and_cited_only_as_far_as_it_applies(
    add, report, drawings, change, figure, last_points
):
    add(**change)
    cited = "github.com/openai/train-procgen" in report().pictures()[figure].caption
    [axes] = dict(drawings)[figure]().axes
    _, *theirs = axes.lines
    assert cited == bool(theirs) == bool(last_points)
    if last_points:
        line, crosses = theirs
        assert crosses.get_xydata().tolist()[-2:] == last_points
        assert max(line.get_xdata()) <= 4e6


def test_the_curve_figure_plots_the_logged_test_returns(add, report, drawings):
    for seed, values in enumerate([(1, 3), (3, 9)]):
        rows = [{"step": 5 * (i + 1), "test/return": v} for i, v in enumerate(values)]
        path = add(seed=seed, steps=10) / "metrics.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    report(smoothing=0.5)
    [axes] = dict(drawings)["test-curves"]().axes
    # Smoothed, the seeds are 1, 2 and 3, 6.
    assert axes.lines[0].get_xydata().tolist() == [[5, 2], [10, 4]]
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(4 + 8**0.5)


def test_a_sweeps_values_label_its_lines_in_order_and_each_has_its_own_colour(
    add, report, drawings
):
    rates = [5e-05, 0.0001, 0.0005, 0.002, 0.01]
    for rate in rates:
        for widths in ("8,8", "16,8"):
            name = f"apdac,learning_rate={rate},hidden={widths}"
            departures = {} if rate == 0.0005 else {"learning_rate": (rate, 0.0005)}
            add(name=name, algo="apdac", departures=departures, learning_rate=rate, hidden=widths)
    assert methods(report()) == [
        f"APDAC, learning_rate={rate}, hidden={widths}"
        for rate in rates
        for widths in ("8,8", "16,8")
    ]
    [axes] = dict(drawings)["train-curves"]().axes
    assert len({line.get_color() for line in axes.lines[:10]}) == 10


def test_gymnasium_runs_get_curves_and_scores(add, report):
    for seed, (env, test) in enumerate([("ALE/Pong-v5", 1), ("ALE/Pong-v5", 3), ("my.envs:A", 7)]):
        settings = {"env": env, "algo": "ppo", "preset": "paper"}
        path = add("folder", "ppo", seed, record={"study": "gymnasium", "settings": settings})
        scores = {"step": 24_985_600, "returns": {"test": [test]}}
        (path / "scores.json").write_text(json.dumps(scores))
    built = report()
    assert set(built.pictures()) == {"test-curves", "train-curves"}
    assert built.table("scores").rows == [
        ["ALE/Pong-v5", Spread(2, 2**0.5, 2)],
        ["my.envs:A", Spread(7, None, 1)],
    ]
    assert "over 1 to 2 seeds (in brackets); episodes per seed: 1." in built.table("scores").caption


def test_a_linked_run_is_reported(add, report, tmp_path):
    add(under="runs")
    (tmp_path / "runs/bigfish/ppo").symlink_to(add(name="ppo", under="far").parent)
    (tmp_path / "runs/maze").symlink_to(tmp_path / "unmounted")
    built = report(tmp_path / "runs")
    assert methods(built) == ["PPO", "APDAC"]
    assert "maze: Skipped: it cannot be opened" in built.notes


def test_a_copy_under_another_number_counts_once_even_if_its_record_is_renumbered(add, report):
    seed = add()
    header = {"study": "procgen", "seed": 0, "step": 1, "settings": {}, "network": {}}
    write_policy(seed / "policy.safetensors", {}, header)
    shutil.copytree(seed, seed.with_name("seed-001"))
    shutil.copy(seed / "policy.safetensors", add(seed=2))
    built = report()
    assert built.cell("test-scores", "bigfish", "APDAC").seeds == 1
    assert "seed-001: Skipped: it is the same seed as" in built.notes
    assert "seed-002: Skipped: it is labelled seed 2, but is a copy of seed 0" in built.notes


def test_missing_rows_a_cut_policy_and_an_untrained_score_are_noted(add, report):
    seed = add(steps=1000, num_envs=10, rollout_steps=10)
    lines = (seed / "metrics.jsonl").read_text().splitlines(keepends=True)
    (seed / "metrics.jsonl").write_text("".join(lines[:3] + lines[4:-1]))
    (seed / "policy.safetensors").write_bytes(b"cut")
    scores = json.loads((seed / "scores.json").read_text())
    (seed / "scores.json").write_text(json.dumps(scores | {"untrained": True}))
    built = report()
    for phrase in ("2 of 10 rows, first that of step 400", "policy file is damaged", "untrained"):
        assert phrase in built.notes
    assert built.cell("test-scores", "bigfish", "APDAC").seeds == 1


def test_a_seed_that_is_being_extended_still_has_its_result(add, report, tmp_path):
    add(seed=0, steps=1000, test=2.0, under="runs")
    extended = add(seed=1, steps=1000, test=4.0, record={"steps": 2000}, under="runs")
    shutil.copytree(add(seed=1, steps=1000, test=4.0, under="then"), extended / "earlier/1000")
    built = report(tmp_path / "runs")
    assert built.cell("test-scores", "bigfish", "APDAC, 1k steps") == Spread(3, 2**0.5, 2)
    assert "seed-001: Unfinished" in built.notes


def own_method(code=None, **more):
    """The record of a run of a user's method. Earlier releases recorded no code."""
    origin = {"origin": {"label": "Mine", "derived_from": "apdac"}}
    return origin | ({"code": {"method": code} | more} if code else {})


@pytest.mark.parametrize("study", ["procgen", "gymnasium", "april", "atari"])
@pytest.mark.parametrize("game", ["bigfish", "maze"])
def test_a_users_own_field_splits_a_method_on_one_game_and_across_games(add, report, study, game):
    record = own_method("a") | {"study": study}
    if study in ("april", "atari"):
        record["origin"]["derived_from"] = "april"
    common = {"record": record, "preset": "lean", "background": "none"}
    add("bigfish", "mine", 0, cost=0.1, **common)
    add(game, "mine", 1, cost=50, **common)
    assert methods(report()) == ["Mine (cost=0.1)", "Mine (cost=50)"]


@pytest.mark.parametrize("game", ["bigfish", "maze"])
def test_a_change_in_a_methods_code_splits_it_and_says_why(add, report, game):
    add("bigfish", "mine", under="a", record=own_method("a" * 16))
    add(game, "mine", under="b", record=own_method("b" * 16))
    built = report()
    assert methods(built) == ["Mine (method code=aaaaaaaa)", "Mine (method code=bbbbbbbb)"]
    assert "Your code for this method differs between runs" in built.notes


def test_a_change_in_an_environments_code_makes_another_game_for_every_method(add, report):
    for seed, (name, code) in enumerate([("ppo", "a"), ("ppo", "b"), ("apdac", "b")]):
        add(
            "Dial",
            name,
            seed,
            test=seed,
            record={"study": "gymnasium", "code": {"environment": code}},
        )
    built = report()
    assert built.table("scores").rows == [
        ["Dial, code a", Spread(0, None, 1), None],
        ["Dial, code b", Spread(1, None, 1), Spread(2, None, 1)],
    ]
    assert "Dial: Your code for it differs between runs" in built.notes


@pytest.mark.parametrize(("later", "kinds"), [("a", 1), ("ab", 3)])
def test_a_seed_that_records_no_code_joins_later_ones_only_if_they_agree(add, report, later, kinds):
    for seed, code in enumerate([None, *later]):
        add(name="mine", seed=seed, record=own_method(code))
    built = report()
    assert len(methods(built)) == kinds
    assert ("seed-000: It records no code" in built.notes) == (kinds == 1)


def test_a_built_in_method_is_not_pooled_with_a_users_change_to_it(add, report):
    add(seed=0)
    add(seed=1, record={"code": {"method": "a"}})
    assert len(methods(report())) == 2


def test_budgets_share_a_plot_and_a_ranking_but_no_mean(add, report, drawings):
    add(seed=0, test=2.0)
    add(seed=1, test=4.0, steps=1_998_848)
    built = report()
    assert [(row[1], row[3].value) for row in built.table("ranking").rows] == [
        ("OpenAI's PPO at 25M", 4.75),
        ("APDAC, 2M steps", 4),
        ("OpenAI's PPO at 2M", 2.03),
        ("APDAC, 25M steps", 2),
    ]
    assert "Budgets differ" in built.notes
    [axes] = dict(drawings)["test-curves"]().axes
    assert [max(line.get_xdata()) for line in axes.lines[:2]] == [1_998_848, 24_985_600]
    assert axes.get_xscale() == "log"


def test_parts_are_ordered_by_number(add, report):
    for levels in (1000, 50, 200):
        add(name=f"ppo-{levels}", num_levels=levels)
    assert [x.title.split(", ")[1] for x in report().report.chapters] == [
        "50 levels",
        "200 levels",
        "1000 levels",
    ]


def test_a_users_method_has_a_colour_that_no_built_in_or_published_curve_has(add, report, drawings):
    add(name="mine", record=own_method("a"))
    report()
    mine, theirs = dict(drawings)["test-curves"]().legends[0].legend_handles
    taken = [theirs.get_color(), *(method.style.colour for method in PROCGEN_METHODS.values())]
    assert to_hex(mine.get_color()) not in map(to_hex, taken)


@pytest.mark.parametrize(
    ("rival", "ending"),
    [
        ([9.0, 10.0, 11.0], "but its interval overlaps with PPO."),
        ([1.0, 2.0, 3.0], "and its interval overlaps with no other."),
        ([1.0], "but with a single seed the order may be chance."),
    ],
)
def test_the_first_sentence_says_whether_the_lead_is_clear(add, report, rival, ending):
    for name, scores in (("ppo", rival), ("apdac", [11.0, 12.0, 13.0])):
        for seed, test in enumerate(scores):
            add(name=name, seed=seed, test=test)
    built = report()
    assert built.items()[0].startswith("On bigfish, the test return of APDAC is 12.00.")
    assert built.items()[0].endswith(ending)
    # Student's t with 2 degrees of freedom is 4.303, and the standard error is 1 / √3.
    assert built.table("ranking").rows[0][3] == pytest.approx((12, 9.516, 14.484), abs=1e-3)


@pytest.mark.parametrize(
    ("steps", "label", "bigfish"),
    [
        (1_998_848, "2M", 2.03),
        (2_449_490, "2.45M (interpolated)", (2.03 + 2.38) / 2),  # halfway in the logarithm
        (10_000_000, "10M (rough estimate)", (2.29 + 4.75) / 2),
        (1000, "250k", 0.88),
    ],
)
def test_openais_ppo_stands_beside_ours_at_as_many_steps_and_at_25m(
    add, report, steps, label, bigfish
):
    add("bigfish", steps=steps, test=0.5)
    add("maze", steps=steps, test=10.0)
    built, label = report(), f"OpenAI's PPO at {label}"
    assert built.cell("test-scores", "bigfish", label).mean == pytest.approx(bigfish)
    assert built.cell("test-scores", "bigfish", "OpenAI's PPO at 25M").mean == 4.75
    maze = built.cell("test-scores", "maze", label).mean
    [mean] = (row[3].value for row in built.table("ranking").rows if row[1] == label)
    assert mean == pytest.approx(((bigfish - 1) / 39 + (maze - 5) / 5) / 2)
    behind = f"On test levels, APDAC is behind {label} in 1 of 2 games: bigfish."
    assert (behind in built.items()) == (steps > 1000)


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_fast_is_scored_apart_on_the_games_that_it_was_tuned_on(add, report, drawings, preset):
    for game, (low, high) in RANGES["easy"].items():
        level = 0.8 if game in ("bigfish", "starpilot", "miner", "coinrun") else 0.4
        for seed, share in enumerate((level - 0.1, level + 0.1)):
            add(game, seed=seed, preset=preset, test=low + share * (high - low))
    rows = {row[0]: row[3:5] for row in report().table("ranking").rows if row[1] == "APDAC"}
    means = {"16 games": 0.5} | ({"4 tuning": 0.8, "12 other": 0.4} if preset == "fast" else {})
    assert {subset: mean.value for subset, (mean, _) in rows.items()} == pytest.approx(means)
    assert all(x.low < x.value < x.high for row in rows.values() for x in row)
    assert preset != "fast" or rows["12 other"][1].value == pytest.approx(0.4)


def test_each_row_of_the_rankings_csv_names_its_own_games(add, report):
    for game in ("bigfish", "miner", "maze"):
        add(game, preset="fast")
    rows = csv.DictReader(to_csv(report().table("ranking")).splitlines())
    assert {(row["Over"], row["Games"]) for row in rows} == {
        ("3 games", "bigfish, maze, miner"),
        ("2 tuning", "bigfish, miner"),
        ("1 other", "maze"),
    }


def test_the_main_curve_is_the_mean_of_the_games_normalised_curves(add, report, drawings):
    for game, values in (("maze", (5, 7)), ("coinrun", (10, 10))):  # both range from 5 to 10
        for seed, value in enumerate(values):
            rows = [{"step": step, "test/return": value} for step in (5, 10)]
            path = add(game, seed=seed, steps=10) / "metrics.jsonl"
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    report()
    [axes] = dict(drawings)["mean-curves"]().axes
    assert axes.lines[0].get_ydata() == pytest.approx(0.6)  # (0.2 + 1) / 2
    top = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(0.6 + 2**0.5 / 5 / 2)
