"""Which matrices, layers and heads a model has spectra of, and the controls that choose among them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from eigenhouse.reports.layout.controls import Control, Option, choice, follower
from eigenhouse.reports.reading.inventory import BY_HEAD, in_model_order
from eigenhouse.reports.reading.queries import Match, Query, one_of
from eigenhouse.reports.reading.reader import Reader

MEAN = "mean"
# Keys and values are stored by KV head, which several query heads may share.
OWN_HEAD = (
    "if(matrix in ('W_K', 'W_V'), null, head) as query_head, "
    "if(matrix in ('W_K', 'W_V'), head, null) as kv_head"
)
OWN_HEAD_MATCHES = (Match("query_head", "head", or_null=True), Match("kv_head", "kv_head", or_null=True))
_GROUPS = {"all": "All", "embedding": "Embedding", "attention": "Attention", "mlp": "MLP", "other": "Other"}
_MEMBERS = {
    "embedding": ("W_E", "W_pos", "W_U"),
    "attention": BY_HEAD,
    "mlp": ("W_in", "W_gate", "W_out", "W_router"),
}
_STORED = """
select matrix, layer, max(head) + 1 as n_stored, count(head) as n_spectra,
    list(distinct model) filter (is_update) as updated, max(n_heads // n_kv_heads) as n_sharing
from weight_spectra inner join checkpoints using (model, checkpoint)
group by all order by matrix, layer
"""


def _groups_of(matrix: str) -> list[str]:
    """Tensors with unknown names may be hundreds, so they are not in `all`."""
    role = matrix.removesuffix("_layer")
    return next((["all", group] for group, members in _MEMBERS.items() if role in members), ["other"])


@dataclass(frozen=True)
class Matrices:
    layers_of: dict[str, set[int | None]]
    n_heads: int
    n_sharing: int  # query heads to a KV head
    n_spectra: int  # of single heads, over all checkpoints
    updated: set[str]  # the models that are adapters

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(in_model_order(self.layers_of))

    @property
    def layers(self) -> list[int]:
        return sorted({layer for layers in self.layers_of.values() for layer in layers if layer is not None})

    @property
    def heads(self) -> list[int]:
        return list(range(self.n_heads))

    def queries(
        self,
        of_means: Callable[..., Query],
        of_one_head: Callable[..., Query],
        matches: Sequence[Match | str],
    ) -> list[Query]:
        """Finish two calls of `select`, of which the control `head` chooses one."""
        queries = [of_means(when={"head": [MEAN]}, matches=matches)]
        if self.heads:
            in_attention = one_of("matrix", (name for name in self.names if "attention" in _groups_of(name)))
            matches = [*matches, *OWN_HEAD_MATCHES]
            queries.append(of_one_head(when={"head": self.heads}, matches=matches, store_only=[in_attention]))
        return queries

    def controls(self) -> list[Control]:
        """Return the controls for group, layer, head and matrices, each after those that it depends on."""
        layers_in: dict[str, set[int | None]] = defaultdict(set)
        for name, stored in self.layers_of.items():
            for group in _groups_of(name):
                layers_in[group] |= stored
        layers = [
            Option(n, str(n), {"group": [group for group, has in layers_in.items() if has & {n, None}]})
            for n in self.layers or [0]
        ]
        layered = {"group": [group for group, has in layers_in.items() if has != {None}]}
        attention = {"group": ["attention"]}
        heads = [Option(MEAN, "Mean"), *(Option(head, str(head), attention) for head in self.heads)]
        return [
            choice(
                "group", "Group", {group: label for group, label in _GROUPS.items() if group in layers_in}
            ),
            choice("layer", "Layer", layers, applies=layered, says="layer {}", travels_as="layer"),
            choice("head", "Head", heads, applies=attention, says="head {}", travels_as="head"),
            follower("kv_head", "head", {head: head // self.n_sharing for head in self.heads}),
            Control("matrices", "Matrices", self._options(), kind="checkboxes"),
        ]

    def matrix_control(self) -> Control:
        return choice("matrix", "Matrix", self._options(), "W_in")

    def _options(self) -> list[Option]:
        found = []
        for name in self.names:
            layers = [layer for layer in self.layers if layer in self.layers_of[name]]
            in_layers = {} if None in self.layers_of[name] else {"layer": layers}
            found.append(Option(name, name, {"group": _groups_of(name), **in_layers}))
        return found


def read_matrices(reader: Reader) -> Matrices:
    rows = reader.rows(_STORED)
    layers_of: dict[str, set[int | None]] = defaultdict(set)
    for row in rows:
        layers_of[row["matrix"]].add(row["layer"])
    n_kv_heads, n_query_heads = (
        max((row["n_stored"] or 0 for row in rows if (row["matrix"] in ("W_K", "W_V")) is shared), default=0)
        for shared in (True, False)
    )
    known = max((row["n_sharing"] or 0 for row in rows), default=0)
    n_sharing = known or max(1, n_query_heads // max(n_kv_heads, 1))
    return Matrices(
        dict(layers_of),
        n_query_heads or n_kv_heads * n_sharing,
        n_sharing,
        sum(row["n_spectra"] for row in rows),
        {model for row in rows for model in row["updated"] or ()},
    )
