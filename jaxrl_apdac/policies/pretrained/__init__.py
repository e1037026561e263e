"""The policies that come with the package, which `pretrained:NAME` stands for in place of a path.

Each is a `NAME.safetensors` as training wrote it. The `NAME.json` beside it states the command,
commit and hardware that trained it, and its final scores.
"""

import json
from pathlib import Path

from jaxrl_apdac.base.checks import choose

_PREFIX = "pretrained:"
_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.safetensors"))


def name_in(path: Path) -> str | None:
    """The policy that `path` asks for, if any. A user's file with that very name comes first."""
    text = str(path)
    if not text.casefold().startswith(_PREFIX) or path.exists():
        return None
    return choose("pretrained policy", text[len(_PREFIX) :], names())


def locate(path: Path) -> Path:
    """Return the file that `pretrained:NAME` stands for, and any other path as it is."""
    name = name_in(path)
    return _FOLDER / f"{name}.safetensors" if name else path


def provenance(name: str) -> str:
    """Say how a policy was trained, and what it scored."""
    card = json.loads((_FOLDER / f"{name}.json").read_bytes())
    scores = ", ".join(f"{key} {mean:g}" for key, mean in card["mean_returns"].items())
    return (
        f"{_PREFIX}{name} is one seed, trained at commit {card['commit']} on {card['hardware']}:\n"
        f"  {card['command']}\n"
        f"Its mean returns over {card['episodes']} episodes a set were: {scores}.\n"
    )
