-- How do models compare? Headline figures at the last checkpoint that was measured on each probe.
-- A model with only weights has one row, with a NULL probe.
-- Grain: model, probe
-- Columns:
--   n_heads: Number of heads that the means are over.
--   mean_explained_variance: Mean share of the pooled variance that is on the component.
--   mean_r_q: Mean correlation of the queries with position.
--   mean_r_k: Mean correlation of the keys with position.
--   share_position_dominated: Share of heads whose queries and keys both have `abs(r)` over 0.7.
--   mean_normalized_participation_ratio: Mean participation ratio as a share of the matrix's smaller side.
--   probe_key: `probe`, or an empty text where that is NULL, to join on.
--   mean_r_q_se, mean_r_k_se, mean_explained_variance_se: Jackknife standard error of that mean over
--     sequences. NULL under 4 sequences, or if a head has no replicates.
create view model_comparison as
with measured as (
    select
        model,
        probe,
        checkpoint
    from checkpoints
    left join probes using (model, checkpoint)
    qualify
        ordinal = max(ordinal) over (partition by model, probe)
        and (probe is not null or count(probe) over (partition by model) = 0)
),

spectra as (
    select
        model,
        checkpoint,
        avg(participation_ratio / coalesce(least(n_rows, n_cols), n_values))
            as mean_over_matrices,
        count(distinct layer) as n_measured_layers
    from weight_spectra
    semi join measured using (model, checkpoint)
    -- The same matrices for every model, whichever optional analyzers ran, and a tied one only once.
    -- An adapter's update has a low rank by design, and is no weight.
    where
        tied is not true
        and is_update is not true
        and matrix in (
            'W_E', 'W_pos', 'W_Q', 'W_K', 'W_V', 'W_O', 'W_in', 'W_gate', 'W_out', 'W_router', 'W_U'
        )
    group by all
)

select
    model,
    probe,
    checkpoint,
    architecture,
    n_layers,
    n_parameters,
    context_length,
    n_tokens,
    over_heads.n_heads,
    mean_explained_variance,
    mean_r_q,
    mean_r_k,
    share_position_dominated,
    -- The mean of the embeddings alone, or of a few layers, says little of the model.
    case when n_measured_layers >= coalesce(n_layers, 1) then mean_over_matrices end
        as mean_normalized_participation_ratio,
    coalesce(probe, '') as probe_key,
    internal.error_of_mean(mean_r_q, n_r_q, r_q_replicates, sizes) as mean_r_q_se,
    internal.error_of_mean(mean_r_k, n_r_k, r_k_replicates, sizes) as mean_r_k_se,
    internal.error_of_mean(mean_explained_variance, n_variances, variance_replicates, sizes)
        as mean_explained_variance_se
from measured
inner join checkpoints using (model, checkpoint)
left join probes using (model, checkpoint, probe)
left join internal.means_by_probe as over_heads using (model, checkpoint, probe)
left join internal.mean_replicates using (model, checkpoint, probe)
left join spectra using (model, checkpoint)
order by model, probe;
