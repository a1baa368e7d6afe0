"""Ray Tune reuses an actor, which still holds the last trial's model. Start it only through ray_on_loopback."""
import builtins
import os

import ray
import torch
from ray import tune

FIXED = os.environ.get("FIXED") == "1"


def objective(config):
    # Ray sends this function by value, with fresh globals, so this stands in for a list in an imported module.
    models = builtins.__dict__.setdefault("trained_models", [])
    width = int((0.55 * torch.cuda.mem_get_info()[1] / 4) ** 0.5)
    model = torch.nn.Linear(width, width, device="cuda")
    models.append(model)
    if FIXED:
        models.clear()
    tune.report({"score": config["lr"]})


ray.init(num_cpus=2, num_gpus=1, resources={"TPU": 0}, include_dashboard=False, object_store_memory=100 << 20,
         _node_ip_address="127.0.0.1")
tune.Tuner(tune.with_resources(objective, {"gpu": 1}), param_space={"lr": tune.grid_search([1, 2, 3, 4])},
           tune_config=tune.TuneConfig(reuse_actors=True), run_config=tune.RunConfig(verbose=0)).fit()
ray.shutdown()
