-- Overlap by the response's turn number.
with shared_counts as (
    from shared_words unpivot (shared_count for measure in (history, neighbours, either, ranked))
)
select
    turn,
    measure,
    count(*) filter (not is_shuffled) as samples,
    avg((shared_count > 0)::int) filter (not is_shuffled) as share,
    avg((shared_count > 0)::int) filter (is_shuffled) as shuffled_share
from shared_counts join samples using (sample_id)
group by turn, measure
order by turn, measure
