-- The checkpoints that each metadata table reaches: by step, by name, or as a table of models.
create view internal.joined_tables as
with named as (
    select distinct
        table_name,
        aliases.model,
        entries.checkpoint
    from internal.metadata_rows as entries
    inner join internal.model_aliases as aliases on entries.model = aliases.given
    where entries.checkpoint is not null or step is null
)

select
    table_name,
    model,
    checkpoint
from internal.log_reach
union distinct
select
    table_name,
    checkpoints.model,
    checkpoints.checkpoint
from named
inner join checkpoints
    on named.model = checkpoints.model and coalesce(named.checkpoint = checkpoints.checkpoint, true);
