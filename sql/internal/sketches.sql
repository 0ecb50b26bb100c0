-- Each matrix's sketch and exact norm, or why it has no sketch. Circuits and whole layers are no weights of
-- their own, and are left out.
create view internal.sketches as
select
    model,
    checkpoint,
    layer,
    matrix,
    head,
    expert,
    n_rows,
    n_cols,
    coalesce(tied, false) as tied,
    coalesce(is_update, false) as is_update,
    sketch,
    sqrt(list_sum(list_transform(singular_values, lambda s: s * s))) as norm,
    case
        when sketch is not null then null
        when problem = 'not finite' or singular_values[1] > 1e15 then 'is not finite, or too large'
        else 'has no sketch: measure its weights again, with `ingest model` or `ingest sweep` and --force'
    end as lack
from weight_spectra
where matrix not in ('W_QK', 'W_OV', 'W_Q_layer', 'W_K_layer', 'W_V_layer', 'W_O_layer');
