-- The tenth of a model's depth that a layer is in, 0 to 9. Integer division keeps the edges exact.
create macro depth_bin(layer, n_layers) as least(10 * layer // greatest(n_layers - 1, 1), 9);
