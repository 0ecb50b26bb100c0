-- Each matrix's distance to itself at earlier checkpoints, where it had the same shape.
create view internal.moves as
with placed as (
    select
        sketches.*,
        ordinal,
        phase,
        step,
        -- An adapter's update is as unlike a weight as another shape is.
        ((n_rows::bigint << 31) + n_cols) * (1 - 2 * is_update::integer) as form
    from internal.sketches as sketches
    inner join checkpoints using (model, checkpoint)
),

distances as (
    select
        * exclude (sketch, form),
        case
            when form = first_value(form) over run
                then list_distance(sketch, first_value(sketch) over run)::double
        end as from_first,
        case
            when form = lag(form) over run then list_distance(sketch, lag(sketch) over run)::double
        end as from_previous,
        case
            when form = lag(form, 2) over run then list_distance(sketch, lag(sketch, 2) over run)::double
        end as from_two_before
    from placed
    window run as (partition by model, layer, matrix, head, expert order by ordinal)
)

select
    *,
    first_value(checkpoint) over run as first_checkpoint,
    lag(checkpoint) over run as previous_checkpoint,
    first_value(norm) over run as first_norm,
    lag(norm) over run as previous_norm,
    lag(from_previous) over run as move_before,
    -- The product of this move and the one before, by the law of cosines.
    (pow(from_two_before, 2) - pow(from_previous, 2) - pow(move_before, 2)) / 2 as moves_product,
    coalesce(
        checkpoint || ' ' || lack || '.',
        first_checkpoint || ' ' || first_value(lack) over run || '.',
        previous_checkpoint || ' ' || lag(lack) over run || '.',
        case
            when from_first is null then 'It had another shape at ' || first_checkpoint || '.'
            when from_previous is null then 'It had another shape at ' || previous_checkpoint || '.'
        end
    ) as problem
from distances
window run as (partition by model, layer, matrix, head, expert order by ordinal);
