-- What `eigenhouse ls` shows: models, then metadata tables.
create view internal.models_listed as
select
    coalesce(model, first(tables)[1]) as name,
    case when model is null then 'metadata' else 'model' end as kind,
    nullif(count(distinct checkpoint), 0) as n_checkpoints,
    list_sort(list_distinct(list(case when model is not null then analyzer end))) as analyzers,
    list_sort(list_distinct(list(probe))) as probes,
    sum(n_bytes)::bigint as n_bytes
from jobs
group by model, case when model is null then analyzer end
order by kind desc, natural_order(name) asc;
