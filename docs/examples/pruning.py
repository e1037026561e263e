"""Optuna tunes SOAP's rate, and prunes the trials that fall behind. It needs `optuna`."""

from statistics import fmean

import optuna

import jaxrl_apdac


def objective(trial: optuna.Trial) -> float:
    def report(seed: int, metrics: dict[str, float]) -> None:
        if "test/return" in metrics:
            trial.report(metrics["test/return"], int(metrics["step"]))
            if trial.should_prune():
                raise optuna.TrialPruned  # The run is saved, and then `train` raises this.

    run = jaxrl_apdac.train(
        "starpilot",
        preset="fast",
        steps="500k",
        soap_rate=trial.suggest_float("soap_rate", 0.0005, 0.01, log=True),
        name=f"trial-{trial.number}",
        first_seed=100,  # Keep the seeds that you tune on apart from those that you report.
        callback=report,
    )
    return fmean(jaxrl_apdac.evaluate(run, sets="test", quiet=True).returns["test"][100])


if __name__ == "__main__":
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(2))
    study.optimize(objective, n_trials=10)
    print(study.best_params)
