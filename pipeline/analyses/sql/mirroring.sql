-- The rate at which a reply has the speaker's emotion, and the rate expected by chance.
-- A dialogue's replies are not independent, so the 95% confidence interval is clustered by dialogue.
with scoped as (
    select 1 as sort_order, 'all' as scope, * from replies
    union all
    select 2, 'first replies', * from replies qualify turn = min(turn) over (partition by dialogue_id)
    union all
    select 3, 'later replies', * from replies qualify turn > min(turn) over (partition by dialogue_id)
    union all
    select 4, 'test split', * from replies where split = 'test'
),
dialogues as (
    select sort_order, scope, count(*) as reply_count, count_if(speaker_emotion = listener_emotion)::bigint as mirrored_count
    from scoped
    group by sort_order, scope, dialogue_id
),
sums as (
    select
        sort_order,
        scope,
        count(*) as dialogues,
        sum(reply_count) as replies,
        sum(mirrored_count) / sum(reply_count) as rate,
        -- The sum of (mirrored_count - rate * reply_count)², expanded into integer sums, which do not depend on row order.
        sum(mirrored_count * mirrored_count) - 2 * rate * sum(mirrored_count * reply_count)
            + rate * rate * sum(reply_count * reply_count) as squared_error
    from dialogues
    group by sort_order, scope
),
margins as (
    select *, 1.96 * sqrt(greatest(squared_error, 0) * dialogues / nullif(dialogues - 1, 0)) / replies as margin from sums
),
chance_pairs as (
    -- The number of (speaker, reply) combinations with equal emotions.
    select scope, sum(speaker_count * listener_count) as matching_count
    from (select scope, speaker_emotion as emotion, count(*) as speaker_count from scoped group by all)
    join (select scope, listener_emotion as emotion, count(*) as listener_count from scoped group by all)
        using (scope, emotion)
    group by scope
)
select
    scope,
    dialogues,
    replies,
    rate,
    if(dialogues > 1, greatest(rate - margin, 0), null) as low,
    if(dialogues > 1, least(rate + margin, 1), null) as high,
    coalesce(matching_count, 0) / (replies * replies) as chance
from margins left join chance_pairs using (scope)
order by sort_order
