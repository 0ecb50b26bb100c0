-- The rule for joining on steps: which stretch of a table's rows each checkpoint takes its values from.
-- A stretch is the rows of one model and phase that have a step and name no checkpoint.
create view internal.log_reach as
with stretches as (
    select
        table_name,
        aliases.model,
        phase as log_phase,
        min(step) as first_step,
        max(step) as last_step,
        count(*) as n_rows
    from internal.metadata_rows as entries
    inner join internal.model_aliases as aliases on entries.model = aliases.given
    where checkpoint is null and step is not null
    group by all
),

stepped as (
    select
        model,
        checkpoint,
        phase,
        step,
        step <= lag(step) over in_order
        and coalesce(phase, '') <> lag(coalesce(phase, '')) over in_order as restarts
    from checkpoints
    where step is not null
    window in_order as (partition by model order by ordinal)
),

runs as (
    select
        model,
        list_distinct(list(phase)) as phases,
        coalesce(bool_or(restarts), false) as restarts
    from stepped
    group by model
),

judged as (
    select
        *,
        bool_or(coalesce(list_contains(phases, log_phase), false))
            over (partition by table_name, model) as names_phases,
        -- Some logs say `train` and `eval` in a column called phase. Any other word may be a real phase,
        -- whose checkpoints are not stored.
        log_phase is null
        or len(phases) = 0
        or lower(log_phase) ~ 'train(ing)?|eval(uation)?|val(id(ation)?)?|dev|test' as spans_phases
    from stretches
    inner join runs using (model)
)

select
    table_name,
    model,
    checkpoint,
    step,
    log_phase,
    first_step,
    last_step,
    n_rows
from judged
inner join stepped using (model)
where
    first_step <= step
    and case
        when names_phases then phase is not distinct from log_phase
        else spans_phases and not judged.restarts
    end;
