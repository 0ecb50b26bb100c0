-- A product over two lengths, which rounding must not take past 1. NULL if either length is zero.
create macro internal.as_cosine(product, lengths) as case
    when lengths > 0 and product is not null then least(greatest(product / lengths, -1), 1)
end;
