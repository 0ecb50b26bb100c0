-- What a metadata table can call a stored model: its own name, or the Hub id that all of it is from.
create view internal.model_aliases as
with sources as (
    select
        model,
        case when min(source) = max(source) then min(source) end as hub_id
    from checkpoints
    group by model
)

select
    model,
    model as given
from sources
union distinct
select
    model,
    hub_id as given
from sources
where hub_id is not null;
