-- Accuracy of the predicted labels against human labels.
with predictions as (
    select
        1 as sort_order,
        'test split' as measured_on,
        coalesce(turn_emotion, utterances.emotion) = labels.emotion as is_correct
    from utterances join labels using (dialogue_id, turn)
    where split = 'test' and turn = 1 and is_correct is not null and origin <> 'given'
        and not exists (from tallies where key = 'model_labeled_turns')  -- such a corpus has no human labels
    union all
    select 2, 'EDOS', agreed_emotion = emotion from edos_labels
)
select measured_on, count(*) as lines, avg(is_correct::int) as accuracy
from predictions
group by sort_order, measured_on
order by sort_order
