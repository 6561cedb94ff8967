import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from workspace import printed

from pytest_invariance.cli.main import main

NET = """
    import torch

    class Net(torch.nn.Linear, torch.nn.Module):
        def __init__(self, width=2):
            super().__init__(width, 2)
    """


def drafted(repo, *arguments, file="model.contract.yaml"):
    """The draft's text, and its verdicts, none of which may be an error."""
    assert main(["init", *arguments]) == 0
    verdicts = repo.run(file)
    for verdict in verdicts.values():
        assert verdict.status in ("pass", "fail"), printed(verdict)
    return (repo.path / file).read_text(), verdicts


@pytest.fixture
def table(repo):
    rng = np.random.default_rng(0)
    x, sex = rng.normal(size=600), rng.integers(0, 2, 600)
    repo.table(x=x, sex=sex, approved=np.where(x + sex > 0.5, "yes", "no"))
    return np.c_[x, sex]


def test_weights_and_a_table_give_a_first_useful_failure(repo, table, capsys):
    repo.write("model.py", NET)
    torch.save({"weight": torch.tensor([[0.0, 0], [40, 40]]), "bias": torch.tensor([0, -20.0])}, "model.pt")
    text, verdicts = drafted(repo, "model.pt", "data.csv")
    assert {name: verdict.status for name, verdict in verdicts.items()} == {
        "ignores-sex": "fail",
        "survives-measurement-error": "pass",
        "accurate": "pass",
        "calibrated": "pass",
    }
    for words in [
        "factory: model.py:Net",
        "output: logits",
        "classes: [no, yes]",
        "owner",
        "slices: [sex]",
        "`observed`",
    ]:
        assert words in text
    assert "Next: pytest model.contract.yaml" in capsys.readouterr().out


def test_an_estimator_in_another_folder(repo, table):
    import skops.io

    (repo.path / "contracts").mkdir()
    skops.io.dump(LogisticRegression().fit(table, np.where(table.sum(1) > 0.5, "yes", "no")), "model.skops")
    text, verdicts = drafted(
        repo, "model.skops", "data.csv", "-o", "contracts/a.contract.yml", file="contracts/a.contract.yml"
    )
    assert "../model.skops" in text
    assert verdicts["accurate"].status == "pass"


def test_text_and_a_regression(repo):
    repo.table(
        id=range(40), review=[f"Maria gave film {n} a fair hearing" for n in range(40)], label=np.arange(40) + 0.5
    )
    repo.model("[len(text) * 1.5 for text in d]")
    text, verdicts = drafted(repo, "model:predict", "data.csv")
    assert list(verdicts) == ["survives-a-typo", "ignores-mentions", "ignores-names", "accurate"]
    assert "output: values" in text
    assert "mae" in text


def test_a_folder_of_images(repo):
    for name, level in [("dark", 40), ("light", 200)]:
        (repo.path / "photos" / name).mkdir(parents=True)
        for index in range(3):
            Image.fromarray(np.random.default_rng(index).integers(0, 50, (12, 12), "uint8") + level).save(
                f"photos/{name}/{index}.png"
            )
    repo.model("[np.mean(image) / 255 for image in d]")
    text, verdicts = drafted(repo, "model:predict", "photos")
    assert [verdict.status for verdict in verdicts.values()] == ["pass"] * 4
    assert "classes: [dark, light]" in text


def test_arrays(repo):
    x = np.random.default_rng(0).normal(size=(50, 5))
    np.savez("data.npz", x=x, y=x.argmax(1))
    repo.model("d")
    assert list(drafted(repo, "model:predict", "data.npz")[1]) == ["survives-noise", "accurate"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["model:predict", "data.csv", "-o", "kept.contract.yaml"], "exists already"),
        (["model:predict", "data.csv", "-o", "a.yaml"], "would not collect"),
        (["modl.pt", "data.csv"], "Did you mean 'model.pt'?"),
        (["model.pt", "data.csv"], "--factory (train.py:Net)"),
        (["model:predict", "dta.csv"], "Did you mean 'data.csv'?"),
        (["model:predict", "data.csv", "--label", "aproved"], "Did you mean 'approved'?"),
    ],
)
def test_it_writes_nothing_where_it_cannot_draft(repo, table, capsys, arguments, words):
    repo.write("kept.contract.yaml", "mine")
    repo.write("train.py", NET + "\n    raise SystemExit('training began')")
    repo.model("d.x")
    torch.save({}, "model.pt")
    assert main(["init", *arguments]) == 2
    assert words in capsys.readouterr().err
    assert [file.read_text() for file in repo.path.glob("*.yaml")] == ["mine"]
