-- How strongly does the first joint component track token position as depth increases?
-- Bins run from 0 to 9, and an empty bin has no row.
-- Grain: model, checkpoint, probe, depth_bin
-- Columns:
--   depth_bin: The tenth of the model's depth that the layers are in, 0 to 9.
--   n_heads: Number of heads that the means are over.
--   mean_r_q: Mean correlation of the queries with position.
--   mean_r_k: Mean correlation of the keys with position.
--   mean_explained_variance: Mean share of the pooled variance that is on the component.
create view position_by_depth as
select
    model,
    checkpoint,
    probe,
    depth_bin(layer, depth) as depth_bin,
    count(coalesce(explained_variance, r_q, r_k)) as n_heads,
    avg(r_q) as mean_r_q,
    avg(r_k) as mean_r_k,
    avg(explained_variance) as mean_explained_variance
from qk_pca
inner join internal.model_depths using (model, checkpoint)
where pc = 0
group by model, checkpoint, probe, depth_bin, ordinal
order by model, ordinal, probe, depth_bin;
