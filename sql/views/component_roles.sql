-- What does each joint component do, on average over a model's heads?
-- Grain: model, checkpoint, probe, pc
-- Columns:
--   n_heads: Number of heads that the means are over.
--   mean_explained_variance: Mean share of the pooled variance that is on the component.
--   mean_r_q: Mean correlation of the queries with position.
--   mean_r_k: Mean correlation of the keys with position.
--   mean_abs_r_k: Mean absolute correlation of the keys with position.
--   mean_qk_separation: Mean of `qk_separation`: how far apart queries and keys lie on the component.
create view component_roles as
select
    model,
    checkpoint,
    probe,
    pc,
    count(coalesce(explained_variance, r_q, r_k)) as n_heads,
    avg(explained_variance) as mean_explained_variance,
    avg(r_q) as mean_r_q,
    avg(r_k) as mean_r_k,
    avg(abs(r_k)) as mean_abs_r_k,
    avg(qk_separation) as mean_qk_separation
from qk_pca
group by all
order by model, checkpoint, probe, pc;
