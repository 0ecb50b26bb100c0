-- The depth that layers are binned against. It comes from the model, so sampling heads moves no bin.
-- Only where it is unknown does the model's highest stored layer stand in, and `warnings` says so.
create view internal.model_depths as
with stored as (
    select
        model,
        max(highest_layer) as highest_layer
    from internal.stored_checkpoint_facts
    group by model
)

select
    model,
    checkpoint,
    ordinal,
    coalesce(n_layers, 1 + highest_layer) as depth
from checkpoints
left join stored using (model);
