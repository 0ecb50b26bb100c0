-- What should make a reader distrust a number? One row per finding.
-- Columns:
--   kind: What was found, such as `identical_weights`.
--   message: What was seen, and what to do about it.
--   probe: The probe that it concerns; NULL if it concerns no single one.
create view warnings as
with findings as (
    select * from internal.stored_findings
    union all by name
    select * from internal.repeated_weights
    union all by name
    select * from internal.changed_probes
    union all by name
    select * from internal.changed_matrices
    union all by name
    select * from internal.changed_shapes
    union all by name
    select * from internal.unlike_probes
    union all by name
    select * from internal.restarts
    union all by name
    select * from internal.gaps
    union all by name
    select * from internal.uncertain_heads
    union all by name
    select * from internal.unjoined_tables
    union all by name
    select * from internal.gap_components
)

select
    model,
    checkpoint,
    kind,
    message,
    probe
from findings
order by model, kind, natural_order(checkpoint), probe, message;
