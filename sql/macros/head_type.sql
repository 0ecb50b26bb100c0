-- A head's type, from the correlations of its first joint component. NULL if either is undefined.
create macro head_type(r_q, r_k) as case
    when r_q is null or r_k is null then null
    when abs(r_q) > 0.7 and abs(r_k) > 0.7 then 'position_dominated'
    when abs(r_q) > 0.7 and abs(r_k) < 0.3 then 'q_positional'
    when abs(r_q) < 0.3 and abs(r_k) > 0.7 then 'k_positional'
    when abs(r_q) < 0.3 and abs(r_k) < 0.3 then 'content_focused'
    else 'mixed'
end;
