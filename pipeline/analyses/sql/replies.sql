-- The speaker's and the listener's emotion for each reply. The listener's comes from `labels`.
select dialogue_id, turn, split, samples.emotion as speaker_emotion, labels.emotion as listener_emotion
from samples join labels using (dialogue_id, turn)
where samples.emotion is not null
order by dialogue_id, turn
