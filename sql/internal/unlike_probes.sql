-- Warnings about models whose probes share a name but not a text, at the checkpoints that comparisons use.
-- The digest is of the text and its shape, so models with different tokenizers still share one.
create view internal.unlike_probes as
with latest as (
    select
        model,
        probe,
        arg_max(checkpoint, ordinal) as checkpoint,
        arg_max(digest, (ordinal, published_at)) as digest
    from internal.stored_probe_facts
    inner join checkpoints using (model, checkpoint)
    where digest is not null
    group by model, probe
)

select
    ours.model,
    ours.checkpoint,
    ours.probe,
    'probes_differ' as kind,
    format(
        'Its probe is not the text that {} was measured on under the same name, so a difference between them '
        || 'may come from that. Measure them on one text, or give each text its own --probe.',
        min(theirs.model)
    ) as message
from latest as ours
inner join latest as theirs on ours.probe = theirs.probe and ours.digest != theirs.digest
group by ours.model, ours.checkpoint, ours.probe;
