import envpool
import numpy as np
import pytest

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.atari import HEIGHTS, Atari, Playheads, Rules, games
from jaxrl_apdac.envs.pool import Pool
from jaxrl_apdac.envs.videos.bank import Clips
from jaxrl_apdac.training.games import Games
from jaxrl_apdac.training.seeds import streams_for

STREAMS = np.array([11, 12], np.int32)
VIEWS = ("image", "clean", "foreground")


def play(env, steps, actions=4):
    random = np.random.default_rng(0)
    return [env.reset(), *(env.step(random.integers(actions, size=2)) for _ in range(steps))]


def flat_clips(*lengths):
    """Frame i is all grey level i."""
    levels = np.arange(sum(lengths), dtype=np.uint8)[:, None, None]
    frames = np.broadcast_to(levels, (len(levels), 210, 160))
    return Clips(frames, np.cumsum([0, *lengths[:-1]]), np.array(lengths))


@pytest.mark.parametrize("game", ["pong", "space_invaders"])
def test_without_a_background_frames_are_envpools_own_within_one_grey_level(game):
    ours = play(Atari(Rules(game=game), "none", STREAMS, VIEWS), 60)
    pool = envpool.make(games()[game], "gymnasium", num_envs=2, env_seed=STREAMS.tolist())
    random = np.random.default_rng(0)
    theirs = [pool.reset()[0], *(pool.step(random.integers(4, size=2))[0] for _ in range(60))]
    for step, stack in zip(ours, theirs, strict=True):
        gap = np.asarray(step.obs["image"], int) - stack.transpose(0, 2, 3, 1)
        assert np.abs(gap).max() <= 1


@pytest.mark.parametrize("background", ["noise", flat_clips(3, 4)], ids=["noise", "natural"])
def test_a_background_changes_no_sprite_and_leaves_no_clean_halo(background):
    obs = play(Atari(Rules(game="pong"), background, STREAMS, VIEWS), 30)[-1].obs
    image, clean, sprites = (np.asarray(obs[view], int) for view in VIEWS)
    assert (sprites == 255).mean() > 0.1
    assert (image == clean)[sprites == 255].all()
    assert (image != clean)[sprites == 0].mean() > 0.98
    assert (image != clean)[(sprites > 0) & (sprites < 200)].mean() > 0.9


def test_clutter_replaces_the_clips_for_its_share_of_the_time_and_spares_the_sprites():
    black = Clips(np.zeros((1, 210, 160), np.uint8), np.array([0]), np.array([1]))
    env = Atari(Rules(game="pong"), black, np.arange(16, dtype=np.int32), VIEWS, clutter=0.25)
    env.reset()
    cluttered = []
    for _ in range(400):
        obs = env.step(np.zeros(16, int)).obs
        image, clean, sprites = (np.asarray(obs[view])[..., -1] for view in VIEWS)
        assert (image == clean)[sprites == 255].all()
        cluttered.append((image * (sprites == 0)).any((1, 2)))
    assert np.mean(cluttered) == pytest.approx(0.25, abs=0.1)
    changes = np.diff(cluttered, axis=0).sum(0)
    assert changes.mean() > 1
    assert changes.max() <= 8  # a scene lasts 50 steps


def test_pongs_paddles_stand_out_from_added_noise_far_more_than_from_replacing_noise():
    contrasts = {}
    for background in ("noise", "added-noise"):
        obs = play(Atari(Rules(game="pong"), background, STREAMS, VIEWS), 30)[-1].obs
        image, clean, sprites = (np.asarray(obs[view], int)[:, 14:77] for view in VIEWS)
        assert (image == clean)[sprites == 255].all()
        paddles, behind = image[(sprites == 255) & (clean < 200)], image[sprites == 0]
        contrasts[background] = (paddles.mean() - behind.mean()) / behind.std()
    assert contrasts == pytest.approx({"noise": 0.7, "added-noise": 2.1}, abs=0.1)


def test_noise_differs_by_step_and_stream_but_not_by_company():
    pair = play(Atari(Rules(game="pong"), "noise", STREAMS, VIEWS), 1)[-1].obs["image"]
    swapped = play(Atari(Rules(game="pong"), "noise", STREAMS[::-1].copy(), VIEWS), 0)[0].obs
    assert (pair[0] != pair[1]).mean() > 0.7
    assert (pair[..., 2] != pair[..., 3]).mean() > 0.7
    np.testing.assert_array_equal(pair[0, ..., 0], swapped["image"][1, ..., 0])


def test_a_clip_plays_a_frame_a_step_from_a_random_place_and_another_follows():
    playheads = Playheads(flat_clips(10, 10), np.arange(40, dtype=np.int32))
    shown = np.array([playheads.frames(np.full(40, step == 0))[:, 0, 0] for step in range(15)], int)
    assert len(set(shown[0])) > 12
    at_end = shown[:-1] % 10 == 9
    assert (np.diff(shown, axis=0)[~at_end] == 1).all()
    assert set(shown[1:][at_end]) == {0, 10}


def test_a_time_limit_gives_the_true_last_stack_and_opens_a_new_one():
    cut = play(Atari(Rules(game="pong", time_limit=25), "none", STREAMS, VIEWS), 25)[-1]
    uncut = play(Atari(Rules(game="pong"), "none", STREAMS, VIEWS), 25)[-1]
    assert cut.truncated.all()
    assert not cut.terminated.any()
    np.testing.assert_array_equal(cut.final_obs["image"], uncut.obs["image"])
    assert (cut.obs["image"] == cut.obs["image"][..., :1]).all()
    assert (cut.obs["image"] != uncut.obs["image"]).any()


def test_environments_and_seeds_play_different_games():
    streams = [streams_for(seed, "train", 0, 64) for seed in range(5)]
    assert len(set(np.concatenate(streams))) == 5 * 64
    env = Atari(Rules(game="space_invaders"), "none", np.concatenate([s[:2] for s in streams]))
    env.reset()
    for _ in range(80):
        frames = np.asarray(env.step(np.ones(10, int)).obs["image"])
    assert len({frame.tobytes() for frame in frames}) >= 7  # of 30 possible openings
    assert len({pair.tobytes() for pair in frames.reshape(5, -1)}) == 5


@pytest.mark.parametrize(("game", "limit"), [("breakout", 30), ("space_invaders", 400)])
def test_a_logged_return_is_the_raw_score_of_one_whole_game_also_with_episodic_life(game, limit):
    rules = Rules(game=game, time_limit=limit, episodic_life=True)
    own = Games(lambda s: Atari(rules, "none", s, VIEWS), [0, 1], 1, 0, None, None)
    random, lives_lost, totals = np.random.default_rng(0), 0, []
    scores, lengths = np.zeros((2, 2))
    for _ in range(12 if limit == 30 else 2):
        steps = [own.step(random.integers(4, size=2)) for _ in range(limit)]
        lives_lost += sum((step.terminated & ~step.game_over).sum() for step in steps)
        expected = [None, None]
        for step in steps:
            scores, lengths = scores + step.reward, lengths + 1
            for row in np.flatnonzero(step.game_over):
                # Only Space Invaders has the time to lose its last life.
                assert lengths[row] == limit or limit > lengths[row] > 300
                expected[row] = {"x/return": scores[row], "x/episode_length": lengths[row]}
                totals.append(scores[row])
                scores[row] = lengths[row] = 0
        assert own.report("x") == [row | {"x/episodes": 1} for row in expected]
    assert lives_lost
    assert max(step.reward.max() for step in steps) > 1 or game == "breakout"
    assert sum(totals) > 0 or game == "breakout"


@pytest.mark.parametrize("episodic_life", [False, True])
def test_fire_is_pressed_to_open_a_game_and_not_after_a_lost_life(episodic_life):
    env = Atari(Rules(game="breakout", episodic_life=episodic_life), "none", STREAMS)
    env.reset()
    steps = [env.step(np.zeros(2, int)) for _ in range(200)]
    # The first ball is served and lost. The second waits for the agent.
    assert env._lives.tolist() == [4, 4]
    assert sum(step.terminated for step in steps).tolist() == [episodic_life] * 2


def test_a_tall_game_is_envpools_with_the_rest_of_its_screen():
    rules = Rules(game="king_kong", noop_max=1, time_limit=150)
    ours, random = rules.pool(STREAMS, 1), np.random.default_rng(0)
    options = {"img_height": 210, "img_width": 160, "stack_num": 1, "max_episode_steps": 150}
    theirs = Pool("KingKong-v5", ("lives",), 2, 1, keep_final=True, noop_max=1, **options)
    ours.reset(ours.ids), theirs.reset(theirs.ids)
    steps = []
    for actions in random.integers(6, size=(160, 2)):
        steps.append(step := ours.step_all(actions, None))
        final = step.final_obs[:, :, :210] if step.truncated.any() else None
        cropped = step._replace(obs=step.obs[:, :, :210], final_obs=final)
        np.testing.assert_equal(cropped, theirs.step_all(actions, None))
    assert steps[149].truncated.all()
    assert len({step.obs[0, 0, 210:].tobytes() for step in steps}) > 5


def test_a_tall_game_begins_anew_as_it_ends_whatever_its_company():
    def played(streams):
        pool = Rules(game="pooyan").pool(streams, 1)
        pool.reset(pool.ids)
        return [pool.step_all(np.zeros(len(streams), int), None) for _ in range(400)]

    pair, alone = played(STREAMS), played(STREAMS[1:])
    assert [step.obs[1].tobytes() for step in pair] == [step.obs[0].tobytes() for step in alone]
    end = next(time for time, step in enumerate(alone) if step.terminated[0])
    assert (alone[end].obs != alone[end].final_obs).any()
    assert alone[end].info["lives"] == alone[0].info["lives"]
    assert not any(step.terminated[0] for step in alone[end + 1 :])


@pytest.mark.parametrize("background", ["noise", flat_clips(3, 4)], ids=["noise", "natural"])
def test_the_player_at_the_foot_of_a_tall_screen_is_seen_before_any_background(background):
    def feet(action):
        env = Atari(Rules(game="king_kong"), background, STREAMS[:1])
        env.reset()
        return np.array([env.step([action]).obs["image"][0, 71:, :, -1] for _ in range(200)])

    assert (feet(3) != feet(4)).any((1, 2)).sum() > 30


@pytest.mark.slow
def test_the_tall_games_are_all_listed():
    import ale_py

    for game in games():
        (console := ale_py.ALEInterface()).loadROM(ale_py.roms.get_rom_path(game))
        assert console.getScreenDims() == (HEIGHTS.get(game, 210), 160), game
        assert len(console.getMinimalActionSet()) == Rules(game=game).spec().num_actions


def test_input_that_would_crash_envpool_is_refused_by_name():
    with pytest.raises(InputError, match="noop_max must be at least 1"):
        Rules(game="pong", noop_max=0)
    env = Atari(Rules(game="pong"), "none", STREAMS, VIEWS)
    env.reset()
    for actions in ([0, 6], [0, 10**6], [-1, 0], [0], [0, 0, 0], [0.5, 0]):
        with pytest.raises(InputError, match="actions must be"):
            env.step(np.array(actions))


@pytest.mark.long
def test_every_game_plays_and_the_sampled_background_is_the_most_common_grey_or_nearly():
    from jaxrl_apdac.ops.images import foreground

    assert len(games()) >= 104
    for game in games():
        rules = Rules(game=game)
        pool, random = rules.pool(STREAMS[:1], 1), np.random.default_rng(0)
        pool.reset(pool.ids)
        for _ in range(20):
            screen = pool.step_all(random.integers(rules.spec().num_actions, size=1), None).obs[
                0, 0
            ]
        share = np.bincount(screen.ravel()).max() / screen.size
        assert 1 - foreground(screen).mean() > share - 0.03, game


@pytest.mark.long
def test_the_pool_of_ten_seeds_runs_a_thousand_steps():
    pool = Rules(game="pong", time_limit=600).pool(streams_for(0, "train", 0, 640), 2)
    pool.reset(pool.ids)
    assert sum(pool.step_all(np.zeros(640, int), None).truncated.sum() for _ in range(1000)) == 640
