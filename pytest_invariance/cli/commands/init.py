"""Drafts a commented contract for a model and a data file. It never overwrites a file."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from pytest_invariance.cli.project import project_at
from pytest_invariance.cli.starter.draft import Draft
from pytest_invariance.cli.starter.source import source_keys
from pytest_invariance.cli.starter.survey import data_keys
from pytest_invariance.contract.yaml_file import parse_yaml
from pytest_invariance.document import plain
from pytest_invariance.errors import InvarianceError, shown_path
from pytest_invariance.report.lines import as_text, paragraph
from pytest_invariance.usercode import guarded


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint, a Hugging Face name or folder, or module:function")
    parser.add_argument(
        "data", type=Path, help="a table, a file of arrays, or a folder with a subfolder for each class"
    )
    parser.add_argument("-o", "--to", type=Path, metavar="FILE", help="the contract to write (MODEL.contract.yaml)")
    parser.add_argument("--factory", metavar="MODULE:NAME", help="what builds the module, for a file of weights")
    parser.add_argument("--args", metavar="YAML", help="the factory's arguments, such as '{hidden: 32}'")
    parser.add_argument("--preprocess", metavar="MODULE:NAME", help="a function of a batch of inputs, or to_tensor")
    parser.add_argument("--output", help="what the model returns: logits, probabilities, values and so on")
    parser.add_argument("--trust-pickle", action="store_true", help="allow a checkpoint whose loading can run code")
    parser.add_argument("--label", metavar="COLUMN", help="the right answers; '' for none")
    parser.add_argument("--input", metavar="COLUMN", help="the one column that the model reads")
    parser.add_argument("--type", help="what that column is: text, image, audio, series or array")


def run(args: argparse.Namespace) -> None:
    stem = re.sub(r"[^\w-]+", "-", Path(args.model.partition(":")[0]).name.partition(".")[0]) or "model"
    file = args.to or Path(f"{stem}.contract.yaml")
    if not file.name.endswith((".contract.yaml", ".contract.yml")):
        raise InvarianceError(f"pytest would not collect {file}. End its name with .contract.yaml.")
    if file.exists():
        raise InvarianceError(f"{file} exists already, and is left as it is. Name another file with --to.")
    project = project_at(file.parent)
    model = source_keys(args.model, args.factory, trust_pickle=args.trust_pickle)
    model["args"] = plain(parse_yaml(args.args.encode(), Path("--args"))) if args.args else None
    model |= {"preprocess": args.preprocess, "output": args.output}
    with guarded("drafting the contract"):
        data = data_keys(args.data, project.registry, args.label, args.input, args.type)
        draft = Draft(file, project, model, {"path": args.data, **data})
        text = draft.text()
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise InvarianceError(f"{file} cannot be written: {error.strerror}.") from None
    name = shown_path(file.absolute())
    said = [
        f"Wrote {name}. Each check is a claim that you, its owner, must confirm.",
        *(f"  left out {why}" for why in draft.left_out),
    ]
    print(as_text(paragraph("\n".join([*said, f"Next: pytest {name}"]))))
