-- Each resource's coverage of the dialogues' content words.
with word_coverage as (
    from words unpivot (is_covered for resource in (lexicon, vectors, concepts, vocabulary))
)
select resource, avg(is_covered::int) as word_share, sum(count * is_covered::int) / sum(count) as token_share
from word_coverage
group by resource
order by resource
