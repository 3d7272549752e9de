"""Scores a run on a split of the workspace. The metrics are defined in docs/evaluation.md."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from empathflow.data_contracts.codes import SPLITS
from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.model.evaluation.metrics import Evaluation
from empathflow.model.evaluation.similarity import compute_similarities
from empathflow.model.inference.classifier import EmotionLabeler
from empathflow.model.inference.run import Run
from empathflow.model.inference.stored_samples import create_stored_prompts, load_samples
from empathflow.model.interfaces import Prompt, ReplyGenerator
from empathflow.pipeline.storage.parquet import scan_table
from empathflow.pipeline.storage.versions import TableSnapshot

THROUGHPUT_QUERY_COUNT = 200
THROUGHPUT_MAX_SECONDS = 2.0
PROMPT_BATCH_SIZE = 4096


def evaluate_run(run: Run, snapshot: TableSnapshot, split: str, judges: Sequence[EmotionLabeler] = ()) -> Evaluation:
    """Return the outcome of each sample. The run encodes the text itself, so a rebuild cannot shift its token IDs."""
    samples = _load_split_samples(run, snapshot, split)
    prompts = create_stored_prompts(samples)
    outcomes = [samples.select("sample_id", "dialogue_id", "emotion", "history", "response", "response_tokens")]
    if isinstance(run.model, ReplyGenerator):
        scores = run.model.score_responses(prompts, samples["response"].to_list(), run.settings.decoding)
        if scores.predicted_emotions is not None:
            outcomes.append(pl.DataFrame({"predicted": scores.predicted_emotions}))
        outcomes.append(pl.DataFrame({"loss": scores.losses, "targets": scores.target_counts, **scores.recall_counts}))
        replies = _generate_reply_columns(run, prompts, judges)
        vectors = scan_table(snapshot.get_path("vectors"))
        outcomes += [replies, compute_similarities(replies["reply_tokens"], samples["response_tokens"], vectors)]
        for judge in judges:
            predictions = judge.predict_emotions(replies["requested_tokens"])
            outcomes.append(predictions.select(pl.col("emotion").alias(f"judged_by_{judge.run.settings.train.model}")))
    else:
        outcomes.append(pl.DataFrame({"predicted": run.model.predict_emotions(prompts).emotions}))
    table = pl.concat(outcomes, how="horizontal")
    judge_names = tuple(judge.name for judge in judges)
    return Evaluation(run.name, run.settings, run.record.graphs_digest, split, table, judges=judge_names)


def measure_throughput(evaluation: Evaluation, run: Run) -> Evaluation:
    """Return `evaluation` with si-QPS: one warm instance replies to sampled histories one at a time, text to text."""
    if not isinstance(run.model, ReplyGenerator):
        return evaluation
    run = run.with_safety(crisis_detection=False)  # the fixed reply would skip the model that is being timed
    sampled_histories = evaluation.outcomes["history"].sample(THROUGHPUT_QUERY_COUNT + 1, with_replacement=True, seed=0)
    warm_up_history, *histories = sampled_histories
    run.reply(warm_up_history.to_list())
    start_time = time.perf_counter()
    reply_count = 0
    while reply_count < len(histories) and time.perf_counter() - start_time < THROUGHPUT_MAX_SECONDS:
        run.reply(histories[reply_count].to_list())
        reply_count += 1
    return replace(evaluation, si_qps=reply_count / (time.perf_counter() - start_time))


def _generate_reply_columns(run: Run, prompts: list[Prompt], judges: Sequence[EmotionLabeler]) -> pl.DataFrame:
    """Return each prompt's reply and, if there are `judges`, a requested emotion and the reply for that emotion."""
    replies = _generate_reply_table(run, prompts)
    if not judges:
        return replies
    emotions = run.expressible_emotions or judges[0].emotions
    requested_emotions = pl.Series(emotions).gather(np.random.default_rng(0).permutation(len(prompts)) % len(emotions))
    judged_replies = replies  # a run that takes no emotion would repeat the same replies
    if run.expressible_emotions:
        emotion_prompts = [
            prompt._replace(emotion=emotion) for prompt, emotion in zip(prompts, requested_emotions, strict=True)
        ]
        judged_replies = _generate_reply_table(run, emotion_prompts)
    return replies.with_columns(requested=requested_emotions, requested_tokens=judged_replies["reply_tokens"])


def _generate_reply_table(run: Run, prompts: list[Prompt]) -> pl.DataFrame:
    """Return `reply_tokens`, and `expressed` if the replies have it. Only one batch of `Reply` objects is held."""
    frames = []
    for start in range(0, len(prompts), PROMPT_BATCH_SIZE):
        replies = run.generate_replies(prompts[start : start + PROMPT_BATCH_SIZE])
        columns = {"reply_tokens": pl.Series([reply.tokens for reply in replies])}
        if replies[0].expressed_emotion is not None:
            columns["expressed"] = pl.Series([reply.expressed_emotion for reply in replies])
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def _load_split_samples(run: Run, snapshot: TableSnapshot, split: str) -> pl.DataFrame:
    if split not in SPLITS:
        raise create_unknown_name_error("split", split, SPLITS)
    samples = load_samples(run, snapshot, pl.col("split") == split)
    if samples.is_empty():
        raise EmpathflowError(f"The {split} split has no samples. Choose another with --split.")
    return samples
