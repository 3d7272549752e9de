-- Rows of a source that are gone, changed or new since the last published build, over the rows it
-- had then, in the worst source. New dialogues, turns and blocked words do not count, and neither does
-- a dialogue whose ID alone was replaced by a hash, or a text that new settings mask differently.
with removed_dialogues as (
    select dialogue_id,
        sum(hash(turn, split, emotion, turn_emotion, if(getvariable('has_new_corpus_settings'), '', text))) as content,
        row_number() over (partition by content order by dialogue_id) as copy_number
    from previous.utterances anti join utterances using (dialogue_id)
    where has_new_content('dialogues')
    group by dialogue_id
),
added_dialogues as (
    select sum(hash(turn, split, emotion, turn_emotion, if(getvariable('has_new_corpus_settings'), '', text))) as content,
        row_number() over (partition by content) as copy_number
    from utterances anti join previous.utterances using (dialogue_id)
    where has_new_content('dialogues') and regexp_full_match(dialogue_id, '[0-9a-f]{16}')
    group by dialogue_id
),
rehashed_dialogues as (
    select dialogue_id from removed_dialogues semi join added_dialogues using (content, copy_number)
),
dialogue_changes as (
    select 'dialogues' as source,
        if(new.turn is null and getvariable('has_new_corpus_settings'), '(hidden)', dialogue_id) || '#' || turn as row,
        if(new.turn is null, 'gone', 'changed') as change
    from previous.utterances old
    anti join rehashed_dialogues using (dialogue_id)
    left join utterances new using (dialogue_id, turn)
    where has_new_content('dialogues')
        and (
            (old.split, old.emotion, old.turn_emotion) is distinct from (new.split, new.emotion, new.turn_emotion)
            or old.text <> new.text and not (
                getvariable('has_new_corpus_settings') and regexp_matches(old.text || new.text, '_[a-z]+_')
            )
        )
),
block_list_changes as (
    select 'block_list', word, 'gone'
    from previous.blocked_words anti join blocked_words using (word)
    where has_new_content('block_list')
),
knowledge(source, row, value, side) as (
    select 'vad', word, hash(valence, arousal, dominance), 'gone' from previous.lexicon where has_new_content('vad')
    union all select 'vad', word, hash(valence, arousal, dominance), 'new' from lexicon where has_new_content('vad')
    union all select 'vectors', word, hash(vector), 'gone' from previous.vectors where has_new_content('vectors')
    union all select 'vectors', word, hash(vector), 'new' from vectors where has_new_content('vectors')
    union all select 'conceptnet', concat_ws(' ', head, relation, tail), hash(weight), 'gone'
        from previous.edges where has_new_content('conceptnet')
    union all select 'conceptnet', concat_ws(' ', head, relation, tail), hash(weight), 'new'
        from edges where has_new_content('conceptnet')
),
knowledge_changes as (
    select source, row,
        case when bool_and(side = 'gone') then 'gone' when bool_and(side = 'new') then 'new' else 'changed' end
    from knowledge
    group by source, row
    having sum(value) filter (side = 'gone') is distinct from sum(value) filter (side = 'new')
),
sizes(source, rows) as (
    select 'dialogues', count(*) from previous.utterances
    union all select 'conceptnet', count(*) from previous.edges
    union all select 'vad', count(*) from previous.lexicon
    union all select 'vectors', count(*) from previous.vectors
    union all select 'block_list', count(*) from previous.blocked_words
)
select source, row, change, count(*) over (partition by source) / rows as figure
from (from dialogue_changes union all from knowledge_changes union all from block_list_changes)
join sizes using (source)
order by figure desc, row
