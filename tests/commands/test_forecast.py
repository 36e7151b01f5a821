import pytest


@pytest.mark.slow
def test_a_launch_with_features_is_forecast_without_a_service(ctpsrl, tmp_path):
    rows = (
        f"{('none', 'coupon')[k % 2]},{int(k % 10 in (0, 1, 3, 5))},{k % 7}" for k in range(600)
    )
    (log := tmp_path / "trial.csv").write_text("\n".join(["action,reward,visits", *rows]))
    database = "--database", str(tmp_path / "shop.db")

    def run(*words, **options):
        return ctpsrl("launch", "shop", "live", *words, *database, **options).text

    ctpsrl(
        "import", str(log), "--problem", "shop", "--unconfounded", "--features", "visits", *database
    )
    run()
    terms = "--traffic", "10%", "--per-day", "5000"
    assert "give --baseline ACTION" in run("--forecast", *terms, fails=True)
    assert "changes nothing" in run("--forecast", "--default-action", "none", fails=True)
    told = run("--forecast", *terms, "--baseline", "none")
    assert "expect a verdict in about 1 day" in told
    assert "The baseline is 'none'" in told
    assert "is in shadow mode" in run()
    told = run(*terms, "--default-action", "none")
    assert "decides 10% of the traffic" in told
    assert "With 10% of 5,000 episodes a day, expect" in told
