-- Every number in the metadata tables, repeats included, under its stored model's name.
create view internal.logged_numbers as
select
    table_name,
    coalesce(aliases.model, entries.model) as model,
    checkpoint,
    phase,
    step,
    position,
    case when series is null then name else name || ' (' || series || ')' end as name,
    value
from internal.metadata_numbers as entries
left join internal.model_aliases as aliases on entries.model = aliases.given
where checkpoint is not null or step is not null;
