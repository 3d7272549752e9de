-- The share of the dialogues' tokens that have a vector.
with words as (
    select token, count(*) as count, sum(count(*)) over () as total
    from (select unnest(tokens) as token from utterances)
    group by token
)
select token, count, 1 - sum(count) over () / total as figure
from words anti join vectors on token = word
order by count desc, token
