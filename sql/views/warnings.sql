-- What should make a reader distrust a number? One row per finding.
create view warnings as
select
    model,
    "checkpoint",
    kind,
    message,
    probe
from internal.stored_findings;
