-- The `probes` table: each fact from the latest job that knew it.
create view probes as
select
    model,
    checkpoint,
    probe,
    arg_max(columns(* exclude (model, checkpoint, probe, published_at, digest)), published_at)
from internal.stored_probe_facts
group by model, checkpoint, probe;
