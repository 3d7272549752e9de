-- Counts of each response's content words that occur in its history or are linked to it in ConceptNet.
-- Each history is paired twice: with its own response, and with one from another dialogue as a control.
-- `words` lists the content words. They are compared by their hashes, which join faster than text.
with shuffled as (
    -- The seed is '0'. A dialogue's samples are adjacent, so an offset of half the row count reaches another dialogue.
    select sample_id, row_number() over (order by md5_number('0' || dialogue_id), md5_number(sample_id)) - 1 as sample_index
    from samples
),
numbered as (
    select sample_index, history_tokens, response_tokens from samples join shuffled using (sample_id)
),
size as (
    select count(*) as samples from shuffled
),
history_words as (
    select sample_index, hash(word) as word
    from (select sample_index, unnest(list_distinct(history_tokens)) as word from numbered)
    semi join words using (word)
),
response_words as (
    select sample_index, position, hash(word) as word
    from (
        select sample_index, unnest(response_tokens) as word, generate_subscripts(response_tokens, 1) as position
        from numbered
    )
    semi join words using (word)
),
pairings as (
    select unnest([false, true]) as is_shuffled
),
paired_words as materialized (
    select
        if(is_shuffled, (sample_index + samples // 2) % samples, sample_index) as sample_index,
        is_shuffled,
        position,
        word
    from response_words, pairings, size
),
neighbours as materialized (
    select hash(word) as word, hash(neighbour) as neighbour, min(rank) as rank
    from (
        select head as word, tail as neighbour, null as rank from edges
        union all
        select tail, head, null from edges
        union all
        select word, concept, rank from candidates
    )
    where word <> neighbour  -- a self-loop would count a repeated word as knowledge
        and word in (select word from words)
        and neighbour in (select word from words)
    group by all
),
word_pairs as materialized (
    select sample_index, is_shuffled, position, history.word as history_word, response.word as response_word
    from paired_words as response join history_words as history using (sample_index)
),
matched_words as (
    select
        sample_index,
        is_shuffled,
        bool_or(history_word = response_word) as in_history,
        count(neighbour) > 0 as is_neighbour,
        min(rank) as rank
    from word_pairs left join neighbours on history_word = word and response_word = neighbour
    where history_word = response_word or neighbour is not null
    group by sample_index, is_shuffled, position
),
match_counts as (
    select
        sample_index,
        is_shuffled,
        count_if(in_history) as history,
        count_if(is_neighbour) as neighbours,
        count(*) as either,
        count_if(rank <= (select max(rank) from concepts)) as ranked,
        min(rank) as best_rank
    from matched_words
    group by all
),
responses as (
    select
        if(is_shuffled, (sample_index + samples // 2) % samples, sample_index) as sample_index,
        is_shuffled,
        tokens,
        content_words
    from (select sample_index, len(response_tokens) as tokens from numbered)
    left join (select sample_index, count(*) as content_words from response_words group by sample_index)
        using (sample_index),
    pairings, size
)
select
    sample_id,
    is_shuffled,
    tokens,
    coalesce(content_words, 0) as content_words,
    coalesce(history, 0) as history,
    coalesce(neighbours, 0) as neighbours,
    coalesce(either, 0) as either,
    coalesce(ranked, 0) as ranked,
    best_rank
from responses join shuffled using (sample_index) left join match_counts using (sample_index, is_shuffled)
order by sample_index, is_shuffled
