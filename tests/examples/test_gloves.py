from workspace import value


def test_mirror_augmentation_keeps_the_material_and_ruins_the_hand(retrained):
    case = retrained("gloves", seed=1)
    assert {verdict.status for verdict in case.run("gloves.contract.yaml").values()} == {"pass"}
    augmented = case.run("gloves.contract.yaml", checkpoint=case.path / "mirror-augmented.pt")
    assert augmented["material-ignores-mirror"].status == "pass"
    assert value(augmented["knows-material"], "accuracy") > 0.75
    assert value(augmented["knows-hand"], "accuracy") < 0.7
    assert value(augmented["hand-follows-mirror"], "flip_rate") > 0.2
