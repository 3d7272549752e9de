-- Training examples of the rarest label over those of the commonest: turns where they have labels, and else
-- dialogues. It is 0 for a label that only another split has, and for a corpus with one label. With none, it passes.
with labels as (
    select coalesce(turn_emotion, emotion) as emotion, count(*) filter (split = 'train') as in_training
    from utterances
    where turn_emotion is not null or (turn = 1 and utterances.emotion is not null)
    group by 1
)
select emotion, in_training, if(count(*) over () = 1, 0, in_training / greatest(max(in_training) over (), 1)) as figure
from labels
order by figure, emotion
