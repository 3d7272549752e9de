-- Distribution of history and response lengths, in tokens.
with token_counts as (
    select len(history_tokens) as history, len(response_tokens) as response from samples
)
select part, tokens, count(*) as samples
from token_counts unpivot (tokens for part in (history, response))
group by part, tokens
order by part, tokens
