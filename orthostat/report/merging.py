"""Merge the documents of several outcomes into one. What they all say is said once."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import pandas as pd

from orthostat.report.document import Block, Document, Figures, Listing, Section, Table, Verdicts, fact_text

H = TypeVar("H", bound=Hashable)
STATUSES = ("fail", "warn", "unknown", "ok")


def _speakers(said: Mapping[str, Iterable[H]]) -> dict[H, list[str]]:
    """The outcomes for which each thing is said."""
    speakers = defaultdict(list)
    for outcome, things in said.items():
        for thing in dict.fromkeys(things):
            speakers[thing].append(outcome)
    return speakers


def _about(outcomes: Sequence[str], text: str, count: int) -> str:
    return text if len(outcomes) == count else f"For {', '.join(outcomes)}: {text}"


def attributed(said: Mapping[str, Iterable[str]], count: int) -> list[str]:
    """Each sentence once. Unless it holds for all `count` outcomes, it names its own."""
    return [_about(outcomes, text, count) for text, outcomes in _speakers(said).items() if text]


def _verdicts(tables: Mapping[str, Verdicts], count: int) -> Verdicts:
    found = {outcome: table.frame.itertuples() for outcome, table in tables.items()}
    values = {}
    said = defaultdict(list)
    for outcome, rows in found.items():
        for check, value, status, message in rows:
            said[outcome].append((check, status, message))
            values[check, status, message] = value
    merged = [
        (check, values[check, status, message], status, _about(outcomes, message, count))
        for (check, status, message), outcomes in _speakers(said).items()
    ]
    merged.sort(key=lambda row: STATUSES.index(row[2]))
    first = next(iter(tables.values()))
    frame = pd.DataFrame(merged, columns=["check", *first.frame.columns]).set_index("check")
    return Verdicts(first.title, frame, first.note)


def _table(tables: Mapping[str, Table], count: int) -> Table:
    first, *others = tables.values()
    note = " ".join(attributed({outcome: [table.note] for outcome, table in tables.items()}, count))
    if len(tables) == count and all(first.frame.equals(other.frame) for other in others):
        return Table(first.title, first.frame, note)
    if "p_value" in first.frame:
        note = f"{note} Nothing here is adjusted across outcomes.".strip()
    # Rows are labelled by tuples, since the tables' indexes need not have the same levels.
    frame = pd.concat([table.frame for table in tables.values()], ignore_index=True)
    keys = [(outcome, key) for outcome, table in tables.items() for key in table.frame.index]
    return Table(f"{first.title}, by outcome", frame.set_axis(pd.Index(keys, tupleize_cols=False)), note)


def _merged(blocks: Mapping[str, Any], count: int) -> Sequence[Block]:
    """From the blocks, all of one kind, that have the same place in each outcome's document."""
    first = next(iter(blocks.values()))
    if isinstance(first, Verdicts):
        return [_verdicts(blocks, count)]
    if isinstance(first, Table):
        return [_table(blocks, count)]
    if isinstance(first, Listing):
        lines = attributed({outcome: block.text.splitlines() for outcome, block in blocks.items()}, count)
        return [Listing(first.title, "\n".join(lines))]
    if isinstance(first, Figures):
        drawn = _speakers({outcome: [(tuple(block.panels), block.caption)] for outcome, block in blocks.items()})
        return [Figures(panels, _about(outcomes, caption, count)) for (panels, caption), outcomes in drawn.items()]
    return attributed({outcome: [text] for outcome, text in blocks.items()}, count)


def _section(sections: Mapping[str, Section], count: int) -> Section:
    """A block's place is its title; one without any is placed by how many of its kind came before."""
    places: dict[tuple, dict[str, Block]] = defaultdict(dict)
    for outcome, section in sections.items():
        seen: Counter[tuple] = Counter()
        for block in section.blocks:
            kind = (type(block), block.title if isinstance(block, Table | Listing) else "")
            places[kind, seen[kind]][outcome] = block
            seen[kind] += 1
    title = next(iter(sections.values())).title
    return Section(title, [merged for blocks in places.values() for merged in _merged(blocks, count)])


def _facts(documents: Mapping[str, Document]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for name in dict.fromkeys(name for document in documents.values() for name in document.facts):
        stated = {outcome: [document.facts[name]] for outcome, document in documents.items() if name in document.facts}
        speakers = _speakers(stated)
        if name == "Outcome":
            facts[name] = ", ".join(speakers)
            continue
        each = [f"{', '.join(outcomes)}: {fact_text(value)}" for value, outcomes in speakers.items()]
        value, outcomes = next(iter(speakers.items()))
        facts[name] = value if len(outcomes) == len(documents) else ". ".join(each)
    return facts


def _answer(documents: Mapping[str, Document]) -> list[str]:
    """A paragraph for each outcome, and then the sentences that they all have."""
    speakers = _speakers({outcome: document.answer for outcome, document in documents.items()})
    common = [sentence for sentence, outcomes in speakers.items() if len(outcomes) == len(documents)]
    paragraphs = []
    for outcome, document in documents.items():
        if own := [sentence for sentence in document.answer if sentence not in common]:
            paragraphs.append(f"{outcome}: {' '.join(own)}")
    return paragraphs + common


def merge(documents: Mapping[str, Document]) -> Document:
    """`documents` are by outcome."""
    count = len(documents)
    sections = {}
    for key in dict.fromkeys(key for document in documents.values() for key in document.sections):
        own = {outcome: document.sections[key] for outcome, document in documents.items() if key in document.sections}
        sections[key] = _section(own, count)
    alerts = attributed({outcome: document.alerts for outcome, document in documents.items()}, count)
    return Document(next(iter(documents.values())).title, _answer(documents), _facts(documents), sections, alerts)
