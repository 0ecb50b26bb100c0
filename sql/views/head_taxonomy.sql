-- Which heads follow position with their queries, their keys, both or neither?
-- Grain: model, checkpoint, probe, layer, head
-- Columns:
--   head_type: `position_dominated`, `q_positional`, `k_positional`, `mixed` or `content_focused`.
--   barely_identified: Whether `eigengap` is under 0.1, so that another text could swap the component.
create view head_taxonomy as
select
    model,
    checkpoint,
    probe,
    layer,
    head,
    head_type(r_q, r_k) as head_type,
    r_q,
    r_k,
    r_q_se,
    r_k_se,
    explained_variance,
    eigengap,
    is_barely_identified(eigengap) as barely_identified,
    uses_rope
from qk_pca
where pc = 0;
