"""Tests that cannot pass on the lower bound of a library, and why. `make oldest` skips them."""

import functools
import re
from importlib import metadata
from pathlib import Path

import pytest

# By library: a pattern for the tests' names, and what that release lacks.
_LACKING = {
    "transformers": {
        r"\[.*(qwen3_5|gemma4|siglip_text_model)|test_a_size_that_differs_by_layer": "this family",
        r"(running_model|only_the_encoder_is_run)\[(gptj|t5|mt5)\]": "the attention interface in this family",
        r"test_clips_text_tower_is_run": "a text model of its own in CLIP",
        r"test_latent_attention.*deepseek_v2|test_the_mlp_computes.*dinov2-swiglu": "the test's module names",
        r"test_(attention|large)\.py.*(gemma2|before_the_cap)": "Gemma 2's soft cap, so scores are refused",
        r"test_nothing_of_tokens_by_tokens_is_made": "a way to make a sliding window's mask in blocks",
        r"(by_name|with_none)\[(falcon_h1|fuyu|mllama|modernbert|persimmon)\]": "a way to run it so small",
        r"by_name\[(codegen|ctrl|falcon|gptj|moshi|nemotron|recurrent_gemma|seam.*|switch.*|u?m?t5)\]": (
            "the attention interface in this family, which the manual lists as measured"
        ),
        r"by_name\[gemma3n_text\]": "keys that are shared without a cache, so this family is refused",
        r"test_a_kernel_that_the_config_names|test_an_mxfp4_model": "a way to load it without kernels",
        r"test_mistrals_faulty_pattern_is_mended\[mistral-2": "a working `fix_mistral_regex`",
    },
    "huggingface_hub": {
        r"test_passing_faults_are_retried\[(drop|cut)-model|test_lasting_faults_are_said_at_once\[model\.": (
            "retries of a download that breaks off, and the causes of some refusals"
        ),
        r"test_rate_limits_and_drop|test_losing_the_network|test_a_passing_fault_is_ret": "those retries",
    },
    "typer": {r"test_the_reference_pages_are_current|test_every_command_and_flag": "help for arguments"},
}


@functools.cache
def is_oldest(library):
    bound = re.search(rf'"{library}>=([^"]+)"', (Path(__file__).parents[2] / "pyproject.toml").read_text())
    return metadata.version(library) == bound[1]


def pytest_collection_modifyitems(items):
    for library in filter(is_oldest, _LACKING):
        for pattern, lack in _LACKING[library].items():
            for item in (item for item in items if re.search(pattern, item.nodeid)):
                item.add_marker(pytest.mark.skip(reason=f"the oldest {library} lacks {lack}"))
