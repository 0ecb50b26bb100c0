-- What `eigenhouse ls MODEL` shows.
create view internal.checkpoints_listed as
select
    model,
    checkpoint,
    phase,
    step,
    list_sort(list(distinct analyzer)) as analyzers,
    list_sort(list_distinct(list(probe))) as probes,
    sum(n_bytes)::bigint as n_bytes
from checkpoints
inner join jobs using (model, checkpoint)
group by model, checkpoint, phase, step, ordinal
order by model, ordinal;
