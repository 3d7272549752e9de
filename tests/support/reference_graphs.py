"""A row-by-row reference implementation of the method, which the vectorized code must match."""

import math

import simplemma

STOP_WORDS = {"the", "i", "of"}  # those that the tests generate
SYMMETRIC_RELATIONS = {"RelatedTo", "Synonym"}


def compute_cosine_similarity(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True)) / math.sqrt(sum(x * x for x in a) * sum(y * y for y in b))


def rank_concepts(edges, get_intensity, vectors, blocked, min_confidence, excluded, per_word):
    """Return each word's list of (concept, score), best first."""
    scores_by_word = {}
    for head, relation, tail, confidence in edges:
        if confidence <= min_confidence or relation in excluded or relation.split("/")[0] in excluded:
            continue
        for word, concept in [(head, tail), (tail, head)] if relation in SYMMETRIC_RELATIONS else [(head, tail)]:
            if word != concept and all(
                endpoint in vectors and endpoint not in STOP_WORDS | blocked for endpoint in (word, concept)
            ):
                score = get_intensity(concept) + compute_cosine_similarity(vectors[word], vectors[concept]) + confidence
                scores = scores_by_word.setdefault(word, {})
                scores[concept] = max(score, scores.get(concept, -math.inf))
    ranked = {
        word: sorted(scores.items(), key=lambda item: (-item[1], item[0])) for word, scores in scores_by_word.items()
    }
    return {word: concepts[:per_word] for word, concepts in ranked.items() if per_word}


def generate_samples(turns, max_history_tokens):
    """Yield each even turn's number, and the last `max_history_tokens` (token, state) pairs before it."""
    for turn in range(2, len(turns) + 1, 2):
        history = [(token, 1 + index % 2) for index, tokens in enumerate(turns[: turn - 1]) for token in tokens]
        yield turn, history[-max_history_tokens:]


def build_graph(tokens, states, response, concepts, vocabulary, get_intensity, per_dialogue):
    def get_concepts(token):
        if not token.isalpha() or token in STOP_WORDS:
            return {}
        return concepts.get(token) or concepts.get(simplemma.lemmatize(token, "en"), {})

    scores = {}
    for token in tokens:
        for concept, score in get_concepts(token).items():
            scores[concept] = max(score, scores.get(concept, -math.inf))
    selected_concepts = sorted(scores, key=lambda concept: (-scores[concept], concept))[:per_dialogue]
    token_nodes = range(1, len(tokens) + 1)
    edges = [(token_node - 1, token_node, "sequence") for token_node in token_nodes[1:]]
    edges += [(0, token_node, "globality") for token_node in token_nodes]
    edges += [(node, 0, "globality") for node in range(1, 1 + len(tokens) + len(selected_concepts))]
    positions = [0, *token_nodes]
    for node, concept in enumerate(selected_concepts, len(tokens) + 1):
        linked_nodes = [token_node for token_node in token_nodes if concept in get_concepts(tokens[token_node - 1])]
        edges += [(node, token_node, "emotion") for token_node in linked_nodes]
        positions.append(linked_nodes[0])
    nodes = ["<cls>", *tokens, *selected_concepts]
    ids = {token: index for index, token in enumerate(vocabulary)}
    for node in nodes:
        ids.setdefault(node, len(ids))
    return {
        "nodes": nodes,
        "node_ids": [ids[node] for node in nodes],
        "node_kinds": ["cls"] + ["token"] * len(tokens) + ["concept"] * len(selected_concepts),
        "positions": positions,
        "states": [0, *states] + [3] * len(selected_concepts),
        "intensities": [get_intensity(node) for node in nodes],
        "response_ids": [ids.get(token, 1) for token in response],
        "edges": sorted(edges),
    }
