-- At most `most` (2 or more) ranks from 1 to `n`, for drawing a long spectrum. They are closest together at
-- the start, where a spectrum changes fastest, and include the first and the last.
create macro thinned_ranks(n, most) as case
    when n <= most then range(1, n + 1)
    else list_transform(range(most), lambda i: 1 + i + (n - most) * i * i // ((most - 1) * (most - 1)))
end;
