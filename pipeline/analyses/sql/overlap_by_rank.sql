-- The fraction of responses that use a ranked concept, for each limit K' on concepts per word.
with limits as (
    select unnest(generate_series(1, greatest(20, max(rank)))) as per_word from concepts
),
best_ranks as (
    select best_rank, is_shuffled, count(*) / sum(count(*)) over (partition by is_shuffled) as share
    from shared_words
    group by best_rank, is_shuffled
)
select
    per_word,
    least(coalesce(sum(share order by best_rank) filter (not is_shuffled), 0), 1) as share,
    least(coalesce(sum(share order by best_rank) filter (is_shuffled), 0), 1) as shuffled_share
from limits left join best_ranks on best_rank <= per_word
group by per_word
order by per_word
