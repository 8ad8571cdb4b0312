"""Records the kernels that torch code runs, and replays them: as a tape on the CPU, and as a graph on CUDA."""
