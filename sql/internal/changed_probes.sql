-- Warnings about a training curve whose input changes on the way. Context length alone moves correlations.
create view internal.changed_probes as
with along_probe as (
    select
        model,
        checkpoint,
        probe,
        context_length,
        input_hash,
        lag(checkpoint) over curve as earlier,
        lag(context_length ignore nulls) over curve as earlier_length,
        lag(input_hash ignore nulls) over curve as earlier_hash
    from probes
    inner join checkpoints using (model, checkpoint)
    window curve as (partition by model, probe order by ordinal)
),

along_model as (
    select
        model,
        checkpoint,
        list_sort(list(probe)) as probe_names,
        lag(checkpoint) over curve as earlier,
        lag(probe_names) over curve as earlier_names
    from probes
    inner join checkpoints using (model, checkpoint)
    group by model, checkpoint, ordinal
    window curve as (partition by model order by ordinal)
)

select
    model,
    checkpoint,
    probe,
    'probe_changed' as kind,
    case
        when context_length != earlier_length
            then format(
                'It has {} tokens a sequence, and had {} at {}.', context_length, earlier_length, earlier
            )
        else format('The probe''s input is not what it was at {}.', earlier)
    end || ' A change in the curve here may come from that, not from training.' as message
from along_probe
where context_length != earlier_length or input_hash != earlier_hash

union all

select
    model,
    checkpoint,
    null as probe,
    'probe_changed' as kind,
    format(
        'It was measured on {}, and {} on {}, so the two cannot be compared.',
        array_to_string(probe_names, ', '), earlier, array_to_string(earlier_names, ', ')
    ) as message
from along_model
where not list_has_any(probe_names, earlier_names);
