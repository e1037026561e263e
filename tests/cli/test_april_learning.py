import pytest

from jaxrl_apdac.runs.records import read_metrics


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_the_state_agent_learns_navworld(command, tmp_path):
    flags = "--env navworld --algo state --preset small --steps 100k --eval-every 1M"
    assert command("april", *flags.split(), "--out", tmp_path).status == 0
    first, *_, last = read_metrics(tmp_path / "navworld/state-small/seed-000")[0]
    assert first["inter/return"] < 0.2
    assert last["inter/return"] > 0.8
