-- The `checkpoints` table: each fact from the latest job that knew it, placed in training order.
create view checkpoints as
with facts as (
    select
        model,
        checkpoint,
        arg_max(columns(* exclude (model, checkpoint, published_at, highest_layer)), published_at)
    from internal.stored_checkpoint_facts
    group by model, checkpoint
)

select
    model,
    checkpoint,
    phase,
    step,
    -- Steps without a phase come first. A checkpoint with neither, such as `main`, is the finished model.
    (row_number() over (
        partition by model
        order by
            phase is null and step is null,
            list_position(phases, phase) nulls first,
            step nulls last,
            natural_order(checkpoint),
            checkpoint
    ) - 1)::integer as ordinal,
    source,
    revision,
    architecture,
    n_layers,
    n_heads,
    n_kv_heads,
    d_head,
    d_model,
    n_parameters,
    weights_hash,
    family,
    note
from facts
left join internal.stored_checkpoint_labels using (model, checkpoint)
left join internal.stored_model_labels using (model);
