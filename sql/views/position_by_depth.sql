-- How strongly does the first joint component track token position as depth increases?
-- Bins run from 0 to 9, and an empty bin has no row.
-- Grain: model, checkpoint, probe, depth_bin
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
