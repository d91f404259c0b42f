"""Every rendering has every result."""

import json

from orthostat.report.document import Section
from orthostat.report.numbers import number
from orthostat.results.effects import EffectResult
from tests.helpers import quick


def test_the_anderson_rubin_set_is_in_every_rendering(data):
    fit = quick("y ~ t | 1 | w", data.assign(offer=data.t | (data.z > 0)), instrument="offer")
    (interval,) = fit.anderson_rubin().to_dict("records")
    summary = fit.summary()
    content = json.loads(summary.as_json())
    (row,) = content["tables"]["Anderson-Rubin set"]
    assert row.items() >= interval.items()
    assert any("first-stage F" in note for note in content["notes"])
    for text in (summary.as_text(), summary.as_latex(), summary.as_html()):
        assert number(interval["conf_high"]) in text.partition("Anderson-Rubin set")[2]


class WithSection(EffectResult):
    def _story(self, writer):
        story = super()._story(writer)
        story.sections["spillovers"] = Section("Neighbours", ["They gain too."])
        return story


def test_a_section_with_a_new_key_is_in_every_rendering(data, tmp_path):
    plain = quick("y ~ t", data)
    fit = WithSection(plain._fit, plain.call)
    summary = fit.summary()
    page = fit.report(tmp_path / "report.html").read_text("utf-8")
    for text in (page, summary.as_text(), summary.as_latex(), summary.as_html(), summary.as_json()):
        assert text.count("They gain too.") == 1
    assert "<h2>Neighbours</h2>" in page
