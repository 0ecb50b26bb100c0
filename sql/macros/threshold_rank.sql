-- The number of descending singular values above `fraction` of the largest. NULL if all are zero.
create macro threshold_rank(singular_values, fraction) as case
    when list_max(singular_values) > 0 and fraction is not null
        then len([s for s in singular_values if s > fraction * singular_values[1]])
end;
