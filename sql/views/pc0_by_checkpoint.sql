-- How does the first joint component change over training? Means and the sample sd are over heads.
-- Grain: model, probe, checkpoint
-- Columns:
--   n_heads: Number of heads that the means are over.
--   mean_explained_variance: Mean share of the pooled variance that is on the component.
--   sd_explained_variance: Sample standard deviation of that share over heads.
--   mean_r_q: Mean correlation of the queries with position.
--   mean_r_k: Mean correlation of the keys with position.
create view pc0_by_checkpoint as
with over_heads as (
    select
        model,
        probe,
        checkpoint,
        count(coalesce(explained_variance, r_q, r_k)) as n_heads,
        avg(explained_variance) as mean_explained_variance,
        stddev_samp(explained_variance) as sd_explained_variance,
        avg(r_q) as mean_r_q,
        avg(r_k) as mean_r_k
    from qk_pca
    where pc = 0
    group by all
)

select
    model,
    probe,
    checkpoint,
    ordinal,
    phase,
    step,
    over_heads.n_heads,
    mean_explained_variance,
    sd_explained_variance,
    mean_r_q,
    mean_r_k
from over_heads
inner join checkpoints using (model, checkpoint)
order by model, probe, ordinal;
