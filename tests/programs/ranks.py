"""Each rank keeps 64 MiB more than the one before. argv[1] says how the ranks are started."""

import os
import sys

import torch
import torch.distributed as dist

kept = []


def work(rank):
    kept.append(torch.empty((rank + 1) << 26, dtype=torch.uint8, device=f"cuda:{rank}"))


if __name__ == "__main__":
    if sys.argv[1] == "torchrun":
        rank, attempt = int(os.environ["RANK"]), os.environ["TORCHELASTIC_RESTART_COUNT"]
        dist.init_process_group("gloo", store=dist.FileStore(f"store-{attempt}", 4), rank=rank, world_size=4)
        work(rank)
        dist.barrier()
        if attempt == "0" and rank == 2:
            torch.empty(1 << 40, device="cuda:2")
        dist.barrier()
        dist.destroy_process_group()
    elif sys.argv[1] == "spawn":
        torch.multiprocessing.spawn(work, nprocs=3)
    elif sys.argv[1] == "lightning":
        import lightning

        class Model(lightning.LightningModule):
            def predict_step(self, _):
                work(self.global_rank)

        strategy = lightning.pytorch.strategies.DDPStrategy(process_group_backend="gloo")
        trainer = lightning.Trainer(accelerator="cuda", devices=2, strategy=strategy, logger=False)
        trainer.predict(Model(), [0])
    elif sys.argv[1] == "accelerate":
        from accelerate import PartialState

        work(PartialState().process_index)
        dist.destroy_process_group()
