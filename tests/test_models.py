import json

import pytest
import torch
import yaml
from huggingface_hub.errors import GatedRepoError

from benchmarks.generation import generate, ours
from focality import InputError, load_task
from focality.models import decoding
from focality.models.adapters import Adapter
from focality.models.loading import ModelSource
from focality.models.location import ModelLocation
from focality.models.published import published
from focality.models.tree_pass import TreePass
from focality.tasks.answers import is_complete
from focality.tasks.sampling import held_out
from tests import tiny
from tests.commands import ROOT


@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_greedy_answers_equal_generates(family, monkeypatch):
    monkeypatch.setattr(decoding, "MEMORY_BYTES", 1)  # several groups of prompts, each of several packs
    monkeypatch.setattr(TreePass, "pack_size", 50)
    model, tokenizer = tiny.adapted(tiny.model(family)).eval(), tiny.tokenizer()
    head = model.get_output_embeddings()
    # Tilted so that some rows end at the end token, some at a number, and some run out of tokens.
    tilt = torch.zeros(720).index_fill(0, torch.tensor([0, 1, *range(len(tokenizer), 720)]), -99)
    head.register_forward_hook(lambda _, inputs, logits: logits + tilt)
    texts = [problem.text for task in ("one", "two") for problem in held_out(load_task(task), 1)]
    endings = set()
    digits = tokenizer.convert_tokens_to_ids(list("0123456789"))
    for tilt[tokenizer.eos_token_id], tilt[digits] in (0, 0), (0, 2), (4, 0):
        answers = ours(model, tokenizer, texts)
        assert answers == generate(model, tokenizer, texts, 16)
        for answer in answers:
            length = len(tokenizer.encode(answer, add_special_tokens=False))
            endings.add(
                "number" if is_complete(answer) else "limit" if length >= 8 else "end token" if length < 4 else ""
            )
    assert endings >= {"number", "limit", "end token"}


def test_weights_load_as_stored_even_if_the_config_names_a_narrower_type(tmp_path):
    config = json.loads((tiny.save(tmp_path) / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"}))
    torch.testing.assert_close(
        ModelSource(ModelLocation.find(str(tmp_path))).load().state_dict(), tiny.model().state_dict(), rtol=0, atol=0
    )


def test_bin_files_load_and_missing_weights_are_refused(tmp_path):
    (tiny.save(tmp_path) / "model.safetensors").unlink()
    weights = tiny.model().half().state_dict()
    torch.save(weights, tmp_path / "pytorch_model.bin")
    torch.testing.assert_close(
        ModelSource(ModelLocation.find(str(tmp_path))).load().state_dict(), weights, rtol=0, atol=0
    )
    del weights["model.decoder.layers.1.fc1.weight"]
    torch.save(weights, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"lack 1 weights.*fc1"):
        ModelSource(ModelLocation.find(str(tmp_path))).load()


def test_a_gated_model_says_how_to_get_access_and_gpt_j_is_asked_for_in_float16(monkeypatch):
    asked = []

    def refuse(name, file, revision):
        asked.append(revision)
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"gated.*hf auth login"):
        ModelLocation.find("EleutherAI/gpt-j-6b")
    assert asked == ["float16"]


def test_each_of_the_papers_models_has_a_preset():
    names = [yaml.safe_load(path.read_text())["name"] for path in ROOT.glob("configs/model/*.yaml")]
    assert sorted(filter(None, (published(name).mask for name in names))) == ["</s>", *["<unk>"] * 5, "<|endoftext|>"]


def test_an_adapters_keys_are_checked_strictly():
    adapter = Adapter.of(tiny.adapted(tiny.model()))
    name, weight = next(iter(adapter.weights.items()))
    attached = adapter.attach(tiny.model())
    assert torch.equal(Adapter.of(attached).weights[name], weight)
    assert sum(w.requires_grad for w in attached.parameters()) == len(adapter.weights)
    for weights in (
        {name: weight},
        adapter.weights | {name: weight[:1]},
        adapter.weights | {name.replace(".0.", ".9."): weight},
    ):
        with pytest.raises(InputError, match="does not fit"):
            Adapter(adapter.config, weights).attach(tiny.model())
