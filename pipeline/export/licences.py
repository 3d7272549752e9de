"""The known licence terms of a build's sources."""

from dataclasses import dataclass

from empathflow.data_contracts.settings.build import NO_SOURCE, OFFICIAL_SOURCE, TRAINED_SOURCE
from empathflow.pipeline.storage.versions import TableSnapshot

RATING_COLUMNS = {"valence", "arousal", "dominance", "intensity", "intensities"}
"""The columns that disclose a lexicon's values."""


@dataclass(frozen=True)
class Publication:
    title: str
    license: str
    attribution: str
    contribution: str  # to an export

    def format_citation(self) -> str:
        return f"{self.title} by {self.attribution} (**{self.license}**)"


PUBLICATIONS = {
    "dialogues": Publication(
        "EmpatheticDialogues",
        "CC BY-NC 4.0",
        "Rashkin, Smith, Li and Boureau (2019) and their crowd workers",
        "The text and its labels",
    ),
    "conceptnet": Publication("ConceptNet 5", "CC BY-SA 4.0", "Speer, Chin and Havasi (2017)", "The concepts"),
    "vad": Publication(
        "the NRC VAD lexicon",
        "non-commercial research only; no redistribution",
        "Mohammad (2018), rated by crowd workers",
        "The intensities, which also help to rank the concepts",
    ),
    "vectors": Publication(
        "GloVe 6B",
        "see its publisher's terms",
        "Pennington, Socher and Manning (2014)",
        "Help in ranking the concepts. No vector is exported",
    ),
}


RUN_CONTENTS = {
    "dialogues": "The vocabulary, and the text that the weights were trained on and can reproduce",
    "conceptnet": "The concepts in `concepts.parquet`",
    "vad": "The intensities in `lexicon.parquet`, which also helped to rank the concepts",
    "vectors": "The word embeddings in the weights",
}
"""The content of a run that derives from each source."""


def get_source_location(snapshot: TableSnapshot, source: str) -> str:
    return str(snapshot.settings.get_value(f"sources.{source}"))


def format_license_terms(snapshot: TableSnapshot, source: str) -> str:
    """Return the terms of `source`, which are known only for an official download. Omit its path: cards are shared."""
    citation = PUBLICATIONS[source].format_citation()
    location = get_source_location(snapshot, source)
    if location == OFFICIAL_SOURCE:
        return f"The official download of {citation}."
    if location == NO_SOURCE:
        return "Not used."
    if location == TRAINED_SOURCE:
        return "Trained on the dialogues' training split, so under the dialogues' terms."
    return f"**Licence unknown**: supplied by the user. If it was taken from {citation}, those terms apply."


def format_run_licenses(snapshot: TableSnapshot | None) -> str:
    """Return the Markdown that states a run's licences. `snapshot` is None if its sources were not recorded."""
    lines = ["# Licences", "", "The terms of every source below apply to this run.", ""]
    for source, content in RUN_CONTENTS.items():
        citation = PUBLICATIONS[source].format_citation()
        unknown_terms = f"**Source not recorded**. If it was {citation}, those terms apply."
        lines.append(f"- {content}: {format_license_terms(snapshot, source) if snapshot else unknown_terms}")
    lexicon_location = get_source_location(snapshot, "vad") if snapshot else None
    if lexicon_location == OFFICIAL_SOURCE:
        lines += ["", "This run holds word ratings from NRC VAD, which forbids redistribution. Do not share it."]
    elif lexicon_location != NO_SOURCE:
        lines += ["", "If the lexicon is NRC VAD, which forbids redistribution, do not share this run."]
    if lexicon_location != NO_SOURCE:
        lines.append("A run that is trained on a build with `--vad none` holds no ratings.")
    return "\n".join(lines) + "\n"


def get_lexicon_warning(snapshot: TableSnapshot) -> str | None:
    """Return the warning for an export that contains the lexicon's values, or None if no lexicon was used."""
    if (location := get_source_location(snapshot, "vad")) == NO_SOURCE:
        return None
    if location == OFFICIAL_SOURCE:
        return "This export has word ratings from NRC VAD, which forbids redistribution. Do not share it."
    return (
        "This export has word ratings from the VAD lexicon. If that is NRC VAD, which forbids redistribution, "
        "do not share it."
    )
