-- The signed cosine between two axes. NULL if one is missing or undefined, or they differ in length.
create macro internal.axis_cosine(one, other) as case
    when len(one) = len(other) and list_count(one) = len(one) and list_count(other) = len(other)
        then case when isfinite(list_dot_product(one, other)) then list_cosine_similarity(one, other) end
end;
