"""Every text family of the installed transformers, built small and ingested. Run it to list them."""

import logging
import re
import shutil
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from transformers.models.auto import modeling_auto

from eigenhouse.ingest import ingest_model
from eigenhouse.ingest.foreign import quiet
from eigenhouse.ingest.models.weights import open_weights
from eigenhouse.warehouse import EigenhouseError
from tests.support.models import VOCABULARY, random_ids, save_ids

PAGE = Path(__file__).parents[3] / "docs" / "families.md"
TASKS = {
    "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForMaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
}
_MAX_PARAMETERS = 10_000_000
# By the whole of a config's key. The first that matches counts.
_SMALL = {
    r"(num_|n_)(hidden_|decoder_|encoder_)?layers?|(en|de)coder_layers": 4,
    r"(num_|n_|(num_)?(en|de)coder_)(attention_)?heads?|num_(key_value|kv)_heads": 4,
    r"hidden_size|d_model|n_embd|dim|emb_dim|(input_|output_)?embedding_size|word_embed_proj_dim": 64,
    r"(\w+_)?intermediate_size\w*|\w*ffn_(dim|hidden_size)|d_ff|dff|d_inner|hidden_dim": 32,
    r"(global_|swa_|v_)?head_dim|d_kv|d_head|kv_channels|(q|kv)_lora_rank|hidden_size_per_layer_input": 16,
    r"qk_(nope|rope)_head_dim|rotary_dim": 8,
    r"(num|n|moe_num)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok|top_k_experts|moe_k|moe_top_?k": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"num_kv_shared_layers": 0,
    r"(src_|tgt_|decoder_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"(pad|bos|eos|decoder_start)_token_id": 1,
    r"max_position_embeddings": 128,
}
_BY_FAMILY = {
    "deepseek_v2": {"num_experts_per_tok": 2},
    "nemotron": {"num_key_value_heads": 4},
    **{family: {"head_dim": 16} for family in ("ministral", "hunyuan_v1_dense", "hunyuan_v1_moe")},
}


class Measured(NamedTuple):
    weights: str
    activations: str


def families():
    return sorted({name for names in TASKS.values() for name in names})


def _shrunk(config, depth):
    settings = {}
    for key, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            settings[key] = _shrunk(value, depth) | {"model_type": value.model_type}
        elif type(value) is int or (key.endswith("intermediate_size") and value):
            small = next((size for pattern, size in _SMALL.items() if re.fullmatch(pattern, key)), None)
            if small is not None and (depth or "layer" not in key or "size" in key):
                settings[key] = small
    if "qk_rope_head_dim" in settings:  # latent attention works these out
        settings = {key: value for key, value in settings.items() if key not in ("head_dim", "qk_head_dim")}
    return settings


def build(family):
    """Return a small model that runs, or None. A family with a fixed pattern of layers keeps its depth."""
    task = getattr(transformers, next(task for task, names in TASKS.items() if family in names))
    for depth in (True, False):
        with suppress(Exception):
            settings = _shrunk(transformers.AutoConfig.for_model(family), depth) | _BY_FAMILY.get(family, {})
            config = transformers.AutoConfig.for_model(family, **settings)
            with torch.device("meta"):
                if task.from_config(config).num_parameters() > _MAX_PARAMETERS:
                    continue
            torch.manual_seed(0)
            model, ids = task.from_config(config).eval(), torch.from_numpy(random_ids(1, 16))
            with torch.no_grad():
                model(
                    input_ids=ids,
                    use_cache=False,
                    **{"decoder_input_ids": ids} if config.is_encoder_decoder else {},
                )
            return model
    return None


def measure(family, folder):
    """Ingest a small model from its files. Anything but a refusal that names the family is raised."""
    with quiet(), warnings.catch_warnings(action="ignore"):
        if (model := build(family)) is None:
            return None
        model.save_pretrained(folder / "m")
    given = {"warehouse": folder / "w", "stack": "encoder" if model.config.is_encoder_decoder else None}
    names = {family, model.config.model_type, model.config.get_text_config().model_type}
    outcome = {}
    for only, probe in (
        ("weights", {}),
        ("activations", {"token_ids": save_ids(folder / "a.npy", random_ids(4, 16))}),
    ):
        try:
            ingest_model(folder / "m", only=only, **given, **probe)
            outcome[only] = "measured"
        except EigenhouseError as error:
            # The engine reports even a bug as a failure, with the bug as its cause.
            is_bug = not isinstance(error.__cause__, EigenhouseError | None)
            if is_bug or not any(name in str(error).replace(str(folder), "") for name in names):
                raise
            outcome[only] = "refused"
    if outcome["weights"] == "measured":
        matrices = open_weights(folder / "m", stack=given["stack"]).matrices()
        outcome["weights"] = "by head" if any(len(matrix.shape) == 3 for matrix in matrices) else "whole"
    return Measured(**outcome)


def page(outcomes):
    """Return the manual's page."""

    def listed(wanted):
        return ", ".join(f"`{family}`" for family, outcome in outcomes.items() if outcome == wanted)

    kinds = [Measured(w, a) for w in ("by head", "whole", "refused") for a in ("measured", "refused")]
    rows = "".join(
        f"| {kind.weights} | {kind.activations} | {listed(kind)} |\n" for kind in kinds if listed(kind)
    )
    return f"""# Families

What is measured of each text family of transformers {transformers.__version__}, by `model_type`.
A test builds each one small, saves it and ingests it. `python -m tests.ingest.weights.every_family` writes
this page from the results.

Weights that are stored whole keep their own names and are not split into heads, unless you give
[a layout](weights.md#a-layout-of-your-own). An encoder-decoder is listed by its
[encoder](weights.md#several-stacks). A refusal names the family and the cause.
[Weights](weights.md#models) has the models of images and audio.

| Weights | Activations | Families |
|---|---|---|
{rows}
These do not run at the test's small sizes, so they are untested: {listed(None)}.
"""


def listed_outcomes():
    """Return what the manual says of each family that it has a row for."""
    rows = re.findall(r"^\| ([a-z ]+) \| ([a-z]+) \| (.*) \|$", PAGE.read_text(), re.MULTILINE)
    return {name: Measured(w, a) for w, a, names in rows for name in re.findall("`(.*?)`", names)}


if __name__ == "__main__":
    logging.getLogger("eigenhouse").setLevel(logging.ERROR)
    found = {}
    for name in families():
        scratch = Path(tempfile.mkdtemp())
        found[name] = measure(name, scratch)
        shutil.rmtree(scratch)
    PAGE.write_text(page(found))
