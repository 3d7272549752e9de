-- The share of validation and test dialogues that repeat, token for token, one of another split.
with dialogues as (
    select dialogue_id, split, sum(hash(turn, array_to_string(tokens, ' '))) as content
    from utterances group by all
),
copies as (
    select *, first(dialogue_id) over same as same_as, first(split) over same as in_split
    from dialogues
    window same as (partition by content order by split <> 'train', split <> 'valid', dialogue_id)
)
select dialogue_id, split, same_as, in_split,
    count(*) over () / (select count(*) from dialogues where split <> 'train') as figure
from copies
where split <> in_split
order by dialogue_id
