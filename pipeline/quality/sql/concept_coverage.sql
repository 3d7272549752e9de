-- The share of graphs that have a concept.
select sample_id, 1 - count(*) over () / (select count(*) from graphs) as figure
from graphs
where states[-1] <> 3
order by sample_id
