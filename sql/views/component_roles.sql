-- What does each joint component do, on average over a model's heads?
-- Grain: model, checkpoint, probe, pc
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
