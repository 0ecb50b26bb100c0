-- Which components of which heads track position most? Rank 1 has the largest absolute correlation
-- of its checkpoint and probe. An undefined correlation has no rank.
-- Grain: model, checkpoint, probe, layer, head, kind, pca_dim
-- Columns:
--   rank: Place by absolute correlation within the checkpoint and probe, from 1.
--   barely_identified: Whether `eigengap` is under 0.1, so that another text could swap the component.
create view top_correlations as
select
    model,
    checkpoint,
    probe,
    layer,
    head,
    kind,
    pca_dim,
    correlation,
    p_value,
    explained_variance_ratio,
    n_samples,
    correlation_se,
    eigengap,
    case
        when correlation is not null
            then row_number() over (
                partition by model, checkpoint, probe
                order by abs(correlation) desc nulls last, layer asc, head asc, kind asc, pca_dim asc
            )
    end as rank,
    is_barely_identified(eigengap) as barely_identified
from head_pca
order by model, checkpoint, probe, rank;
