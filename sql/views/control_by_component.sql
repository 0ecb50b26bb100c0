-- How does each joint component of a head compare with what rotation alone would give, at the probe's own
-- length? Components are paired by rank, so a pair with a small `eigengap` may be different directions.
-- Grain: model, checkpoint, probe, layer, head, pc
-- Columns:
--   rope_only_r_q: `r_q` if rotation were the only source of position.
--   rope_only_r_k: `r_k` if rotation were the only source of position.
create view control_by_component as
select
    model,
    checkpoint,
    probe,
    layer,
    head,
    pc,
    measured.r_q,
    measured.r_k,
    control.r_q as rope_only_r_q,
    control.r_k as rope_only_r_k,
    eigengap
from qk_pca as measured
inner join probes using (model, checkpoint, probe)
inner join qk_rope_only as control using (model, checkpoint, probe, context_length, layer, head, pc);
