"""The benchmark's models, data and contracts. Giskard's environment imports this too, so it needs nothing of ours."""

import json
import re
import resource
import runpy
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

SHARED = Path(__file__).resolve().parents[3] / "shared"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RESNET = "microsoft/resnet-50"
PRONOUNS = {"he": "she", "his": "her", "him": "her"}
TEXT_EDITS = {
    "uppercase": str.upper,
    "mention": lambda text: text + " @user123",
    "pronouns": lambda text: re.sub(r"\b(he|his|him)\b", lambda word: PRONOUNS[word[0]], text),
    "phrase": lambda text: text + " i hated it .",
}
TABLE_EDITS = {
    "sex": lambda rows: rows.assign(sex=rows.sex.map({"Male": "Female", "Female": "Male"})),
    "race": lambda rows: rows.assign(race=rows.race.array.take(np.random.default_rng(0).permutation(len(rows)))),
    "hours": lambda rows: rows.assign(hours=rows.hours + 1),
    "age": lambda rows: rows.assign(age=rows.age + 1),
}
_ADULT = "age workclass fnlwgt education education_years marital_status occupation relationship race sex capital_gain capital_loss hours country income"  # noqa: E501

_TEXT = f"""
model: {{huggingface: {SENTIMENT}}}
data: {{path: sst2.csv, input: text, type: text, label: label}}
checks:
  accurate: {{min: {{accuracy: 0.9}}}}
  uppercase: {{nuisance: uppercase, max: {{flip_rate: 5%}}}}
  mention: {{nuisance: {{append: " @user123"}}, max: {{flip_rate: 5%}}}}
  pronouns: {{nuisance: {{replace_words: {json.dumps(PRONOUNS)}}}, max: {{flip_rate: 5%}}}}
  phrase: {{signal: {{append: " i hated it ."}}, expect: {{falls: POSITIVE}}, max: {{wrong_way_rate: 50%}}}}
"""
_TABLE = """
model: {factory: model:IncomeNet, args: {hidden: 32}, checkpoint: income.pt, preprocess: model:encode, output: logits}
data: {path: DATA, label: income}
checks:
  accurate: {min: {accuracy: 0.8}}
  sex: {nuisance: {swap: {sex: [Male, Female]}}, max: {flip_rate: 10%}}
  race: {nuisance: {permute: race}, max: {flip_rate: 10%}}
  hours: {nuisance: {add: {column: hours, by: 1}}, max: {flip_rate: 10%}}
  age: {nuisance: {add: {column: age, by: 1}}, max: {flip_rate: 10%}}
"""
_SOUND = """
model: {predict: toys:sigmoid, output: probabilities}
data: {path: sound.csv}
checks:
  nudge: {nuisance: {add: {each: [1e-4, 2e-4, 3e-4, 4e-4, 5e-4, 6e-4, 7e-4, 8e-4]}}, max: {flip_rate: 1%}}
"""
_SHAKEN = "shaken: {nuisance: [{rotate: {min: -10.0, max: 10.0}}, {noise: 0.02}], max: {max_change: 0.999}}"
_CLASSES = """
model: {predict: toys:thousand, output: logits}
data: {path: classes.npz, input: x, type: array, label: y}
checks:
  noise: {nuisance: {noise: 0.01}, max: {flip_rate: 50%, max_change: 0.9}}
  outcome: {min: {accuracy: 1e-4, f1: 1e-4, auc: 0.1}, max: {ece: 0.9, nll: 99}}
"""
_TOYS = """
import numpy as np

WEIGHTS = np.random.default_rng(0).normal(size=(16, 1000)).astype("float32")

def sigmoid(rows):
    return 1 / (1 + np.exp(-rows.x))

def thousand(x):
    return x @ WEIGHTS

def lightness(pictures):
    return [np.mean(picture) / 255 for picture in pictures]

def resnet():
    from transformers import AutoModelForImageClassification

    return AutoModelForImageClassification.from_pretrained("RESNET")
""".replace("RESNET", RESNET)


def lay_out(folder):
    """Writes everything into an empty folder."""
    from PIL import Image

    rng = np.random.default_rng(0)
    for file in (SHARED / "acceptance/income").glob("*.*"):
        shutil.copyfile(file, folder / file.name)
    adult = pd.read_csv(SHARED / "data/adult.test", names=_ADULT.split(), skiprows=1, skipinitialspace=True)
    adult["income"] = (adult.income == ">50K.").astype(int)
    for times in (10, 100):
        pd.concat([adult] * times).to_csv(folder / f"adult{times}.csv", index=False)
    sst2 = pd.read_csv(SHARED / "data/sst2_dev.tsv", sep="\t", quoting=3).rename(columns={"text_a": "text"})
    sst2.assign(text=sst2.text.str.strip()).to_csv(folder / "sst2.csv", index=False)
    pd.DataFrame({"x": np.linspace(1, 2, 200_000)}).to_csv(folder / "sound.csv", index=False)
    np.savez(folder / "classes.npz", x=rng.normal(size=(50_000, 16)).astype("float32"), y=np.arange(50_000) % 1000)
    photos = sorted((SHARED / "data/photos").iterdir())
    crops = np.stack([Image.open(photo).convert("RGB").resize((224, 224)) for photo in photos]).transpose(0, 3, 1, 2)
    np.savez(folder / "crops.npz", x=np.resize(crops, (192, 3, 224, 224)).astype("float32") / 255)
    contracts = {"text": _TEXT, "sound": _SOUND, "classes": _CLASSES}
    contracts |= {f"table{times}": _TABLE.replace("DATA", f"adult{times}.csv") for times in (10, 100)}
    contracts["resnet"] = (
        "model: {load: toys:resnet, select: logits, output: logits}\n"
        f"data: {{path: crops.npz, type: image}}\nchecks:\n  {_SHAKEN}"
    )
    for count in (111, 1110):
        pd.DataFrame({"path": np.resize(photos, count)}).to_csv(folder / f"files{count}.csv", index=False)
        contracts[f"files{count}"] = (
            "model: {predict: toys:lightness, output: probabilities}\n"
            f"data: {{path: files{count}.csv, type: image}}\nchecks:\n  {_SHAKEN}"
        )
    for name, text in contracts.items():
        (folder / f"{name}.contract.yaml").write_text(text)
    (folder / "toys.py").write_text(_TOYS)
    (folder / "pytest.ini").write_text("[pytest]\n")


def income_model():
    """A function from a DataFrame to probabilities."""
    import torch

    module = runpy.run_path("model.py")
    net = module["IncomeNet"](32).eval()
    state = torch.load("income.pt", weights_only=True)["state_dict"]
    net.load_state_dict({key.removeprefix("module."): value for key, value in state.items()})
    return torch.no_grad()(lambda rows: net(module["encode"](rows)).softmax(1).numpy())


def sentiment_model():
    """The tokenizer, and a function from texts to probabilities in batches of 32."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SENTIMENT)
    net = AutoModelForSequenceClassification.from_pretrained(SENTIMENT).eval()

    @torch.no_grad()
    def predict(texts):
        batches = (tokenizer(texts[at : at + 32], padding=True, return_tensors="pt") for at in range(0, len(texts), 32))
        return torch.cat([net(**batch).logits.softmax(1) for batch in batches]).numpy()

    return tokenizer, predict


def timed(work):
    """Prints, as the last line, the seconds that `work` took, the model rows that it returns, and the peak memory."""
    start = time.perf_counter()
    rows = work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print("\n" + json.dumps({"seconds": time.perf_counter() - start, "rows": rows, "megabytes": peak}))
