"""The commands that set up and check a checkout name only packages and files that they have."""

import os
import re
import shutil
import subprocess
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
TEXT = (ROOT / "pyproject.toml").read_text()
PROJECT = tomllib.loads(TEXT)["project"]
CHECKOUT = tomllib.loads(TEXT)["tool"]["uv"]["dependency-metadata"][0]


def test_a_checkout_pins_every_dependency_to_a_version_that_the_package_allows():
    # Under another name or version, uv would ignore the list.
    for key in ("name", "version", "requires-python"):
        assert CHECKOUT[key] == PROJECT[key]
    pins = {pin.name: pin.specifier for pin in map(Requirement, CHECKOUT["requires-dist"])}
    extras = [PROJECT["optional-dependencies"][name] for name in CHECKOUT["provides-extras"]]
    for needs in (PROJECT["dependencies"], *extras):
        for need in map(Requirement, needs):
            [pin] = pins[need.name]
            assert pin.operator == "=="
            assert pin.version in need.specifier, need


def test_the_recipes_for_accelerators_name_the_tested_jax():
    """Left free, uv would go back to an old JAX wherever an index lacks the plug-in."""
    pages = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    [pin] = set(re.findall(r'--with "jax\[\w+\](.*?)"', pages))
    assert f"jax{pin}" in CHECKOUT["requires-dist"]


def test_each_cuda_extra_installs_one_plugin():
    """JAX's own extra `cuda` means CUDA 12, and two plug-ins in one environment conflict."""
    extras = PROJECT["optional-dependencies"]
    for name, plugin in {"cuda": "jax-cuda13-plugin", "cuda12": "jax-cuda12-plugin"}.items():
        [of_jax] = Requirement(extras[name][0]).extras
        needs = map(Requirement, metadata.requires("jax"))
        chosen = [x.name for x in needs if x.marker and x.marker.evaluate({"extra": of_jax})]
        assert [package for package in chosen if package.endswith("plugin")] == [plugin]


def test_each_recipe_for_cuda_12_keeps_a_cudnn_that_runs_on_a_v100():
    needs = {x.name: x for x in map(Requirement, PROJECT["optional-dependencies"]["cuda12"])}
    allowed = needs["nvidia-cudnn-cu12"].specifier
    assert list(allowed.filter(["9.10.2.21", "9.11.0.98"])) == ["9.10.2.21"]
    pages = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    recipes = re.findall(r'--with "jax\[cuda12\].*', pages)
    assert recipes
    assert all(f'--with "nvidia-cudnn-cu12{allowed}"' in recipe for recipe in recipes)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("uv"), reason="it needs uv")
def test_uv_resolves_a_checkout_although_an_extra_names_a_package_that_does_not_exist(tmp_path):
    extras = "[project.optional-dependencies]\n"
    text = TEXT.replace(extras, extras + 'absent = ["jaxrl-apdac-no-such-package"]\n')
    assert text != TEXT
    (tmp_path / "pyproject.toml").write_text(text)
    # The tests' own cache folder would hide what uv has already downloaded.
    env = {name: value for name, value in os.environ.items() if name != "XDG_CACHE_HOME"}
    subprocess.run([shutil.which("uv"), "lock", "--project", tmp_path], env=env, check=True)
    names = {own["name"] for own in tomllib.loads((tmp_path / "uv.lock").read_text())["package"]}
    assert {"jax", "pytest"} <= names
    assert not [
        name for name in names if name.startswith(("libtpu", "nvidia", "torch", "jax-cuda"))
    ]


def test_every_test_that_a_script_or_a_page_names_exists():
    """Some scripts run late in CI or only once a week, so a renamed test would go unnoticed."""
    files = [*ROOT.glob(".ci/*"), *ROOT.glob(".github/**/*.yml"), *ROOT.glob("*.md")]
    text = "\n".join(file.read_text() for file in (*files, *ROOT.glob("docs/*.md")))
    named = set(re.findall(r"\b(tests/[\w/]+(?:\.\w+)?)(?:::(\w+))?", text))
    assert named
    for path, function in named:
        assert (ROOT / path).exists(), path
        assert not function or f"def {function}(" in (ROOT / path).read_text(), function
