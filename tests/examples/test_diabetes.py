from workspace import value


def test_weight_decay_keeps_the_direction_that_overfitting_loses(retrained):
    case = retrained("diabetes", seed=1)
    assert {verdict.status for verdict in case.run("diabetes.contract.yaml").values()} == {"pass"}
    overfitted = case.run("diabetes.contract.yaml", checkpoint=case.path / "overfitted.pt")
    for sex in ("sex=1", "sex=2"):
        assert value(overfitted["rises-with-bmi"], "wrong_way_rate", sex) > 0.1
        assert value(overfitted["intervals-hold"], "coverage", sex) < 0.3
