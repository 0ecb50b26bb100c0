-- PC0's means over all the heads of a probe. Whatever needs no errors reads this, and no replicates.
create view internal.means_by_probe as
select
    model,
    probe,
    checkpoint,
    count(coalesce(explained_variance, r_q, r_k)) as n_heads,
    avg(explained_variance) as mean_explained_variance,
    stddev_samp(explained_variance) as sd_explained_variance,
    avg(r_q) as mean_r_q,
    avg(r_k) as mean_r_k,
    avg((head_type(r_q, r_k) = 'position_dominated')::integer) as share_position_dominated,
    count(r_q) as n_r_q,
    count(r_k) as n_r_k,
    count(explained_variance) as n_variances
from qk_pca
where pc = 0
group by all;
