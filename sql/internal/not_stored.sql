-- Refuse a checkpoint that a table macro was given, and that lacks the results it needs.
create macro internal.not_stored(what, model_name, checkpoint_name, probe_name) as error(concat(
    'There are no results for the ', what, ' of ', model_name, ' at ', checkpoint_name,
    ' on the probe ' || probe_name, '. `eigenhouse ls MODEL` lists what is stored.'
));
