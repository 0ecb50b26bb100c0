"""Tables of what queries and keys do on a probe."""

from eigenhouse.warehouse.tables.common import KV_HEAD, LAYER, PROBED, PROBED_HEAD, QUERY_HEAD, declare
from eigenhouse.warehouse.tables.schema import Column

_OWN_HEAD = Column("head", "integer", "Query head for kind `q`, key/value head for kind `k`; from 0.")
_KIND = Column("kind", "varchar", "`q` for queries, `k` for keys.")
_PC = Column("pc", "integer", "Principal component of the pooled queries and keys, from 0.")
_EIGENGAP = Column(
    "eigengap",
    "double",
    "Distance to the nearest eigenvalue over this one. Under 0.1 the component is barely identified.",
)
_JOINT_FIT = (
    KV_HEAD,
    Column("explained_variance", "double", "Share of the pooled variance on this component."),
    Column("r_q", "double", "Pearson's r between the queries' projection and token position."),
    Column("r_k", "double", "Pearson's r between the keys' projection and token position."),
)
_USES_ROPE = Column("uses_rope", "boolean", "Whether this layer rotates queries and keys; NULL if unknown.")

HEAD_PCA = declare(
    "head_pca",
    "PCA of each head's queries, and of its keys, correlated with token position.",
    (
        *PROBED,
        LAYER,
        _OWN_HEAD,
        _KIND,
        Column("pca_dim", "integer", "Principal component, from 0. Its largest loading is positive."),
    ),
    Column("correlation", "double", "Pearson's r between the projection and token position."),
    Column("p_value", "double", "Two-sided p-value of r. It takes tokens as independent, so flatters."),
    Column("explained_variance_ratio", "double", "Share of the head's variance on this component."),
    Column("n_samples", "bigint", "Number of vectors."),
    Column("correlation_se", "double", "Jackknife standard error of r; NULL under 4 sequences."),
    _EIGENGAP,
    Column(
        "jackknife_p_value",
        "double",
        "Two-sided p-value of r from `correlation_se`, which takes only sequences as independent.",
    ),
)

QK_PCA = declare(
    "qk_pca",
    "Joint PCA of each query head with its keys, each correlated with token position.",
    (*PROBED_HEAD, _PC),
    *_JOINT_FIT,
    Column("r_q_se", "double", "Jackknife standard error of `r_q`; NULL under 4 sequences."),
    Column("r_k_se", "double", "Jackknife standard error of `r_k`; NULL under 4 sequences."),
    _EIGENGAP,
    Column("qk_separation", "double", "`(mean_q - mean_k)^2 / (var_q + var_k)` of the projections."),
    _USES_ROPE,
)

HEAD_POSITION = declare(
    "head_position",
    "How much of each head's variance follows position, in any direction.",
    (*PROBED, LAYER, _OWN_HEAD, _KIND),
    Column("position_variance", "double", "Share of the total variance that is linear in position."),
    _USES_ROPE,
)

QK_ROPE_ONLY = declare(
    "qk_rope_only",
    "The joint PCA that rotation alone would give, if the vectors before it ignored position.",
    (
        *PROBED,
        Column("context_length", "integer", "The probe's own length for the control; others are forecasts."),
        LAYER,
        QUERY_HEAD,
        _PC,
    ),
    *_JOINT_FIT,
    *(
        Column(
            f"excess_{r}_se",
            "double",
            f"Paired jackknife error of the measured `{r}` less the control's. Only PC0 has one, at the "
            "probe's own length.",
        )
        for r in ("r_q", "r_k")
    ),
    *(
        Column(f"centred_{name}", "double", f"The control of `centred_{name}`. Only PC0 has one.")
        for name in ("explained_variance", "r_q", "r_k")
    ),
)


def _drift(name: str, label: str, scale: str, description: str, *, headline: bool = False) -> Column:
    return Column(name, "double", description, label=label, group="drift", scale=scale, headline=headline)


QK_GEOMETRY = declare(
    "qk_geometry",
    "What lies behind each head's first joint component, and its jackknife replicates.",
    PROBED_HEAD,
    _drift(
        "gap_alignment",
        "PC0 along the gap",
        "share",
        "`abs(cos)` between PC0 and the mean query less the mean key.",
    ),
    _drift(
        "gap_share",
        "Variance in the gap",
        "share",
        "Share of the pooled variance that lies between the two means.",
    ),
    _drift(
        "centred_explained_variance",
        "Variance on centred PC0",
        "share",
        "PC0's share of the variance when queries and keys are each centred on their own mean first.",
    ),
    _drift(
        "centred_r_q",
        "Centred r_q",
        "correlation",
        "`r_q` on PC0 of the centred queries and keys, signed as in `qk_pca`.",
        headline=True,
    ),
    _drift("centred_r_k", "Centred r_k", "correlation", "`r_k` on PC0 of the centred queries and keys."),
    _drift(
        "drift_r_q",
        "Queries’ r on the drift axis",
        "correlation",
        "Pearson's r between position and the queries on the drift axis.",
    ),
    _drift(
        "drift_r_k",
        "Keys’ r on the drift axis",
        "correlation",
        "Pearson's r between position and the keys on the drift axis.",
    ),
    _drift(
        "bias_strength",
        "Bias for each token",
        "signed",
        "The mean query on the drift axis, times the keys' slope on it. Positive favours later keys.",
    ),
    Column("pc0_axis", "float[]", "PC0 as a unit vector, signed as in `qk_pca`."),
    *(
        Column(
            f"{name}_replicates",
            "double[]",
            f"PC0's `{name}` without each group of sequences in turn; NULL under 4 sequences.",
        )
        for name in ("r_q", "r_k", "explained_variance")
    ),
    Column("group_sizes", "bigint[]", "Number of queries and keys in each of those groups."),
    KV_HEAD,
    *(
        Column(f"{kind}_{r}_replicates", "float[]", f"`{kind}_{r}` without each of those groups in turn.")
        for kind in ("centred", "rope_only", "excess", "excess_centred")
        for r in ("r_q", "r_k")
    ),
    analyzer="position_pca",
)

QK_PROJECTIONS = declare(
    "qk_projections",
    "A small seeded sample of queries and keys on the first joint components, for scatter plots.",
    (*PROBED_HEAD, _KIND, Column("point", "integer", "Index of the point within its sample.")),
    Column("position", "integer", "Token position."),
    *(Column(f"pc{pc}", "float", f"Projection on component {pc} of `qk_pca`.") for pc in range(3)),
    KV_HEAD,
)

ACTIVATION_TABLES = (HEAD_PCA, QK_PCA, HEAD_POSITION, QK_ROPE_ONLY, QK_PROJECTIONS, QK_GEOMETRY)
