-- Does overlap depend on the emotion that is answered?
with measured as (
    from shared_words unpivot (shared for measure in (history, neighbours, either, ranked))
)
select
    emotion,
    measure,
    count(*) filter (not is_shuffled) as samples,
    avg((shared > 0)::int) filter (not is_shuffled) as share,
    avg((shared > 0)::int) filter (is_shuffled) as shuffled_share
from measured join samples using (sample_id)
where emotion is not null
group by emotion, measure
order by emotion, measure
