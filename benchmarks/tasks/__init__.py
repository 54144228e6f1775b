"""What the speed suite and the GPU check run in worker processes. `worker.Task` names these."""
