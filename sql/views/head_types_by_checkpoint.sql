-- How many heads are of each type? Every type has a row, so a count of 0 is a measured 0.
-- Heads without a type are left out, also from the total that `share` divides by.
-- Grain: model, probe, checkpoint, head_type
-- Columns:
--   n_heads: Number of heads of this type.
--   share: Their share of the heads that have a type.
create view head_types_by_checkpoint as
with tallies as (
    select
        model,
        probe,
        checkpoint,
        histogram(head_type) as tally,
        count(*) as total,
        ['position_dominated', 'q_positional', 'k_positional', 'mixed', 'content_focused'] as head_types
    from head_taxonomy
    where head_type is not null
    group by model, probe, checkpoint
),

counted as (
    select
        model,
        probe,
        checkpoint,
        total,
        unnest(head_types) as head_type,
        unnest(list_transform(head_types, lambda name: coalesce(tally[name], 0)::bigint)) as n_heads
    from tallies
)

select
    model,
    probe,
    checkpoint,
    head_type,
    ordinal,
    phase,
    step,
    counted.n_heads,
    counted.n_heads / total as share  -- noqa: RF04
from counted
inner join checkpoints using (model, checkpoint)
order by model, probe, ordinal, head_type;
