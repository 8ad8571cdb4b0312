"""A Ray Tune sweep. Each trial trains in its own process, on its one CPU. It needs `pip install "ray[tune]"`.

python examples/tune_sweep.py
"""

from pathlib import Path

from ray import tune

import rollcast


def trial(config):
    def report(row):
        if "eval_return" in row:
            tune.report({"eval_return": row["eval_return"], "env_steps": row["env_steps"]})

    run = rollcast.train("CartPole-v1", workers=0, steps=10_000, seed=0, callback=report, **config)
    report(run.summary)


if __name__ == "__main__":
    with rollcast.local_ray(cpus=2):  # or ray.init(), to use a cluster
        results = tune.Tuner(
            trial,
            param_space={"learning_rate": tune.grid_search([1e-6, 1e-3])},
            run_config=tune.RunConfig(storage_path=str(Path("runs").resolve()), verbose=0),
        ).fit()
        print("Best:", results.get_best_result("eval_return", "max").config)
