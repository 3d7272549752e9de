-- The share of the dialogues' content words that the lexicon rates.
with words as (
    select token, count(*) as count
    from (select unnest(tokens) as token from utterances)
    group by token
),
content_words as (
    select *, sum(count) over () as total from words where is_content_word(token)
)
select token, count, 1 - sum(count) over () / total as figure
from content_words anti join lexicon on token = word
order by count desc, token
