-- The share of a source's rows that were rejected, in the worst source.
with usable(source, rows) as (
    select 'dialogues', count(*) from utterances
    union all select 'conceptnet', count(*) from edges
    union all select 'vad', count(*) from lexicon
    union all select 'vectors', count(*) from vectors
),
rejected as (
    select *, count(*) over (partition by source) as rejected from rejects
)
select file, line, reason, raw, rejected / (rejected + rows) as figure
from rejected join usable using (source)
order by figure desc, file, line
