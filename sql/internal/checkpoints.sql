-- The `checkpoints` table: each fact from the latest job that knew it, placed in training order.
-- A job that read the model itself outranks an import.
create view checkpoints as
with facts as (
    select
        model,
        checkpoint,
        arg_max(
            columns(* exclude (model, checkpoint, published_at, restarted_at, weights_since, highest_layer)),
            (coalesce(weights_hash, architecture) is not null, published_at)
        )
    from internal.stored_checkpoint_facts
    group by model, checkpoint
)

select
    facts.*,
    labelled.* exclude (model, checkpoint),
    described.* exclude (model, phases),
    -- Steps without a phase come first. A checkpoint with neither, such as `main`, is the finished model.
    (row_number() over (
        partition by model
        order by
            phase is null and step is null,
            list_position(phases, phase) nulls first,
            step nulls last,
            natural_order(checkpoint),
            checkpoint
    ) - 1)::integer as ordinal
from facts
left join internal.stored_checkpoint_labels as labelled using (model, checkpoint)
left join internal.stored_model_labels as described using (model);
