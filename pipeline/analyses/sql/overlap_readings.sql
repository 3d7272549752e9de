-- Overlap under each interpretation of the paper's claim, and its distance from the paper's two values.
with shared_counts as (
    from shared_words unpivot (shared for measure in (history, either))
),
shares as (
    select
        measure,
        is_shuffled,
        avg((shared >= 1)::int) as "responses with a shared word",
        avg((shared >= 2)::int) as "responses with two or more",
        avg((shared > 0 and 2 * shared >= content_words)::int) as "responses with half their content words shared",
        avg((shared > 0 and shared = content_words)::int) as "responses with all their content words shared",
        sum(shared) / greatest(sum(content_words), 1) as "share of response content words",
        sum(shared) / sum(tokens) as "share of response tokens"
    from shared_counts
    group by measure, is_shuffled
),
readings as (
    select reading, measure, max(value) filter (not is_shuffled) as share, max(value) filter (is_shuffled) as shuffled_share
    from (unpivot shares on columns(* exclude (measure, is_shuffled)) into name reading value value)
    group by reading, measure
),
distances as (
    select readings.*, paper_share, abs(readings.share - paper_share) as distance
    from readings join overlap using (measure)
)
select *, distance = min(distance) over (partition by measure) as is_nearest
from distances
order by measure desc, distance, reading
