-- Histogram of concept intensity in ten bins per group, which shows whether ranking favours emotional concepts.
with concept_intensities as (
    select distinct concept, intensity from concepts
),
nodes as (
    select unnest(nodes[list_position(node_kinds, 'concept'):]) as concept from graphs where node_kinds[-1] = 'concept'
),
groups as (
    select 'all candidates' as concepts, intensity from candidates
    union all
    select 'ranked', intensity from concepts
    union all
    select 'in graphs', intensity from nodes join concept_intensities using (concept)
),
bins as (
    -- A decimal sum does not depend on row order.
    select concepts, least(floor(intensity * 10), 9) / 10 as bin, count(*) as count, sum(intensity::decimal(18, 9)) as total
    from groups
    group by all
)
select
    concepts,
    bin,
    count,
    count / sum(count) over whole_group as share,
    sum(total) over whole_group / sum(count) over whole_group as group_mean
from bins
window whole_group as (partition by concepts)
order by concepts, bin
