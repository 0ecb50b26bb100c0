-- What would rotation alone give at each context length? Means over heads, on the first component.
-- At the probe's own length, the measured means of the same heads stand beside it; elsewhere they are NULL.
-- Grain: model, checkpoint, probe, context_length
-- Columns:
--   context_length: Tokens in a sequence, run or forecast.
--   is_forecast: False at the probe's own length, and true at lengths that were never run.
--   n_heads: Number of heads that the means are over.
--   rope_only_explained_variance: Mean share of variance that rotation alone would put on the component.
--   rope_only_r_q: Mean `r_q` that rotation alone would give.
--   rope_only_r_k: Mean `r_k` that rotation alone would give.
--   measured_explained_variance: Mean share of variance that was measured.
--   measured_r_q: Mean `r_q` that was measured.
--   measured_r_k: Mean `r_k` that was measured.
create view forecast_by_context as
with controls as (
    select
        control.*,
        control.context_length != probes.context_length as is_forecast
    from qk_rope_only as control
    inner join probes using (model, checkpoint, probe)
    where pc = 0
),

first_components as (
    select * from qk_pca
    where pc = 0
)

select
    model,
    checkpoint,
    probe,
    context_length,
    is_forecast,
    count(*) as n_heads,
    avg(controls.explained_variance) as rope_only_explained_variance,
    avg(controls.r_q) as rope_only_r_q,
    avg(controls.r_k) as rope_only_r_k,
    avg(measured.explained_variance) filter (where not is_forecast) as measured_explained_variance,
    avg(measured.r_q) filter (where not is_forecast) as measured_r_q,
    avg(measured.r_k) filter (where not is_forecast) as measured_r_k
from controls
left join first_components as measured using (model, checkpoint, probe, layer, head)
group by all
order by model, checkpoint, probe, context_length;
