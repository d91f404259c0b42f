"""Options are declared once, and reach Python's own tools and the command line."""

import inspect
import json
import pydoc

import pytest
from typer.testing import CliRunner

import orthostat
from orthostat.cli import app
from orthostat.designs.entry import ENTRY_POINTS
from tests.simulators.entry_game import markets

SHARED = {
    "learner": "auto",
    "cluster": None,
    "weights": None,
    "missing": "drop",
    "folds": None,
    "repeats": 1,
    "scheme": "dml2",
    "seed": 0,
    "n_jobs": None,
    "progress": None,
}
# A written loss cannot be typed in a shell.
COMMANDS = [name for name in ENTRY_POINTS if name != "learn"]


def parameters(name):
    return inspect.signature(getattr(orthostat, name)).parameters


def keywords(name):
    return {key: own.default for key, own in parameters(name).items() if own.kind is own.KEYWORD_ONLY}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_signature_has_the_shared_keywords(name):
    positional = [key for key in parameters(name) if key not in keywords(name)]
    assert positional == (["formula", "data"] if name in COMMANDS else ["loss", "formula", "data"])
    assert keywords(name).items() >= SHARED.items()
    assert name in orthostat.__all__


def test_a_design_has_its_own_keywords_and_no_others():
    assert "instrument" in keywords("cate")
    assert "instrument" not in keywords("regress")
    assert keywords("cate")["target"] == "auto"
    assert keywords("entry_game")["target"] == "linear"
    with pytest.raises(TypeError, match=r"^regress\(\) got an unexpected keyword argument 'instrument'"):
        orthostat.regress("y ~ x", None, instrument="z")


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_help_describes_every_argument(name):
    described = pydoc.render_doc(getattr(orthostat, name), renderer=pydoc.plaintext).partition("Args:")[2]
    assert [key for key in parameters(name) if f" {key}: " not in described] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_subcommand_has_an_option_for_every_keyword(name):
    result = CliRunner().invoke(app, [name.replace("_", "-"), "--help"])
    assert result.exit_code == 0
    renamed = {option.name: option.shell.flag for option in ENTRY_POINTS[name].call.options() if option.shell}
    flags = [renamed.get(key) or f"--{key.replace('_', '-')}" for key in keywords(name)]
    assert [flag for flag in flags if f"  {flag}" not in result.stdout.replace(" / ", "/")] == []


def test_the_entry_games_subcommand_gives_the_librarys_result(tmp_path):
    data = markets(1000)
    data.to_csv(tmp_path / "markets.csv")
    arguments = ["a ~ b | x | w", str(tmp_path / "markets.csv"), "--learner", "linear", "--seed", "3", "--json"]
    rows = json.loads(CliRunner().invoke(app, ["entry-game", *arguments]).stdout)["tables"]["Coefficients"]
    expected = orthostat.entry_game("a ~ b | x | w", data, learner="linear", seed=3).tidy()["estimate"]
    assert {row["name"]: row["estimate"] for row in rows} == pytest.approx(expected.to_dict())
