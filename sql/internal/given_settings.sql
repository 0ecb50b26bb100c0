-- What each table says of each model. `n_texts` is over 1 where its rows for that model disagree.
create view internal.given_settings as
select
    table_name,
    coalesce(aliases.model, entries.model) as model,
    name,
    min(value) as value,
    min(text) as text,
    count(distinct text) as n_texts
from internal.metadata_cells as entries
left join internal.model_aliases as aliases on entries.model = aliases.given
where entries.model is not null
group by all;
