import json
import math
import pickle

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import parameter_count, sample, train_steps
from trainrate.errors import BadData, Unsupported, UsageError
from trainrate.spec.spec import resolve
from trainrate_services.datasets.subwords import learn_tokenizer
from trainrate_services.workloads.gpt.loss import Softmax
from trainrate_services.workloads.gpt.model import CLASSES, LanguageModel, configuration
from trainrate_services.workloads.gpt.spec import SPEC, Params

OTHER_VALUES = {"model": "llama_tiny"}
SAMPLES = [("names/Greek.txt", {})]


def observe_items(monkeypatch):
    predictions, softmax = [], Softmax.forward

    def count(self, logits, *others):
        predictions.append(len(logits))
        return softmax(self, logits, *others)

    monkeypatch.setattr(Softmax, "forward", count)
    return lambda: sum(predictions)


def wikitext(folder, lines=60):
    """The first lines of both splits."""
    folder.mkdir(exist_ok=True)
    for name in ("wiki.valid.tokens", "wiki.test.tokens"):
        text = sample(f"wikitext-2/{name}").read_text("utf-8").splitlines(keepends=True)
        (folder / name).write_text("".join(text[:lines]), "utf-8")
    return folder


def saved_model(folder, model="gpt2_tiny", dtype=torch.float32, vocab_size=512, **options):
    config = configuration(Params(model=model, sequence_length=8))
    config.vocab_size = vocab_size
    config.initializer_range = 0.3  # so that the loss depends on every weight
    torch.manual_seed(0)
    CLASSES[config.model_type](config).to(dtype).save_pretrained(folder, **options)
    learn_tokenizer(["the cat sat on the mat"], vocab_size).save(str(folder / "tokenizer.json"))
    return folder


def transformers_loss(source, tokens, length):
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    rows = [
        torch.tensor([tokens[at : at + length + 1]]) for at in range(0, len(tokens) - 1, length)
    ]
    with torch.no_grad():
        total = sum(model(row, labels=row).loss.item() * (row.numel() - 1) for row in rows)
    return total / (len(tokens) - 1)


@pytest.mark.parametrize(
    ("model", "count"),
    [
        ("gpt2", 124_439_808),
        ("gpt2_medium", 354_823_168),
        ("gpt2_large", 774_030_080),
        ("gpt2_xl", 1_557_611_200),
        ("llama_1b", 1_235_814_400),
        ("llama_3b", 3_212_749_824),
        ("llama_8b", 8_030_261_248),
        ("llama_70b", 70_553_706_496),
        ("granite_1b_a400m", 1_334_628_352),
        ("olmoe_1b_7b", 6_919_161_856),
        ("qwen3_30b_a3b", 30_532_122_624),
        ("mixtral_8x7b", 46_702_792_704),
    ],
)
def test_each_shape_has_its_published_size_and_is_built_without_memory(model, count):
    network = LanguageModel(Params(model=model), None, "bf16")
    assert parameter_count(network) == count
    assert all(weight.is_meta for weight in network.parameters())


@pytest.mark.parametrize("model", ["gpt2_tiny", "llama_tiny", "moe_tiny"])
def test_random_weights_start_as_in_transformers(model):
    ours = train_steps("gpt", 1, model=model, lr=0).models[0].network
    theirs = type(ours)(ours.config)
    assert parameter_count(ours) == parameter_count(theirs)  # so ties have held
    for name, weight in theirs.named_parameters():
        assert ours.get_parameter(name).std().item() == pytest.approx(weight.std().item(), rel=0.15)
    for name, buffer in theirs.named_buffers():
        assert torch.equal(ours.get_buffer(name), buffer)


def test_lora_trains_its_adapters_alone():
    before, after = (train_steps("gpt", 2, tuning="lora", lr=lr).models[0] for lr in (0, 0.01))
    changed = {
        name
        for name, weight in after.named_parameters()
        if not torch.equal(weight, before.get_parameter(name))
    }
    assert len(changed) == 2 * 4 * 2 and all("lora_" in name for name in changed)


@pytest.mark.parametrize(
    "params", [{}, {"model": "moe_tiny"}, {"precision": "fp8_emulated"}], ids=str
)
def test_real_text_is_learned_with_no_tokenizer_to_hand(tmp_path, params):
    trained = train_steps("gpt", 20, data=wikitext(tmp_path), job={"evaluate": True}, **params)
    quality = trained.result.quality
    assert quality["perplexity"] == pytest.approx(math.exp(quality["test_loss"]))
    assert quality["perplexity"] < 512 / 2


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("gpt2_tiny", {}),
        ("llama_tiny", {"dtype": torch.bfloat16, "max_shard_size": "40KB"}),
        ("llama_tiny", {"tuning": "lora"}),
    ],
)
def test_effect_of_weights(tmp_path, model, options):
    """The loss is transformers' own, and adapters begin by changing nothing."""
    tuning = options.get("tuning", "full")
    folder = saved_model(
        tmp_path / "m", model, **{k: options[k] for k in options.keys() - {"tuning"}}
    )
    data = wikitext(tmp_path / "text", 5)
    trained = train_steps(
        "gpt", 1, data=data, job={"evaluate": True}, weights=str(folder), lr=0, tuning=tuning
    )
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    lines = (data / "wiki.test.tokens").read_text("utf-8").splitlines(keepends=True)
    tokens = [token for line in lines for token in tokenizer.encode(line).ids]
    expected = transformers_loss(folder, tokens, 64)
    assert trained.result.quality["test_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.e2e
def test_effect_of_hub_model(tmp_path):
    """On WikiText-2, GPT-2's loss here is the one that transformers computes."""
    name, data = "openai-community/gpt2", wikitext(tmp_path, 12)
    trained = train_steps(
        "gpt", 1, data=data, job={"evaluate": True}, hub_model=name, lr=0, batch_size=1
    )
    tokenizer = AutoTokenizer.from_pretrained(name)
    lines = (data / "wiki.test.tokens").read_text("utf-8").splitlines(keepends=True)
    expected = transformers_loss(name, [t for line in lines for t in tokenizer.encode(line)], 64)
    print(f"ours {trained.result.quality['test_loss']:.7f}, transformers {expected:.7f}")
    assert trained.result.quality["test_loss"] == pytest.approx(expected, rel=1e-6)
    assert expected < 5.5  # random weights give 10.8


def test_effect_of_tensor_parallel():
    """test_gpt_parallel.py has it on several ranks. On one, it is never ignored."""
    with pytest.raises(Unsupported, match="needs a world size of 2"):
        train_steps("gpt", 1, tensor_parallel=2)


def change_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_configuration_cannot_name_code_or_a_pickle(tmp_path):
    names = ["_attn_implementation_internal", "experts_implementation", "transformers_weights"]
    settings = dict.fromkeys(names, "elsewhere") | {"auto_map": {"AutoConfig": "elsewhere.Config"}}
    change_config(folder := saved_model(tmp_path / "model"), **settings)
    (text := tmp_path / "text.txt").write_text("the cat sat on the mat\n" * 99)
    (model,) = train_steps("gpt", 1, data=text, weights=str(folder)).models
    configs = [vars(part.config) for part in model.modules() if hasattr(part, "config")]
    assert configs and "elsewhere" not in str(configs)


def drop_a_weight(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["transformer.ln_f.weight"]
    save_file({name: t.clone() for name, t in tensors.items()}, folder / "model.safetensors")


def leave_only_a_pickle(folder):
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps({}))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "is not JSON"),
        (lambda folder: change_config(folder, model_type="t5"), "Name a gpt2 or llama model"),
        (lambda folder: change_config(folder, n_embd=64), "has another shape"),
        (lambda folder: change_config(folder, n_head="many"), "do not fit its config.json"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"x"), "cut off or damaged"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "Save the model's tokenizer"),
        (drop_a_weight, "ln_f.weight is missing"),
        (leave_only_a_pickle, "Pickles are not read"),
    ],
)
def test_a_folder_that_cannot_be_used_says_why(tmp_path, spoil, words):
    spoil(folder := saved_model(tmp_path / "model"))
    (text := tmp_path / "text.txt").write_text("the cat sat on the mat\n" * 99)
    with pytest.raises(BadData, match=words):
        train_steps("gpt", 1, data=text, weights=str(folder))


def test_a_text_or_a_model_too_short_for_the_sequences_is_refused(tmp_path):
    (text := tmp_path / "text.txt").write_text("the cat sat on the mat\n" * 4)
    with pytest.raises(BadData, match="a smaller sequence_length"):
        train_steps("gpt", 1, data=text)
    with pytest.raises(Unsupported, match="sequence_length of 128 or less"):
        train_steps("gpt", 1, weights=str(saved_model(tmp_path / "model")), sequence_length=129)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sequence_length": 1025}, "1024 or less"),
        ({"hub_model": "../models/gpt2"}, "Give a folder as weights"),
        ({"hub_model": "gpt2", "weights": "gpt2"}, "not both"),
        ({"tuning": "lora", "tensor_parallel": 2}, "Use fsdp instead"),
        ({"model": "mixtral_8x7b", "tensor_parallel": 2}, "experts. Use fsdp"),
        ({"model": "olmoe_1b_7b", "tuning": "lora"}, "Use the tuning full"),
    ],
)
def test_bad_combinations_are_refused(changes, words):
    with pytest.raises(UsageError, match=words):
        resolve(SPEC, "standard", changes)
