-- Warnings about a curve whose model changes on the way: its shape, or the type it is stored or run in.
create view internal.changed_shapes as
with facts as (
    select
        model,
        checkpoint,
        ordinal,
        null as probe,
        unnest(
            ['n_layers', 'n_heads', 'n_kv_heads', 'd_head', 'd_model', 'n_parameters', 'stored_dtype']
        ) as fact,
        unnest(
            [n_layers, n_heads, n_kv_heads, d_head, d_model, n_parameters]::varchar[] || [stored_dtype]
        ) as here
    from checkpoints

    union all

    select
        model,
        checkpoint,
        ordinal,
        probe,
        'dtype' as fact,
        dtype as here
    from probes
    inner join checkpoints using (model, checkpoint)
),

changed as (
    select
        *,
        lag(here) over curve as there,
        lag(checkpoint) over curve as earlier
    from facts
    where here is not null
    window curve as (partition by model, probe, fact order by ordinal)
    qualify here != there
)

select
    model,
    checkpoint,
    null as probe,
    'shape_changed' as kind,
    format(
        'Its shape is not what it was at {}: {}. If it is another model, store it under another --model.',
        earlier, string_agg(format('{} is {}, not {}', fact, here, there), '; ' order by fact)
    ) as message
from changed
where fact not like '%dtype'
group by model, checkpoint, earlier

union all

select
    model,
    checkpoint,
    probe,
    'dtype_changed' as kind,
    case
        when fact = 'dtype' then format('It was run in {}, and {} in {}.', here, earlier, there)
        else format('Its weights are stored in {}, and those of {} in {}.', here, earlier, there)
    end || ' A change in the curve here may come from rounding, not from training.' as message
from changed
where fact like '%dtype';
