-- Warnings about the heads behind a mean: barely identified, not the same throughout, or of unknown depth.
create view internal.uncertain_heads as
with first_components as (
    select
        model,
        checkpoint,
        probe,
        count(*) as n_measured,
        count_if(is_barely_identified(eigengap)) as n_uncertain,
        bit_xor(hash(layer::bigint * 1000000 + head)) as which_heads
    from qk_pca
    where pc = 0
    group by all
)

select
    model,
    checkpoint,
    probe,
    'barely_identified' as kind,
    format(
        'PC0 is barely identified in {} of {} heads, so their correlations may differ on another text. '
        || '`head_taxonomy` marks them.',
        n_uncertain, n_measured
    ) as message
from first_components
where n_uncertain > 0

union all

select
    model,
    checkpoint,
    probe,
    'heads_changed' as kind,
    format(
        'Its {} heads are not the {} that were measured at {}, so their means cannot be compared.',
        n_measured, lag(n_measured) over curve, lag(checkpoint) over curve
    ) as message
from first_components
inner join checkpoints using (model, checkpoint)
window curve as (partition by model, probe order by ordinal)
qualify which_heads != lag(which_heads) over curve

union all

select
    model,
    checkpoint,
    null as probe,
    'unknown_depth' as kind,
    format(
        'The number of layers is unknown, so depth bins take it as {}, from the highest stored layer. '
        || 'Ingest it again with --n-layers or, for a result file of several models, a column n_layers.',
        depth
    ) as message
from checkpoints
inner join internal.model_depths using (model, checkpoint)
semi join probes using (model, checkpoint)
where n_layers is null and depth is not null;
