-- The ten transitions between different emotions that most exceed their expected count.
-- Strength is Pearson's residual, so neither a frequent label nor a small sample alone gives a high rank.
with expected_counts as (
    select
        *,
        sum(count) over (partition by listener_emotion) / sum(count) over () as chance,
        chance * sum(count) over (partition by speaker_emotion) as expected
    from transitions
)
select speaker_emotion, listener_emotion, count, share, chance, (count - expected) / sqrt(expected) as strength
from expected_counts
where speaker_emotion <> listener_emotion and count > expected
order by strength desc, speaker_emotion, listener_emotion
limit 10
