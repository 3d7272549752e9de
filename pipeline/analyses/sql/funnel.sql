-- How many of the ConceptNet dump's lines does each stage drop or add, up to the graphs' concept nodes?
-- `tallies` holds each step's counters. Select them by `key`, because `what` is display text.
with totals as (
    select
        (select count(*) from edges) as edges,
        (select count(*) from concepts) as ranked,
        (select count(distinct concept) from concepts) as concepts,
        count(distinct node) as used,
        count(*) as nodes
    from (select unnest(nodes[list_position(node_kinds, 'concept'):]) as node from graphs where node_kinds[-1] = 'concept')
),
drops as (
    select
        case
            when "table" = 'edges' then 1
            when key in ('excluded_relation_edges', 'low_confidence_edges') then 2
            else 4
        end as stage,
        place,
        what as step,
        -count as change
    from tallies
    where "table" in ('edges', 'concepts')
),
steps as (
    from drops
    union all
    select 0, 0, 'lines in the dump', edges - (select coalesce(sum(change), 0) from drops where stage = 1) from totals
    union all
    select 3, 0, 'symmetric edges, read backwards', ranked - edges - (select sum(change) from drops where stage > 1)
    from totals
    union all
    select 5, 0, 'repeats of a concept under other words', concepts - ranked from totals
    union all
    select 5, 1, 'concepts that reach no graph', used - concepts from totals
    union all
    select 6, 0, 'repeats of a concept in other graphs', nodes - used from totals
)
select
    row_number() over step_order as place,
    step,
    change,
    sum(change) over step_order as remaining,
    ['lines', 'lines', 'edges', 'candidates', 'candidates', 'concepts', 'graph nodes'][stage + 1] as unit
from steps
window step_order as (order by stage, steps.place)
order by 1
