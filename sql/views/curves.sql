-- Every curve over training, measured or logged, in one long table.
-- Grain: model, checkpoint, source, measure, probe, matrix, depth_bin
-- Columns:
--   source: The view or the metadata table that the value is from.
--   measure: Its column there. A type of head's share is called `share_TYPE`.
--   probe: The probe, for a measure of activations.
--   matrix: The kind of matrix, for a measure of weights.
--   depth_bin: The tenth of the model's depth, 0 to 9; NULL for a measure of the whole model.
--   value: The number.
create view curves as
with components as (
    select
        model,
        checkpoint,
        probe,
        mean_r_q,
        mean_r_k,
        mean_explained_variance,
        'pc0_by_checkpoint' as source
    from pc0_by_checkpoint
    union all by name
    select
        model,
        checkpoint,
        probe,
        depth_bin,
        mean_r_q,
        mean_r_k,
        mean_explained_variance,
        'position_by_depth' as source
    from position_by_depth
),

measured as (
    select * from components unpivot (value for measure in (mean_r_q, mean_r_k, mean_explained_variance))
    union all by name
    select
        model,
        checkpoint,
        probe,
        measure,
        value,
        'geometry_by_checkpoint' as source
    from geometry_by_checkpoint unpivot (value for measure in (columns('^(mean|median)_')))
    union all by name
    select
        model,
        checkpoint,
        probe,
        'share_' || head_type as measure,
        share as value,
        'head_types_by_checkpoint' as source
    from head_types_by_checkpoint
    union all by name
    select
        model,
        checkpoint,
        matrix,
        'mean_participation_ratio' as measure,
        mean_participation_ratio as value,
        'dimensionality_by_checkpoint' as source
    from dimensionality_by_checkpoint
    union all by name
    select
        model,
        checkpoint,
        matrix,
        depth_bin,
        'mean_participation_ratio' as measure,
        mean_participation_ratio as value,
        'dimensionality_by_depth' as source
    from dimensionality_by_depth
    union all by name
    select
        model,
        checkpoint,
        name as measure,
        value,
        table_name as source
    from checkpoint_metrics
)

select
    model,
    checkpoint,
    ordinal,
    phase,
    step,
    measured.source,
    measure,
    probe,
    matrix,
    depth_bin,
    value
from measured
inner join checkpoints using (model, checkpoint)
where value is not null;
