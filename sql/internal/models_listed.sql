-- What `eigenhouse ls` shows: models, then metadata tables.
create view internal.models_listed as
select
    coalesce(model, first(tables)[1]) as name,
    if(model is null, 'metadata', 'model') as kind,
    nullif(count(distinct checkpoint), 0) as n_checkpoints,
    list_sort(list_distinct(list(if(model is null, null, analyzer)))) as analyzers,
    list_sort(list_distinct(list(probe))) as probes,
    sum(n_bytes)::bigint as n_bytes
from jobs
group by model, if(model is null, analyzer, null)
order by kind desc, natural_order(name) asc;
