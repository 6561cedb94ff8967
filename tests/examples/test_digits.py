from workspace import value


def test_faults_that_training_accuracy_hides_are_caught(retrained):
    case = retrained("digits", seed=1)
    sound = case.run("digits.contract.yaml")
    assert {verdict.status for verdict in sound.values()} == {"pass"}
    (shifted_variance,) = sound["control[dropout-before-norm]"].control_checks
    assert value(shifted_variance, "ece") > 3 * value(sound["calibrated"], "ece")
    accurate, _, shifts, _ = sound["control[memorised]"].control_checks
    assert value(accurate, "accuracy") < 0.2 and value(shifts, "flip_rate") > 0.5
