-- Corpus statistics, with the paper's values for EmpatheticDialogues.
with corpus as (
    select
        count(*) filter (split = 'train' and turn = 1) as train,
        count(*) filter (split = 'valid' and turn = 1) as valid,
        count(*) filter (split = 'test' and turn = 1) as test,
        count(distinct coalesce(turn_emotion, emotion)) as emotions
    from utterances
),
training as (
    select avg(len(history)) as history, avg(len(response_tokens)) as response from samples where split = 'train'
)
select statistic, value::double as value, paper_value::double as paper_value
from corpus, training, lateral (
    values
        (1, 'training dialogues', train, 17802),
        (2, 'validation dialogues', valid, 2628),
        (3, 'test dialogues', test, 2494),
        (4, 'emotions', emotions, 32),
        (5, 'utterances in a training history', history, 2.1),
        (6, 'tokens in a training response', response, 13.5)
) as statistics (sort_order, statistic, value, paper_value)
order by sort_order
