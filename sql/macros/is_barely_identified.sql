-- Whether a component is so near a tie with its neighbour that another text could swap or mix the two.
create macro is_barely_identified(eigengap) as eigengap < 0.1;
