-- The fraction of responses that share a content word with their history or its ConceptNet neighbours (Figure 2).
-- The paper's shares are for EmpatheticDialogues.
with measures (sort_order, measure, paper_share) as (
    values (1, 'history', 0.005), (2, 'neighbours', null), (3, 'either', 0.801), (4, 'ranked', null)
),
shares as (
    select
        measure,
        avg((shared_count > 0)::int) filter (not is_shuffled) as share,
        avg((shared_count > 0)::int) filter (is_shuffled) as shuffled_share
    from shared_words unpivot (shared_count for measure in (history, neighbours, either, ranked))
    group by measure
)
select measure, share, shuffled_share, paper_share::double as paper_share
from shares join measures using (measure)
order by sort_order
