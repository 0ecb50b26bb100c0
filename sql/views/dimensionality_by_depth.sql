-- How many dimensions does each kind of matrix use as depth increases?
-- Bins run from 0 to 9. An empty bin has no row, nor has a matrix outside the layers.
-- Grain: model, checkpoint, matrix, depth_bin
-- Columns:
--   depth_bin: The tenth of the model's depth that the layers are in, 0 to 9.
--   n_matrices: Number of matrices that the means are over.
--   mean_participation_ratio: Mean effective number of dimensions.
--   mean_normalized_participation_ratio: Mean participation ratio as a share of the matrix's smaller side.
create view dimensionality_by_depth as
select
    model,
    checkpoint,
    matrix,
    depth_bin(layer, depth) as depth_bin,
    count(participation_ratio) as n_matrices,
    avg(participation_ratio) as mean_participation_ratio,
    avg(participation_ratio / coalesce(least(n_rows, n_cols), n_values))
        as mean_normalized_participation_ratio,
    bool_or(is_update) as is_update
from weight_spectra
inner join internal.model_depths using (model, checkpoint)
where layer is not null
group by all
order by model, checkpoint, matrix, depth_bin;
