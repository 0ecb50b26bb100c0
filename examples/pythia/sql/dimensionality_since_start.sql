-- Question: what share of its first participation ratio does each kind of matrix keep?
-- Grain: one row per (model, checkpoint, matrix).
select
    model,
    checkpoint,
    step,
    matrix,
    mean_participation_ratio
    / first_value(mean_participation_ratio) over (partition by model, matrix order by ordinal) as share_kept
from dimensionality_by_checkpoint
