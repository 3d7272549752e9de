-- The 20 most frequent content words that each resource lacks.
with word_coverage as (
    from words unpivot (is_covered for resource in (lexicon, vectors, concepts, vocabulary))
)
select resource, row_number() over (partition by resource order by count desc, word) as rank, word, count
from word_coverage
where not is_covered
qualify rank <= 20
order by resource, rank
