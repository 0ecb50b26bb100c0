-- Which measures, at which step, go with an outcome across runs? A row for each point of `curves` that three
-- or more runs have, with `n_runs`, Pearson's `r`, `spearman` and a `rank` by the size of `r`. The outcome is
-- a name in `model_settings`, or else in `logged_metrics`, whose last value counts. With a setting's name as
-- `within`, the runs that share each `setting_text` are ranked apart.
create macro outcome_correlations(outcome, within := null) as table  -- noqa: disable=LT02,AM07
with phase_order as (
    select
        model,
        phase,
        min(ordinal) as phase_place
    from checkpoints
    group by all
),

last_logged as (
    select
        entries.model,
        table_name,
        entries.phase,
        phase_place,
        arg_max(value, coalesce(step, 9223372036854775807)) as result
    from logged_metrics as entries
    left join phase_order on entries.model = phase_order.model and entries.phase = phase_order.phase
    where name = outcome
    group by entries.model, table_name, entries.phase, phase_place
    qualify rank() over (partition by entries.model order by phase_place desc nulls last) = 1
),

stated as (
    select
        model,
        value as result
    from model_settings
    where name = outcome and value is not null
),

results as (
    select * from stated
    union all
    select
        model,
        case
            when min(result) = max(result) then min(result)
            else error(outcome || ' ends differently in two tables or phases of ' || model || '. Rename one.')
        end as result
    from last_logged
    where not exists (select 1 from stated)
    group by model
),

groups as (
    select
        model,
        min(text) over (partition by case when abs(value) < 9e15 then value::varchar else text end)
            as setting_text
    from model_settings
    where name = within
),

pairs as (
    select
        points.*,
        setting_text,
        result
    from internal.curve_points as points
    inner join results using (model)
    left join groups using (model)
    where isfinite(value) and isfinite(result) and (within is null or setting_text is not null)
),

-- Tied values share the mean of their ranks.
ranked as (
    select
        *,
        rank() over (point order by value) - rank() over (point order by value desc) as value_rank,
        rank() over (point order by result) - rank() over (point order by result desc) as result_rank
    from pairs
    window point as (
        partition by setting_text, source, measure, probe, matrix, depth_bin, phase, step, checkpoint
    )
),

correlated as (
    select
        setting_text,
        source,
        measure,
        probe,
        matrix,
        depth_bin,
        phase,
        step,
        checkpoint,
        count(*) as n_runs,
        corr(value, result) as r,
        corr(value_rank, result_rank) as spearman
    from ranked
    group by all
    -- The outcome itself is no finding, and a constant has no correlation.
    having
        count(*) >= 3 and bool_or(value <> result)
        and min(value) < max(value) and min(result) < max(result)
)

select
    *,
    rank() over (partition by setting_text order by abs(r) desc) as rank
from correlated
union all by name
select error('No model has a number called ' || outcome || '. See logged_metrics.')::bigint as rank
where not exists (select 1 from results)
union all by name
select error('No model has a setting called ' || within || '. See model_settings.')::bigint as rank
where within is not null and not exists (select 1 from groups)
order by setting_text, rank, source, measure, step;
