-- An aggregate: how many rows have this list, and its mean for each of the jackknife's 8 groups.
create macro internal.mean_by_group(replicates) as {
    'n': count(replicates),
    'means': [
        avg(replicates[1]), avg(replicates[2]), avg(replicates[3]), avg(replicates[4]),
        avg(replicates[5]), avg(replicates[6]), avg(replicates[7]), avg(replicates[8])
    ]
};
