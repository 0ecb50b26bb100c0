-- How many dimensions does each matrix use, and how large is it? Compare `participation_ratio` with
-- `random_participation_ratio`, that of a Gaussian matrix of the same shape, to tell structure from shape.
-- Grain: model, checkpoint, layer, matrix, head, expert
-- Columns:
--   normalized_participation_ratio: The participation ratio as a share of the matrix's smaller side.
--   random_participation_ratio: That of a Gaussian matrix of this shape; NULL for circuits and updates.
--   stable_rank: `sum s^2 / max s^2`.
--   entropy_rank: `exp` of the entropy of the singular values' shares of their sum.
--   nuclear_norm: Sum of the singular values.
--   frobenius_norm: Square root of the sum of the squared entries.
--   spectral_norm: Largest singular value.
--   alpha_weighted: `alpha` times `log10` of the largest squared singular value.
create view weight_metrics as
with spectra as (
    select
        *,
        least(n_rows, n_cols) as short_side,
        greatest(n_rows, n_cols) as long_side,
        short_side / long_side as aspect,
        case when problem is null then nullif(singular_values[1], 0) end as largest
    from weight_spectra
),

-- In units of the largest value, so that no square overflows.
scaled as (
    select
        *,
        list_transform(singular_values, lambda s: s / largest) as ratios
    from spectra
),

sums as (
    select
        *,
        list_sum(ratios) as total,
        list_sum(list_transform(ratios, lambda r: r * r)) as total_of_squares,
        list_sum(list_transform(ratios, lambda r: case when r > 0 then r * ln(r) end)) as total_of_logs,
        -- The mean singular value under the Marchenko-Pastur law is 2F1(-1/2, 1/2; 2; aspect).
        -- The last term stands for the rest of that series.
        1 - aspect / 8 - pow(aspect, 2) / 64 - 5 * pow(aspect, 3) / 1024 - 35 * pow(aspect, 4) / 16384
        - 0.00353 * pow(aspect, 7) as random_mean
    from scaled
)

select
    model,
    checkpoint,
    layer,
    matrix,
    head,
    expert,
    n_rows,
    n_cols,
    participation_ratio,
    participation_ratio / coalesce(short_side, n_values) as normalized_participation_ratio,
    case
        -- A product of two thin factors is not comparable with one Gaussian matrix.
        when is_update or matrix in ('W_QK', 'W_OV') then null
        when short_side = 1 then 1
        -- The large-matrix limit, then a correction for small ones that was fitted to simulations.
        else short_side * pow(random_mean, 2) - 0.235 * aspect + (0.5 + 0.11 * pow(aspect, 2)) / long_side
    end as random_participation_ratio,
    total_of_squares as stable_rank,
    total * exp(-total_of_logs / total) as entropy_rank,
    largest * total as nuclear_norm,
    largest * sqrt(total_of_squares) as frobenius_norm,
    largest as spectral_norm,
    alpha,
    alpha * 2 * log10(largest) as alpha_weighted,
    alpha_tail,
    alpha_problem,
    tied,
    is_update,
    problem,
    matrix_key
from sums;
