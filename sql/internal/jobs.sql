-- The `jobs` table.
create view jobs as
select * from internal.stored_jobs;
