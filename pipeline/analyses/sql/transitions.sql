-- Distribution of listener emotions for each speaker emotion (Figure 3).
-- The speaker's emotion is the corpus's label. The listener's is model-labelled, unless the corpus labels every turn.
with counts as (
    select speaker_emotion, listener_emotion, count(*) as count from replies group by all
),
speakers as (
    select speaker_emotion, sum(count) as total from counts group by all
),
listeners as (
    select speaker_emotion as listener_emotion from counts union select listener_emotion from counts
)
select speaker_emotion, listener_emotion, coalesce(count, 0) as count, coalesce(count, 0) / total as share
from speakers cross join listeners left join counts using (speaker_emotion, listener_emotion)
order by speaker_emotion, listener_emotion
