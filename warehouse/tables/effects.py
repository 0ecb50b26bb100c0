"""Tables of what editing heads does to a model's score, and of each head's attention over a short text."""

from functools import partial

from eigenhouse.warehouse.tables.common import KV_HEAD, LAYER, PROBED, PROBED_HEAD, QUERY_HEAD, declare
from eigenhouse.warehouse.tables.schema import Column

_EDITED = (*PROBED, Column("intervention", "varchar", "The kind of edit, such as `mean` or `window=32`."))
_HEAD_SET = Column("head_set", "varchar", "Name of the set of heads, or `prune-SHARE`.")
_ERROR = Column("effect_se", "double", "Standard error of `effect` over sequences, each paired with itself.")
_effect = partial(Column, type="double", group="effects", scale="signed", combine="largest")

HEAD_EFFECTS = declare(
    "head_effects",
    "How far the score rises when one head is edited. The score is a loss or a logit difference, in nats.",
    (*_EDITED, LAYER, QUERY_HEAD),
    _effect(
        "first_order",
        description="The score's slope along the edit. It only screens heads: see `effect`.",
        label="First-order estimate of the effect",
    ),
    _effect(
        "estimate",
        description="`first_order`, with a term for curvature if the score is a loss. It only screens.",
        label="Estimate of the effect",
    ),
    _effect(
        "effect",
        description="The rise in the score, so positive is harm; NULL if the head was not run exactly.",
        label="Exact effect",
    ),
    _ERROR,
    KV_HEAD,
    Column(
        "picked_as",
        "varchar",
        "Why it was run exactly: as one of the `largest` estimates, at `random`, or with `all` the rest.",
    ),
    split_by="intervention",
    analyzer="effects",
)

SET_EFFECTS = declare(
    "set_effects",
    "How far the score rises when a set of heads is edited together, beside 5 random sets of its size.",
    (*_EDITED, _HEAD_SET),
    Column("heads", "varchar", "Its heads, as in `3.2,3.10`, which `--edit` and `--head-set` take."),
    Column("n_heads", "integer", "Number of query heads in the set."),
    Column("baseline", "double", "The score without the edit."),
    Column("effect", "double", "The rise in the score, so positive is harm."),
    _ERROR,
    Column("baseline_accuracy", "double", "`accuracy` without the edit."),
    Column(
        "accuracy",
        "double",
        "The share of scored tokens that have the largest logit, or a larger one than the wrong answer.",
    ),
    Column("random_effect", "double", "Mean `effect` of the random sets; NULL if the set is every head."),
    Column("random_min", "double", "The smallest `effect` of a random set."),
    Column("random_max", "double", "The largest `effect` of a random set."),
    Column("random_accuracy", "double", "Mean `accuracy` of the random sets."),
    Column("n_sequences", "integer", "The sequences behind the row: all, or the half that was held out."),
    analyzer="effects",
)

CACHE_WINDOWS = declare(
    "cache_windows",
    "What each key/value head must keep in its cache, once a set of heads has a window.",
    (*_EDITED, _HEAD_SET, LAYER, Column("kv_head", "integer", "Key/value head, from 0.")),
    Column(
        "kept_tokens",
        "integer",
        "The window and the first 4 tokens; NULL unless all the query heads that use it are in the set.",
    ),
    Column("own_window", "integer", "The model's own sliding window in this layer, if it has one."),
    Column("width", "integer", "The numbers in one key and one value."),
    analyzer="effects",
)

_POSITION = Column("position", "integer", "Position in the probe's first sequence, from 0 to at most 63.")

PATTERN_TOKENS = declare(
    "pattern_tokens",
    "The tokens that `head_patterns` is about. It holds the start of the probe's own text.",
    (*PROBED, _POSITION),
    Column("token_id", "integer", "The token's id."),
    Column("token", "varchar", "Its text; NULL if the model has no tokenizer."),
    analyzer="patterns",
)

HEAD_PATTERNS = declare(
    "head_patterns",
    "Each head's attention over the start of the probe's first sequence, for the query at each position.",
    (*PROBED_HEAD, _POSITION),
    Column("attention", "float[]", "The query's attention to each token of `pattern_tokens`, in order."),
    KV_HEAD,
    analyzer="patterns",
)

EFFECT_TABLES = (HEAD_EFFECTS, SET_EFFECTS, CACHE_WINDOWS)
PATTERN_TABLES = (PATTERN_TOKENS, HEAD_PATTERNS)
