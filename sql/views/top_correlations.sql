-- Which components of which heads track position most? Rank 1 has the largest absolute correlation
-- of its checkpoint and probe. An undefined correlation has no rank.
-- Grain: model, checkpoint, probe, layer, head, kind, pca_dim
create view top_correlations as
select
    *,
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
