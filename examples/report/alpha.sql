-- The power-law exponent of each layer's MLP input matrix, at each model's last checkpoint.
with latest as (
    select
        model,
        arg_max(checkpoint, ordinal) as checkpoint
    from checkpoints
    group by model
)

select
    model,
    layer,
    alpha,
    alpha_tail,
    stable_rank
from weight_metrics
inner join latest using (model, checkpoint)
where matrix = 'W_in' and alpha is not null
order by model, layer
