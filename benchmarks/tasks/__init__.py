"""What the speed suite and the GPU check run in worker processes. A `WorkerTask` names these."""
