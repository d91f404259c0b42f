import json
import subprocess
import sys

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from orthostat.cli import app
from tests.helpers import quick
from tests.simulators.did import panel
from tests.simulators.unconfounded import study

FORMULA = "y ~ t | x + g | w"
DATA = study(300).round(4)
CLEAN = DATA.to_csv(index=False)


def run(*arguments, command="cate", formula=FORMULA):
    return CliRunner().invoke(
        app, [command, formula, *map(str, arguments), "--learner", "linear", "--target", "linear"]
    )


def estimate(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["tables"]["Average effects"][0]["estimate"]


def expected(data=DATA):
    return pytest.approx(quick(FORMULA, data).ate()["estimate"].iloc[0])


@pytest.mark.parametrize(
    ("suffix", "writer"),
    [("csv", "to_csv"), ("csv.gz", "to_csv"), ("dta", "to_stata"), ("parquet", "to_parquet"), ("xlsx", "to_excel")],
)
def test_each_format_gives_the_librarys_result(tmp_path, suffix, writer):
    getattr(DATA, writer)(path := tmp_path / f"data.{suffix}")
    assert estimate(path) == expected()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeff" + CLEAN, []),
        (CLEAN.replace("\n", "\r\n"), []),
        ("Savings survey, wave 2\n\n" + CLEAN, []),
        (CLEAN.replace("\n", "\n,,,,,\n\n", 5), []),
        (CLEAN.replace(",", " , "), []),
        (CLEAN.replace("\n", ",\n"), []),
        (DATA.to_csv(index=False, sep="\t"), []),
        (DATA.to_csv(index=False, sep=";"), []),
        (DATA.to_csv(index=False, sep=";", decimal=","), ["--decimal", ","]),
    ],
    ids=range(9),
)
def test_files_as_people_save_them(tmp_path, text, options):
    (path := tmp_path / "data.csv").write_bytes(text.encode())
    assert estimate(path, *options) == expected()


@pytest.mark.parametrize(("marker", "options"), [(".", []), ("-99", ["--na", "-99"])])
def test_missing_markers(tmp_path, marker, options):
    DATA.assign(x=DATA.x.mask(DATA.index < 3)).to_csv(path := tmp_path / "data.csv", na_rep=marker)
    assert estimate(path, *options) == expected(DATA[3:])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DATA.to_csv(index=False, sep=";", decimal=",").encode(), "--decimal"),
        (
            DATA.assign(w=[f"{i + 1}.{i:03}" for i in range(300)]).to_csv(index=False, sep=";").encode(),
            "thousands mark",
        ),
        (CLEAN.replace(",a", ",é").encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.replace("z", "x", 1).encode(), "more than one column named 'x'"),
        ((CLEAN + "1,1,1,1,1,a,7,7\n").encode(), "more fields"),
        (pd.concat([DATA, DATA.sum(numeric_only=True).to_frame().T]).to_csv(index=False).encode(), "totals"),
        (DATA.assign(t=DATA.t.map({0: "red", 1: "blue"})).to_csv().encode(), "--baseline"),
        (b"", "data.csv"),
    ],
    ids=range(9),
)
def test_a_doubtful_file_gets_one_message(tmp_path, content, message):
    (path := tmp_path / "data.csv").write_bytes(content)
    result = run(path)
    assert (
        result.exit_code == 1
        and not result.stdout
        and message in result.stderr
        and len(result.stderr.splitlines()) == 1
    )


def test_stata_labels_reach_the_report(tmp_path):
    data = DATA.assign(y=1 * (DATA.y > 0), educ=DATA.index % 9 + 8)
    values = {"t": {0: "waiting", 1: "enrolled"}, "y": {0: "no", 1: "yes"}, "educ": {16: "college"}}
    data.to_stata(path := tmp_path / "data.dta", variable_labels={"y": "Has savings"}, value_labels=values)
    result = run(path, "--report", tmp_path / "out.html", formula="y ~ t | educ")
    page = (tmp_path / "out.html").read_text("utf-8")
    assert (
        "Has savings" in page and "enrolled vs waiting" in page and "educ[T." not in page and "college" in result.stderr
    )


def test_predictions_are_written_for_each_row(tmp_path):
    (path := tmp_path / "data.csv").write_text(CLEAN)
    assert run(path, "--predictions", tmp_path / "out.csv").exit_code == 0
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["effect"], quick(FORMULA, DATA).predict())


@pytest.mark.parametrize(("suffix", "reader"), [("csv", pd.read_csv), ("xlsx", pd.read_excel)])
def test_exported_text_cannot_become_a_formula(tmp_path, suffix, reader):
    DATA.assign(t=DATA.t.map({0: "control", 1: "=1+1"})).to_csv(path := tmp_path / "data.csv")
    assert run(path, "--cost", "1", "--predictions", tmp_path / f"out.{suffix}", command="policy").exit_code == 0
    assert set(reader(tmp_path / f"out.{suffix}")["arm"]) == {"control", "'=1+1"}


def test_the_input_is_never_overwritten(tmp_path):
    (path := tmp_path / "data.csv").write_text(CLEAN)
    for option in ("--report", "--predictions"):
        assert "would overwrite" in run(path, option, tmp_path / "." / "data.csv").stderr
    assert path.read_text() == CLEAN


def test_regress_and_did(tmp_path):
    panel(200).to_csv(path := tmp_path / "data.csv")
    assert "p-norm (p = 3)" in run(path, "--p", "3", command="regress", formula="y ~ x").stdout
    assert "Effects by period" in run(path, "--unit", "id", "--time", "year", command="did", formula="y ~ t | x").stdout


def test_help_loads_nothing_heavy():
    output = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "orthostat", "cate", "--help"], capture_output=True, text=True
    )
    assert "--cluster" in output.stdout and "numpy" not in output.stderr
