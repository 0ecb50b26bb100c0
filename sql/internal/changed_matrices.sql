-- Warnings about a curve of weights whose means are not over the same layers, heads and experts throughout.
create view internal.changed_matrices as
with measured as (
    select
        model,
        checkpoint,
        matrix,
        sum(hash(layer, head, expert)) as which_matrices
    from weight_spectra
    group by all
),

changed as (
    select
        model,
        checkpoint,
        matrix,
        lag(checkpoint) over curve as earlier
    from measured
    inner join checkpoints using (model, checkpoint)
    window curve as (partition by model, matrix order by ordinal)
    qualify which_matrices != lag(which_matrices) over curve
)

select
    model,
    checkpoint,
    'matrices_changed' as kind,
    format(
        'Its {} are not of the layers and heads that were measured at {}, so their means cannot be compared.',
        array_to_string(list_sort(list(matrix)), ', '), earlier
    ) as message
from changed
group by model, checkpoint, earlier;
