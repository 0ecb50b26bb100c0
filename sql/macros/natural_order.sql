-- A sort key under which `step9` comes before `step10`.
create macro natural_order(name) as array_to_string(
    list_transform(
        regexp_extract_all(name, '[0-9]+|[^0-9]+'),
        lambda part: case when part ~ '[0-9]+' then repeat('0', 24 - length(part)) || part else part end
    ),
    ''
);
