-- The `jobs` table.
create view jobs as
select
    *,
    analyzer || '[' || coalesce(probe, '') || ']' as job_key
from internal.stored_jobs;
