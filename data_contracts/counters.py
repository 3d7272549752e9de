"""Every counter that a step reports: a stable key for SQL, and the text that is displayed.

A manifest stores a count under its text. The table `tallies` has the text in `what`, and the key in `key`.
"""

COUNTER_TEXTS = {  # "{}" stands for an argument at the end of a text
    # sources
    "rejected_lines": "rejected lines",
    "other_language_lines": "lines not within the language",
    "rescaled_terms": "terms rescaled from -1 to 1",
    "vector_training_tokens": "training tokens that they were learnt from",
    # utterances
    "skipped_files": "files left out",
    "skipped_system_messages": "system and tool messages left out",
    "duplicate_id_lines": "lines with the id of an earlier one, read as dialogues of their own",
    "unsorted_dialogues": "dialogues left in the order of their rows",
    "duplicate_rows": "rows that an earlier file has too, read once",
    "continued_dialogues": "dialogues that go on in a later file",
    "alternating_dialogues": "dialogues read as two people by turns",
    "skipped_system_notices": "system notices left out",
    "masked_emails": "e-mail addresses masked",
    "masked_urls": "URLs masked",
    "masked_cards": "card numbers masked",
    "masked_phones": "phone numbers masked",
    "masked_names": "names masked",
    "hashed_ids": "dialogue ids replaced by a hash",
    "replaced_labels": "labels replaced by their dialogue's first",
    "merged_rows": "rows merged into the turn before",
    "hashed_to_valid": "dialogues drawn for valid by a hash of their id",
    "hashed_to_test": "dialogues drawn for test by a hash of their id",
    "model_labeled_turns": "turns model-labelled by {}",
    # concepts
    "excluded_relation_edges": "edges of an excluded relation",
    "low_confidence_edges": "edges of low confidence",
    "self_loop_candidates": "candidates that are the word itself",
    "stop_word_candidates": "candidates with a stop word",
    "blocked_candidates": "candidates with a blocked word",
    "no_vector_candidates": "candidates without a vector",
    "duplicate_candidates": "candidates with a better edge",
    "low_rank_candidates": "candidates ranked too low",
    # samples, vocabulary and graphs
    "truncated_histories": "histories cut",
    "truncated_responses": "responses cut",
    "rare_words": "rare words left out",
    "graphs_without_concepts": "graphs without a concept",
}
FORMER_TEXTS: dict[str, str] = {}
"""When rewording a counter, map its old text to its key here, because stored manifests keep the old text."""


def find_counter_key(text: str) -> str | None:
    """Return the key of the counter that a manifest stores under `text`, or None if there is none."""
    keys_by_text = FORMER_TEXTS | {template: key for key, template in COUNTER_TEXTS.items()}
    for template, key in keys_by_text.items():
        if text == template or (template.endswith("{}") and text.startswith(template.removesuffix("{}"))):
            return key
    return None
